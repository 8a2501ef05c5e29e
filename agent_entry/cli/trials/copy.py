"""Make the scratch copy of a space. `runtime.trial.hooks` describes its layout."""

import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from agent_entry.cli.project.mounts import Overlay
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.files import absolute_path
from agent_entry.runtime.record.history_db import FOLDER as HISTORY
from agent_entry.runtime.text import first_few
from agent_entry.runtime.trial.worker import MOST_FILE_MB

_SHARED_FROM_BYTES = 128 * 1024


class SharedFiles:
    """Keeps one copy of each large file, which all scratch copies of a space hard-link to.

    Linking to the project's own file would change its metadata and put its content at risk.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._copies: dict[tuple[Path, int], str] = {}

    def link(self, source: Path, status: os.stat_result, target: Path) -> None:
        with self._lock:
            if (key := (source, status.st_mtime_ns)) not in self._copies:
                folder = tempfile.mkdtemp(dir=self._folder)
                self._copies[key] = shutil.copy2(source, f"{folder}/file", follow_symlinks=False)
        os.link(self._copies[key], target, follow_symlinks=False)


class Copy:
    def __init__(self, root: Path, mounts: Mapping[str, Overlay], shared: SharedFiles) -> None:
        """Copy the mounts to `root`, each at the path that the model sees."""
        self.root = root
        self._shared = shared
        self._too_large: list[str] = []
        try:
            for shown in sorted(mounts, key=len):
                self._clear(self.at(shown))
                if isinstance(source := mounts[shown], bytes):
                    self.at(shown).write_bytes(source)
                elif (
                    source and source.exists()
                ):  # Docker follows a symlink that it is told to mount.
                    self._add(source.resolve(), shown)
        except PermissionError as error:
            raise EntryError(
                f"Cannot read {error.filename}. Run this as the user who runs the host."
            ) from None
        except RecursionError:
            raise EntryError(f"{shown} has folders too deep to copy. Remove them.") from None

    @property
    def notices(self) -> list[Notice]:
        names = first_few(self._too_large, 3)
        return (
            [
                Notice(
                    f"Files over {MOST_FILE_MB} MB are not in the copy: {names}.", code="not_copied"
                )
            ]
            if names
            else []
        )

    def at(self, shown: str) -> Path:
        return Path(f"{self.root}{shown}")

    def _clear(self, target: Path) -> None:
        """Make room for a nested mount by removing whatever the outer mount has at that path."""
        for path in reversed([target, *target.parents][: len(target.parts) - len(self.root.parts)]):
            if path.is_symlink() or path.is_file():
                path.unlink()
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)

    def _add(self, source: Path, shown: str) -> None:
        target = self.at(shown)
        try:
            status = source.lstat()
            if stat.S_ISLNK(status.st_mode):
                leads_to = absolute_path(os.readlink(source), os.path.dirname(shown))
                target.symlink_to(os.path.relpath(self.at(leads_to), target.parent))
            elif stat.S_ISDIR(status.st_mode):
                target.mkdir(exist_ok=True)
                for child in source.iterdir():
                    if child.name != HISTORY:  # It may be large, and no prompt is made from it.
                        self._add(child, f"{shown}/{child.name}")
            elif status.st_size > MOST_FILE_MB * 1024 * 1024:
                self._too_large.append(shown)
            # A new hard link would make an old file in the outbox look newly written.
            elif status.st_size >= _SHARED_FROM_BYTES and target.parent.name != "outbox":
                self._shared.link(source, status, target)
            elif stat.S_ISREG(status.st_mode):
                shutil.copy2(source, target, follow_symlinks=False)
        except FileNotFoundError:  # The live bot has just removed it.
            pass
