"""How a space's history is stored: an SQLite database, and a small signed seal beside it.

Tools can write both, so SQLite never opens the file. It would follow a planted symlink or journal,
and lose the history to a `truncate`. The database is read whole, and replaced whole.
"""

import fcntl
import hmac
import json
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import files as mount_writer
from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.prompt.guarded_files import LiteralMount
from agent_entry.runtime.record.history_db import FOLDER, LAST_SECOND, VERSION, Author
from agent_entry.runtime.text import repair

DATABASE, SEAL = "history.db", "seal"
MOST_DATABASE_BYTES = 256 * MEGABYTE


class Seal(NamedTuple):
    """What a run, a command or the companion must know before it reads the database."""

    # It rises with each write, so that an older store cannot pass for the newest.
    generation: int = 0
    sha256: str = ""
    # It matches while neither the database nor any watched file has been touched.
    fingerprint: str = ""
    oldest: float = LAST_SECOND
    # Whether a run holds the history, and whose tools have been running `since` when, as of `at`.
    running: bool = False
    author: Author | None = None
    since: float = 0
    at: float = 0


class Store:
    """The database and the seal in one folder. No symlink is followed."""

    def __init__(self, parent: Path, name: str = FOLDER) -> None:
        self.mount, self._name = LiteralMount("space", parent, str(parent)), name
        self.folder = parent / name

    def read(self, name: str, limit: int = MOST_DATABASE_BYTES) -> bytes | None:
        return mount_writer.read(self.mount, f"{self._name}/{name}", limit)

    def status(self, name: str) -> os.stat_result | None:
        with suppress(OSError):
            return None if os.path.islink(self.folder) else os.lstat(f"{self.folder}/{name}")
        return None

    def stamp(self, name: str) -> str:
        status = self.status(name)
        return f"{status.st_ctime_ns}+{status.st_size}" if status else ""

    def read_seal(self, secret: str) -> tuple[Seal, bool]:
        """Return the seal, which is blank if it is malformed, and whether `secret` signed it."""
        signature, _, body = (self.read(SEAL, MEGABYTE) or b"").partition(b"\n")
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            fields = json.loads(body)
            seal = Seal(
                int(fields["generation"]) % 2**53,
                str(fields["sha256"]),
                str(fields["fingerprint"]),
                float(fields["oldest"]),
                bool(fields["running"]),
                as_author(fields["author"]),
                float(fields["since"]),
                float(fields["at"]),
            )
            return seal, hmac.compare_digest(signature, _signature(secret, body))
        return Seal(), False

    def write_seal(self, seal: Seal, secret: str) -> None:
        body = json.dumps({"version": VERSION} | seal._asdict()).encode()
        self.write(SEAL, _signature(secret, body) + b"\n" + body)

    def write(self, name: str, data: bytes) -> None:
        path = f"{self._name}/{name}"
        try:
            mount_writer.write(self.mount, path, data, durable=False)
        except EntryError:
            self._make_way(name)
            try:
                mount_writer.write(self.mount, path, data, durable=False)
            except EntryError:
                if not self._overwrite(name, data):
                    raise

    def tidy(self) -> None:
        """Remove all else: version 1's plain texts, a killed run's draft, texts lent to a model."""
        with suppress(OSError), self._opened() as folder:
            for name in set(os.listdir(folder)) - {DATABASE, SEAL}:
                _remove(name, folder)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _make_way(self, name: str) -> None:
        """Undo whatever a command did that stands in the way of writing a file."""
        with suppress(OSError):
            self.mount.root.chmod(self.mount.root.stat().st_mode | stat.S_IRWXU)
        with suppress(OSError, EntryError):
            if not stat.S_ISDIR(mode := self.folder.lstat().st_mode):
                self.folder.unlink()
                return
            mount_writer.set_mode(self.mount, self._name, stat.S_IMODE(mode) | stat.S_IRWXU)
            with self._opened() as folder:
                if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                    _remove(name, folder)

    def _overwrite(self, name: str, data: bytes) -> bool:
        """Write over a file that is no smaller, in place. That works on a full disk."""
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), self._opened() as folder:
            with open(os.open(name, flags, dir_fd=folder), "wb") as file:
                status = os.fstat(file.fileno())
                if status.st_nlink > 1 or len(data) > status.st_blocks * 512:
                    return False
                file.write(data)
                file.truncate()
            return True
        return False


@contextmanager
def locked(workspace: Path, gives_up: Callable[[], bool]) -> Iterator[bool]:
    """Wait for the lock on a space's history, and yield False if `gives_up` ended the wait.

    The lock is on the workspace itself, which no command can remove or replace.
    """
    with ExitStack() as opened:
        is_free = True
        with suppress(OSError):  # A new space has no folder, and some file systems have no locks.
            opened.callback(os.close, descriptor := os.open(workspace, os.O_RDONLY))
            while not (is_free := _try_lock(descriptor)) and not gives_up():
                time.sleep(0.01)
        yield is_free


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove(name: str, folder: int) -> None:
    if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
        with suppress(RecursionError):
            shutil.rmtree(name, ignore_errors=True, dir_fd=folder)
    else:
        os.unlink(name, dir_fd=folder)


def as_author(fields: Any) -> Author | None:
    match fields:
        case [str() | None, str() | None, str() | None, str() | None]:
            return Author(*(field and repair(field) for field in fields))
    return None


def _signature(secret: str, body: bytes) -> bytes:
    return hmac.new(secret.encode(), body, "sha256").hexdigest().encode()
