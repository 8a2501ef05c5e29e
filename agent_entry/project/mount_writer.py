"""Write into a folder that an agent can change at any moment, perhaps as root.

Each step opens one name in a folder that is already open, and follows no link. So nothing that the
agent plants can turn a write out of the mount.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from agent_entry.atomic import replace_file
from agent_entry.context.files import Mount, Unreadable
from agent_entry.errors import EntryError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def write(mount: Mount, path: str, data: bytes) -> None:
    """Replace a file, or a link in its place, in one step."""
    with _parent(mount, path) as (folder, name):
        replace_file(name, data, lambda file: _hand_over(file, folder, 0o644), dir_fd=folder)


def move(mount: Mount, path: str, new_path: str) -> None:
    with _parent(mount, path) as (old, name), _parent(mount, new_path) as (new, new_name):
        os.rename(name, new_name, src_dir_fd=old, dst_dir_fd=new)


def remove(mount: Mount, path: str) -> None:
    with _parent(mount, path) as (folder, name):
        os.unlink(name, dir_fd=folder)


@contextmanager
def _parent(mount: Mount, path: str) -> Iterator[tuple[int, str]]:
    """The open folder of a path, made if need be, and the name in it."""
    parent, _, name = path.rpartition("/")
    root = mount.root.resolve()
    # A space that has had no message has no folder yet.
    base = next(folder for folder in (root, *root.parents) if folder.is_dir())
    try:
        steps = [*root.relative_to(base).parts, *mount.inner_folder(parent).split("/")]
        with ExitStack() as opened:
            folder = os.open(base, _FOLDER)
            opened.callback(os.close, folder)
            for step in filter(None, steps):
                folder = _enter(folder, step)
                opened.callback(os.close, folder)
            yield folder, name
    except Unreadable:
        raise EntryError(
            f"{mount.source(parent)} leads out of the {mount.name} directory by a link, so "
            "nothing is written there. Remove the link."
        ) from None
    except OSError as error:
        raise EntryError(
            f"{mount.source(path)} cannot be written ({error.strerror}). "
            "Check what is at that path, and its owner and mode."
        ) from None


def _enter(parent: int, name: str) -> int:
    try:
        return os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
    except FileNotFoundError:
        os.mkdir(name, dir_fd=parent)
        folder = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=parent)
        _hand_over(folder, parent, 0o755)
        return folder


def _hand_over(descriptor: int, parent: int, mode: int) -> None:
    """Whatever the umask, a container can read it. What root makes goes to the folder's owner."""
    os.fchmod(descriptor, mode)
    if os.geteuid() == 0:
        status = os.fstat(parent)
        os.fchown(descriptor, status.st_uid, status.st_gid)
