"""Make the scratch copy that `places` describes."""

import os
import shutil
import stat
from pathlib import Path

from agent_entry.errors import EntryError
from agent_entry.notices import Notice
from agent_entry.text import first_few
from agent_entry.trial.places import absolute_path

MOST_FILE_MB = 25


class Copy:
    def __init__(self, root: Path, mounts: dict[str, Path]) -> None:
        """`mounts` gives, for each path that the model sees, the file or folder that is there."""
        self.root = root
        self._mounts = mounts
        self._too_large: list[str] = []
        try:
            for shown, source in mounts.items():
                self.at(shown).parent.mkdir(parents=True, exist_ok=True)
                if source.exists():  # Docker follows a link that it is told to mount.
                    self._add(source.resolve(), shown)
        except PermissionError as error:
            raise EntryError(
                f"Cannot read {error.filename}. Run this as the user who runs the host."
            ) from None
        except RecursionError:
            raise EntryError(f"{source} has folders too deep to copy. Remove them.") from None

    @property
    def notices(self) -> list[Notice]:
        names = first_few(self._too_large, 3)
        return (
            [Notice("not_copied", f"Files over {MOST_FILE_MB} MB are not in the copy: {names}.")]
            if names
            else []
        )

    def at(self, shown: str) -> Path:
        return Path(f"{self.root}{shown}")

    def originals(self, text: str, root: str) -> str:
        """Turn the paths of a run that had this copy at `root` into the project's."""
        for shown, source in self._mounts.items():
            text = text.replace(root + shown, str(source))
        return text.replace(root, "")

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
                    self._add(child, f"{shown}/{child.name}")
            elif status.st_size > MOST_FILE_MB * 1024 * 1024:
                self._too_large.append(shown)
            elif stat.S_ISREG(status.st_mode):
                shutil.copy2(source, target, follow_symlinks=False)
        except FileNotFoundError:  # The live bot has just removed it.
            pass
