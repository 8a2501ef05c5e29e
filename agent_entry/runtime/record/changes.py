"""Which files of the workspace a run added, changed or removed."""

import os
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from agent_entry.runtime.prompt import guarded_files
from agent_entry.runtime.record import history
from agent_entry.runtime.text import repair

# Limits on each of the two scans, and on the list of changes.
MOST_ENTRIES = 20_000
MOST_SECONDS = 0.25
MOST_LISTED = 200

_OUR_FOLDERS = (history.FOLDER, guarded_files.FOLDER)


class _State(NamedTuple):
    size: int
    # Unlike mtime, ctime cannot be set back by a command.
    ctime_ns: int


class ChangeTracker:
    """Finds changed files by scanning the workspace on creation, and again in `changed`.

    `ignored` is the trace file, which is never reported.
    """

    def __init__(self, workspace: Path, ignored: Path | None = None) -> None:
        self._root = os.path.join(os.path.realpath(workspace), "")
        self._ignored = os.path.realpath(ignored) if ignored else None
        self._began_ns = time.time_ns()
        self._before, self._saw_all = _look(self._root)

    def changed(self) -> tuple[list[str], bool]:
        """Return the changed paths, relative and shallowest first, and whether that is all."""
        after, saw_all = _look(self._root)
        paths = [path for path, state in after.items() if self._differs(path, state)]
        unseen = self._before.keys() - after.keys()
        paths += [path for path in unseen if saw_all or not os.path.lexists(path)]
        names = [repair(path.removeprefix(self._root)) for path in paths if path != self._ignored]
        names.sort(key=lambda name: (name.count("/"), name))
        return names[:MOST_LISTED], self._saw_all and saw_all and len(names) <= MOST_LISTED

    def _differs(self, path: str, state: _State) -> bool:
        if path in self._before:
            return self._before[path] != state
        return self._saw_all or state.ctime_ns >= self._began_ns


def _look(root: str) -> tuple[dict[str, _State], bool]:
    """Return the state of each file under `root`, and whether the scan was complete.

    The scan is breadth-first, so that a limit leaves out deep files and not MEMORY.md.
    """
    files: dict[str, _State] = {}
    folders, saw_all = deque([root]), True
    room, give_up = MOST_ENTRIES, time.monotonic() + MOST_SECONDS
    while folders:
        try:
            with os.scandir(folders.popleft()) as entries:
                for entry in entries:
                    room -= 1
                    if room < 0 or time.monotonic() > give_up:
                        return files, False
                    if entry.is_dir(follow_symlinks=False):
                        if entry.path.removeprefix(root) not in _OUR_FOLDERS:
                            folders.append(entry.path)
                    else:
                        status = entry.stat(follow_symlinks=False)
                        files[entry.path] = _State(status.st_size, status.st_ctime_ns)
        except OSError:
            saw_all = False
    return files, saw_all
