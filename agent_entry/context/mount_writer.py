"""Read and write safely, perhaps as root, in a folder that an agent can change at any moment.

Each step opens one name relative to an open folder, and follows no symlink. So nothing that the
agent plants can lead out of the mount.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from agent_entry.atomic import replace_file
from agent_entry.context.files import Mount, Unreadable
from agent_entry.errors import EntryError

_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def read(mount: Mount, path: str, limit: int) -> bytes | None:
    """Return a file's bytes, or None unless it is a regular file of at most `limit` bytes.

    Use this once tools have run. `Mount.read` checks a path and then opens it, so a tool could swap
    the file in between.
    """
    with suppress(EntryError, Unreadable), ExitStack() as opened:
        if os.path.islink(mount.source(path)):
            path = mount.inner_folder(path).rstrip("/")
        with _parent(mount, path, create=False) as (folder, name):
            opened.callback(os.close, file := os.open(name, _FILE, dir_fd=folder))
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
