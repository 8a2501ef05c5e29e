"""Read and write files in a mounted folder, from outside the sandbox of the agent that uses it.

`Mount` reads the inputs of a prompt. The functions from `read` on are safe, even as root, while an
agent is changing the folder: each step opens one name relative to an open folder and follows no
symlink, so nothing that the agent plants can lead out of the mount.
"""

import errno
import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from agent_entry.runtime.atomic import replace_file
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import markup
from agent_entry.runtime.prompt.layers import Stamp
from agent_entry.runtime.text import decode, repair

MEGABYTE = 1024 * 1024

# Opening a symlink fails, so that its target is resolved and checked first. Opening a FIFO does not
# block, so that it can be rejected.
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_BAD_BYTES = Notice(
    "It has bytes that are not UTF-8, sent as U+FFFD.", "Save it as UTF-8.", code="not_utf8"
)
MOST_LINKS = 40  # As in Linux.
_NOWHERE = f"{os.devnull}/nowhere"
# A container always has this folder, though the machine that previews it may not.
_GLOBAL_MOUNT = "/home/mercury/.pi/agent/"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


class Unreadable(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        self.why = Notice(cause, fix, fault=True)


class FileContent(NamedTuple):
    text: str
    data: bytes
    whole: bool
    flaws: tuple[Notice, ...]


@dataclass
class Mount:
    """A folder of inputs, read from `root`.

    `shown` is the folder's path as the model sees it. `sources` maps paths in the folder ("" for
    the folder itself) to the places that reports name for them. Only in a preview or a trial does
    either differ from `root`.
    """

    name: str
    root: Path
    shown: str
    sources: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._prefix = os.path.join(self.root, "")
        self._real_prefix = os.path.join(real := os.path.realpath(self.root), "")
        self._here = os.path.join(self.shown, "") == self._prefix
        self._real_folders = {"": real}

    def source(self, path: str) -> str:
        at = path
        while at and at not in self.sources:
            at = at.rpartition("/")[0]
        if at:
            return repair(self.sources[at] + path.removeprefix(at))
        return repair(os.path.join(self.sources.get("", self._prefix), "") + path)

    def location(self, path: str) -> str:
        return repair(os.path.join(self.shown, path))

    def stamp(self, path: str, file: FileContent) -> Stamp:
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

    def read(self, path: str, limit: int) -> FileContent:
        """Read the first `limit` bytes of a regular file whose real path is inside this mount."""
        try:
            data = self._read_bytes(path, limit + 1)
        except OSError as error:
            raise _refused(error) from None
        whole = len(data) <= limit
        text, damaged = decode(data[:limit], whole=whole)
        flaws = {_BAD_BYTES: damaged, markup.HIDDEN_TEXT: markup.has_hidden_text(text)}
        return FileContent(text, data, whole, tuple(flaw for flaw, found in flaws.items() if found))

    def read_whole(self, path: str) -> FileContent:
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
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    elif path.startswith("file://"):
        path = unquote(urlsplit(path).path)
    return absolute_path(path, cwd)


def _refused(error: OSError) -> Unreadable:
    return Unreadable(f"It cannot be read ({error.strerror}).", "Check its path, owner and mode.")


def read(mount: Mount, path: str, limit: int) -> bytes | None:
    """Return a file's bytes, or None unless it is a regular file of at most `limit` bytes.

    Use this once tools have run. `Mount.read` checks a path and then opens it, so a tool could swap
    the file in between.
    """
    with suppress(EntryError, Unreadable), ExitStack() as opened:
        if os.path.islink(mount.root / path):
            path = mount.inner_folder(path).rstrip("/")
        with _parent(mount, path, create=False) as (folder, name):
            opened.callback(os.close, file := os.open(name, _OPEN_FLAGS, dir_fd=folder))
            if stat.S_ISREG((status := os.fstat(file)).st_mode) and status.st_size <= limit:
                return os.read(file, status.st_size)
    return None


def write(mount: Mount, path: str, data: bytes, *, durable: bool = True, mode: int = 0o644) -> None:
    """Write a file atomically. A symlink at `path` is replaced, not followed."""
    with _parent(mount, path) as (folder, name):
        prepare = partial(_hand_over, parent=folder, mode=mode)
        replace_file(name, data, prepare, dir_fd=folder, durable=durable)


def link(mount: Mount, path: str, target: str) -> None:
    with _parent(mount, path) as (folder, name):
        os.symlink(target, name, dir_fd=folder)


def set_mode(mount: Mount, path: str, mode: int) -> None:
    """Set a folder's mode, and create the folder if it is missing."""
    with _parent(mount, path) as (parent, name):
        with suppress(PermissionError):
            os.close(_enter(parent, name, create=True))
        with suppress(NotImplementedError, ValueError):  # It has just become a symlink.
            os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)


def move(mount: Mount, path: str, new_path: str) -> None:
    with _parent(mount, path) as (old, name), _parent(mount, new_path) as (new, new_name):
        os.rename(name, new_name, src_dir_fd=old, dst_dir_fd=new)


def remove(mount: Mount, path: str) -> None:
    with _parent(mount, path) as (folder, name):
        os.unlink(name, dir_fd=folder)


@contextmanager
def _parent(mount: Mount, path: str, *, create: bool = True) -> Iterator[tuple[int, str]]:
    """Open the parent folder of `path`, and yield its descriptor and the file's name.

    With `create`, missing folders are created.
    """
    parent, _, name = path.rpartition("/")
    base, absent = mount.real_folder(""), list[str]()
    while not os.path.isdir(base):  # A space that has had no message has no folder yet.
        base, step = os.path.split(base)
        absent.insert(0, step)
    try:
        steps = [*absent, *mount.inner_folder(parent).split("/")]
        with ExitStack() as opened:
            folder = os.open(base, _FOLDER)
            opened.callback(os.close, folder)
            for step in filter(None, steps):
                folder = _enter(folder, step, create)
                opened.callback(os.close, folder)
            yield folder, name
    except Unreadable:
        raise EntryError(
            f"{mount.source(parent)} leads out of the {mount.name} directory by a link, so "
            "nothing is written there. Remove the link."
        ) from None
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Make room" if full else "Check what is at that path, and its owner and mode"
        raise EntryError(
            f"{mount.source(path)} cannot be written ({error.strerror}). {fix}."
        ) from None


def _enter(parent: int, name: str, create: bool) -> int:
    try:
        return os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
        os.mkdir(name, dir_fd=parent)
        folder = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
        _hand_over(folder, parent, 0o755)
        return folder


def _hand_over(descriptor: int, parent: int, mode: int) -> None:
    """Set the mode whatever the umask, so that a container can read the new file or folder.

    When running as root, also give it the parent folder's owner.
    """
    os.fchmod(descriptor, mode)
    if os.geteuid() == 0:
        status = os.fstat(parent)
        os.fchown(descriptor, status.st_uid, status.st_gid)
