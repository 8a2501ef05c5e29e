"""Which files a space's history covers, and a quick way to tell which of them have changed."""

import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import islice

from agent_entry.runtime.prompt import memory, people
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.prompt.guarded_files import GuardedFiles

# The kinds of file. Each has its own limits, so that one cannot push out the others.
MEMORY, NOTES, EPISODES = memory.PATH, people.NOTES_FOLDER, memory.EPISODES_FOLDER
KNOWLEDGE, RULES = "knowledge", "rules"
KINDS = (MEMORY, NOTES, EPISODES, KNOWLEDGE, RULES)
MOST_FILES = 20_000

_SUFFIXES = (".md", ".txt", ".csv", ".json")

# For each path, a number that changes with the file.
Stamps = dict[str, int]


def is_memory(path: str) -> bool:
    return path == MEMORY or path.startswith(f"{KNOWLEDGE}/")


def is_remembered(path: str) -> bool:
    """Whether a file is memory that prompts are made from."""
    return kind_of(path) in (MEMORY, NOTES, EPISODES)


def kind_of(path: str) -> str:
    if (folder := path.rpartition("/")[0]) in (NOTES, EPISODES):
        return folder
    return MEMORY if path == MEMORY else KNOWLEDGE if is_memory(path) else RULES


def is_covered(path: str, kind: str) -> bool:
    """Whether a file that `scan` has found has a history."""
    name = path.rpartition("/")[2].lower()
    return kind == RULES or (name[0] != "." and name.endswith(_SUFFIXES))


def scan(workspace: Mount, kind: str) -> tuple[Stamps, bool]:
    """Return the stamps of one kind of file, and whether that is all of them.

    A run does this around each tool, so for most files it does nothing but ask for the status.
    """
    if kind == RULES:
        rules = GuardedFiles(workspace.root).rules(MOST_FILES)
        return {path: _stamp(status) for path, status in rules.items()}, True
    found, room = Stamps(), MOST_FILES
    links, folders = ([kind], []) if kind == MEMORY else ([], [kind])
    for folder in folders:
        with suppress(OSError, Unreadable), ExitStack() as opened:
            inner = workspace.root / workspace.inner_folder(folder)
            opened.callback(os.close, descriptor := os.open(inner, os.O_DIRECTORY))
            for entry in islice(opened.enter_context(os.scandir(descriptor)), room):
                room -= 1
                path = f"{folder}/{entry.name}"
                if entry.is_file(follow_symlinks=False):
                    try:
                        status = entry.stat()
                    except OSError:  # A tool has just removed it.
                        continue
                    found[path] = status.st_ctime_ns + status.st_size  # `_stamp`, without a call.
                elif entry.is_symlink():
                    links.append(path)
                elif entry.is_dir() and entry.name[0] != "." and path not in KINDS:
                    folders.append(path)
    for path in links:  # A symlink's target may exist only in the container.
        if target := status_of(workspace.real_folder(path)):
            found[path] = _stamp(target)
    return found, room > 0


def status_of(
    path: str | os.PathLike[str], is_wanted: Callable[[int], bool] = stat.S_ISREG
) -> os.stat_result | None:
    with suppress(OSError, ValueError):
        return status if is_wanted((status := os.stat(path)).st_mode) else None
    return None


def _stamp(status: os.stat_result) -> int:
    return status.st_ctime_ns + status.st_size
