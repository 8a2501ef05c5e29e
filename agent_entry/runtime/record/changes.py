"""Which files of the workspace a run added, changed or removed."""

import os
import time
from collections import deque
from collections.abc import Container
from math import inf
from pathlib import Path

from agent_entry.runtime.prompt import guarded_files
from agent_entry.runtime.record import history_db
from agent_entry.runtime.text import repair

# Limits on each of the two scans, and on the list of changes.
MOST_ENTRIES = 20_000
MOST_SECONDS = 0.25
MOST_LISTED = 200

_OUR_FOLDERS = (history_db.FOLDER, guarded_files.FOLDER)

# Each file's status, by its path relative to the workspace.
Statuses = dict[str, os.stat_result]


class ChangeTracker:
    """Finds changed files by scanning the workspace on creation, and again in `changed`.

    `ignored` is the trace file, which is never reported.
    """

    def __init__(self, workspace: Path, ignored: Path) -> None:
        self._root = os.path.realpath(workspace)
        self._ignored = os.path.relpath(os.path.realpath(ignored), self._root)
        self._began_ns = time.time_ns()
        self._before, self._saw_all = self._scan()

    def changed(self) -> tuple[list[str], bool]:
        """Return the changed paths, relative and shallowest first, and whether that is all."""
        after, saw_all = self._scan()
        paths = [path for path, status in after.items() if self._differs(path, status)]
        unseen = self._before.keys() - after.keys()
        paths += [path for path in unseen if saw_all or not os.path.lexists(f"{self._root}/{path}")]
        names = [repair(path) for path in paths if path != self._ignored]
        names.sort(key=lambda name: (name.count("/"), name))
        return names[:MOST_LISTED], self._saw_all and saw_all and len(names) <= MOST_LISTED

    def _scan(self) -> tuple[Statuses, bool]:
        return scan(self._root, _OUR_FOLDERS, MOST_ENTRIES, MOST_SECONDS)

    def _differs(self, path: str, status: os.stat_result) -> bool:
        # Unlike mtime, ctime cannot be set back by a command.
        if before := self._before.get(path):
            return (before.st_size, before.st_ctime_ns) != (status.st_size, status.st_ctime_ns)
        return self._saw_all or status.st_ctime_ns >= self._began_ns


def scan(
    root: str, skipped: Container[str], most_entries: float = inf, most_seconds: float = inf
) -> tuple[Statuses, bool]:
    """Return the status of each file under `root`, and whether the scan was complete.

    A symlink counts as a file, and the folders in `skipped` are not entered. The scan is
    breadth-first, so that a limit leaves out deep files and not MEMORY.md.
    """
    files: Statuses = {}
    folders, saw_all = deque([""]), True
    room, give_up = most_entries, time.monotonic() + most_seconds
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(f"{root}/{folder}") as entries:
                for entry in entries:
                    room -= 1
                    if room < 0 or time.monotonic() > give_up:
                        return files, False
                    path = folder + entry.name
                    if not entry.is_dir(follow_symlinks=False):
                        files[path] = entry.stat(follow_symlinks=False)
                    elif path not in skipped:
                        folders.append(f"{path}/")
        except OSError:
            saw_all = False
    return files, saw_all
