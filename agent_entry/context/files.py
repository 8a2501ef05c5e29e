"""Read files that the agent may have written, from outside its sandbox."""

import errno
import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from agent_entry.context import markup
from agent_entry.context.block import Stamp
from agent_entry.notices import Notice
from agent_entry.text import decode, repair

MEGABYTE = 1024 * 1024

# Opening a symlink fails, so that its target is resolved and checked first. Opening a FIFO does not
# layer, so that it can be rejected.
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_BAD_BYTES = Notice(
    "It has bytes that are not UTF-8, sent as U+FFFD.", "Save it as UTF-8.", code="not_utf8"
)
MOST_LINKS = 40  # As in Linux.
_NOWHERE = f"{os.devnull}/nowhere"
# A container always has this folder, though the machine that previews it may not.
_GLOBAL_MOUNT = "/home/mercury/.pi/agent/"
# pi reads each of these in a path as a plain space.
_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")


class Unreadable(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.why = Notice(cause, fix, fault=True)


class File(NamedTuple):
    text: str
    data: bytes
    whole: bool
    flaws: tuple[Notice, ...]


@dataclass
class Mount:
    """A folder of inputs, read from `root`.

    `shown` is the folder's path as the model sees it. In a preview, it differs from `root`.
    """

    name: str
    root: Path
    shown: str

    def __post_init__(self) -> None:
        self._prefix = os.path.join(self.root, "")
        self._real_prefix = os.path.join(os.path.realpath(self.root), "")
        self._here = os.path.join(self.shown, "") == self._prefix
        self._real_folders: dict[str, str] = {}

    def source(self, path: str) -> str:
        return repair(self._prefix + path)

    def location(self, path: str) -> str:
        return repair(os.path.join(self.shown, path))

    def stamp(self, path: str, file: File) -> Stamp:
        return Stamp(repair(f"{self.name}/{path}"), hashlib.sha256(file.data).hexdigest())

    def stand_in(self, path: str) -> str | None:
        """Return the path of a copy that the model should read in place of this file, if any."""
        return None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self._prefix + path if self._here else self._real(path))

    def exists(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return os.path.lexists(f"{self.real_folder(folder)}/{name}")

    def dangles(self, path: str) -> bool:
        real = self._real(path)
        return not os.path.exists(real) and (self._here or not real.startswith(_GLOBAL_MOUNT))

    def real_folder(self, path: str) -> str:
        if path not in self._real_folders:
            self._real_folders[path] = self._real(path)
        return self._real_folders[path]

    def inner_folder(self, path: str) -> str:
        """Return a folder's path relative to the mount, with symlinks resolved."""
        return f"{self._inside(self.real_folder(path))}/".removeprefix(self._real_prefix)

    def names(self, folder: str) -> list[str]:
        """Return the sorted entries of a folder, or an empty list if it does not exist."""
        try:
            return sorted(os.listdir(self._inside(self.real_folder(folder))))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise _refused(error) from None

    def read(self, path: str, limit: int) -> File:
        """Read the first `limit` bytes of a regular file whose real path is inside this mount."""
        try:
            data = self._read_bytes(path, limit + 1)
        except OSError as error:
            raise _refused(error) from None
        whole = len(data) <= limit
        text, damaged = decode(data[:limit], whole=whole)
        flaws = {_BAD_BYTES: damaged, markup.HIDDEN_TEXT: markup.has_hidden_text(text)}
        return File(text, data, whole, tuple(flaw for flaw, found in flaws.items() if found))

    def read_whole(self, path: str) -> File:
        file = self.read(path, MEGABYTE)
        if not file.whole:
            raise Unreadable("It is over 1 MB.", "Shorten it, and move the detail to other files.")
        return file

    def _read_bytes(self, path: str, limit: int) -> bytes:
        folder, _, name = path.rpartition("/")
        place = self._inside(f"{self.real_folder(folder)}/{name}")
        try:
            descriptor = os.open(place, _OPEN_FLAGS)
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
            descriptor = os.open(self._inside(self._real(path)), _OPEN_FLAGS)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise Unreadable("It is not a regular file.", "Replace it with one.")
            return os.read(descriptor, min(limit, status.st_size))
        finally:
            os.close(descriptor)

    def _real(self, path: str) -> str:
        """Resolve a path, following symlinks as they would resolve in the container."""
        if self._here:
            return os.path.realpath(self._prefix + path)
        place, ahead, links = self.shown, path.split("/")[::-1], 0
        while ahead:
            place = os.path.normpath(os.path.join(place, ahead.pop()))
            if (mounted := self._mounted(place)) and os.path.islink(mounted):
                if (links := links + 1) > MOST_LINKS:
                    return _NOWHERE
                target = os.readlink(mounted)
                place = "/" if target.startswith("/") else os.path.dirname(place)
                ahead += target.split("/")[::-1]
        # A symlink to the mount's path on this machine would dangle in the container.
        return self._mounted(place) or (_NOWHERE if self._holds(os.path.realpath(place)) else place)

    def _mounted(self, place: str) -> str | None:
        if not f"{place}/".startswith(os.path.join(self.shown, "")):
            return None
        return os.path.normpath(self._real_prefix + place[len(self.shown) :])

    def _holds(self, real: str) -> bool:
        return f"{real}/".startswith(self._real_prefix)

    def _inside(self, real: str) -> str:
        if not self._holds(real):
            raise Unreadable(
                f"It is a link to a place outside the {self.name} directory.",
                "Put a copy there instead.",
            )
        return real


def misnamed(mount: Mount, like: re.Pattern[str], right: Collection[str]) -> list[str]:
    """Return the names at the top of a mount that match `like` but are not in `right`."""
    try:
        names = mount.names("")
    except Unreadable:
        return []
    # On a case-insensitive file system, agents.md is AGENTS.md.
    aliases = {name.lower() for name in right if name not in names and mount.exists(name)}
    return [n for n in names if like.fullmatch(n) and n not in right and n.lower() not in aliases]


def absolute_path(path: str, folder: str = "/") -> str:
    return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")


def tool_path(path: str, cwd: str, home: str) -> str:
    """Return the absolute path that pi's file tools make of a `path` argument."""
    path = _SPACES.sub(" ", path).removeprefix("@")
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    elif path.startswith("file://"):
        path = _SPACES.sub(" ", unquote(urlsplit(path).path))
    return absolute_path(path, cwd)


def _refused(error: OSError) -> Unreadable:
    return Unreadable(f"It cannot be read ({error.strerror}).", "Check its path, owner and mode.")
