"""Replace a file atomically, so that no reader sees half of it, even if the disk fills up."""

import os
from collections.abc import Callable
from contextlib import suppress


def replace_file(
    path: str | os.PathLike[str],
    data: bytes,
    prepare: Callable[[int], None] | None = None,
    *,
    dir_fd: int | None = None,
    durable: bool = True,
) -> None:
    """Write `data` to `path` atomically. A symlink at `path` is replaced, not followed.

    `prepare` gets the new file's descriptor, to set its mode and owner. Until then the file is
    private. Without `prepare`, the umask decides the mode.
    """
    draft = os.path.join(os.path.dirname(path), f".draft-{os.urandom(8).hex()}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(draft, flags, 0o600 if prepare else 0o666, dir_fd=dir_fd)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if prepare:
                prepare(descriptor)
            if durable:
                os.fsync(descriptor)
        os.replace(draft, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=dir_fd)
        raise
