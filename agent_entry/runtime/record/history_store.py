"""How a space's history is stored: an SQLite database, and a small signed seal beside it.

Tools can write both, so SQLite never opens the file. It would follow a planted symlink or journal,
and lose the history to a `truncate`. The database is read whole, and replaced whole, which also
leaves nothing in free pages.
"""

import fcntl
import hashlib
import hmac
import json
import os
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import files as mount_writer
from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.prompt.guarded_files import LiteralMount, is_plain
from agent_entry.runtime.text import repair

FOLDER = ".memory-history"
DATABASE, SEAL = "history.db", "seal"
VERSION = 2
MOST_DATABASE_BYTES = 256 * MEGABYTE
# In place of a hash: the file exists, but its text is too large or cannot be read.
NOT_KEPT = ""

_TABLES = [
    "CREATE TABLE changes (path, at, before, after, mode, refused, run, caller, caller_name, task)",
    "CREATE TABLE files (path, sha256, size, mode, stamp, writer)",
    "CREATE TABLE texts (sha256, data)",
    "CREATE TABLE dropped (changes)",
]
# zlib stores a short text that is not ASCII as it stands, where grep would find it.
_INVERTED = bytes(reversed(range(256)))
_LAST_SECOND = 2**35
_OPTIONAL = (str, NoneType)
_CHANGE_TYPES = set(product([str], [float], *[_OPTIONAL] * 2, [int], [int], *[_OPTIONAL] * 4))
_FILE_TYPES = {(str, str, int, int, int, str)}

Row = tuple[Any, ...]


class Author(NamedTuple):
    """The run and the caller that made a change. All fields are None for an edit between runs."""

    run: str | None = None
    caller: str | None = None
    caller_name: str | None = None
    task: str | None = None


class Change(NamedTuple):
    """The change to one file during one run, or between two runs.

    `before` and `after` are hashes of the text, or None if the file did not exist.
    """

    path: str
    at: float
    before: str | None
    after: str | None
    author: Author
    # The file's `st_mode` before the change, or 0 if that is unknown.
    mode: int = 0
    # Whether it is a member's attempt on a rule, which did not last.
    refused: bool = False

    @property
    def version(self) -> str:
        """A short id for the change, which is the same before and after the change is stored."""
        return hashlib.sha256(json.dumps(self[:4]).encode()).hexdigest()[:8]


class File(NamedTuple):
    """A file as the last scan found it."""

    sha256: str
    size: int
    mode: int
    # A number that changes with the file, or 0 if the file must be read again.
    stamp: int
    # "run" once a run has written it, or else "".
    writer: str


class Seal(NamedTuple):
    """What a run, a command or the companion must know before it reads the database."""

    # It rises with each write, so that an older store cannot pass for the newest.
    generation: int = 0
    sha256: str = ""
    # It matches while neither the database nor any watched file has been touched.
    fingerprint: str = ""
    oldest: float = _LAST_SECOND
    # Whether a run holds the history, and whose tools have been running `since` when, as of `at`.
    running: bool = False
    author: Author | None = None
    since: float = 0
    at: float = 0


class Damaged(EntryError):
    """The history cannot be read, and a run may start a new one."""


@dataclass
class Contents:
    # Oldest first.
    changes: list[Change] = field(default_factory=list)
    files: dict[str, File] = field(default_factory=dict)
    # Compressed, by hash.
    texts: dict[str, bytes] = field(default_factory=dict)
    # How many changes the limits on size have pushed out.
    dropped: int = 0

    def keep(self, data: bytes) -> str:
        if (sha256 := digest(data)) not in self.texts:
            self.texts[sha256] = zlib.compress(data).translate(_INVERTED)
        return sha256

    def text(self, sha256: str | None) -> bytes | None:
        """Return the text with this hash, or None if it was not kept or has been altered.

        A hash of None stands for an absent file, and gives empty bytes.
        """
        if sha256 is None:
            return b""
        with suppress(KeyError, zlib.error):
            packed = self.texts[sha256].translate(_INVERTED)
            if digest(data := zlib.decompressobj().decompress(packed, MEGABYTE)) == sha256:
                return data
        return None

    def add_rows(self, changes: Iterable[Row], files: Iterable[Row]) -> None:
        """Add stored changes and files, but none that no run would write."""
        author = cache(Author._make)
        self.changes += (
            Change._make((*row[:4], author(row[6:]), row[4] & 0xFFFF, bool(row[5])))
            for row in _valid(changes, _CHANGE_TYPES)
            if 0 < row[1] < _LAST_SECOND
        )
        self.files |= {row[0]: File._make(row[1:]) for row in _valid(files, _FILE_TYPES)}

    def to_database(self) -> bytes:
        """Return the database's bytes. Texts that nothing refers to are left out."""
        import sqlite3

        used = {file.sha256 for file in self.files.values()}
        used |= {sha256 or "" for change in self.changes for sha256 in change[2:4]}
        self.texts = {sha256: data for sha256, data in self.texts.items() if sha256 in used}
        changes = (
            (_stored(path), at, before, after, mode, int(refused), *author)
            for path, at, before, after, author, mode, refused in self.changes
        )
        files = ((_stored(path), *file) for path, file in self.files.items())
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(";".join([f"PRAGMA user_version = {VERSION}", *_TABLES]))
            database.executemany("INSERT INTO changes VALUES (?,?,?,?,?,?,?,?,?,?)", changes)
            database.executemany("INSERT INTO files VALUES (?,?,?,?,?,?)", files)
            database.executemany("INSERT INTO texts VALUES (?,?)", self.texts.items())
            database.execute("INSERT INTO dropped VALUES (?)", [self.dropped])
            database.commit()
            return database.serialize()

    @classmethod
    def from_database(cls, data: bytes, source: str) -> "Contents":
        import sqlite3

        contents = cls()
        with closing(sqlite3.connect(":memory:")) as database:
            try:
                database.deserialize(data or b"\0")
                if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                    raise from_newer_release(source)
                # A planted view could make a query run for ever.
                if [sql for (sql,) in database.execute("SELECT sql FROM sqlite_master")] != _TABLES:
                    raise damaged(source)
                contents.add_rows(
                    map(_with_path, database.execute("SELECT * FROM changes")),
                    map(_with_path, database.execute("SELECT * FROM files")),
                )
                texts = database.execute("SELECT * FROM texts WHERE typeof(data) = 'blob'")
                contents.texts = dict(texts)
                contents.dropped = int(database.execute("SELECT * FROM dropped").fetchone()[0])
            except (sqlite3.Error, TypeError, ValueError, OverflowError, MemoryError):
                raise damaged(source) from None
        return contents


class Store:
    """The database and the seal in one folder. No symlink is followed."""

    def __init__(self, parent: Path, name: str = FOLDER) -> None:
        self.mount, self._name = LiteralMount("space", parent, str(parent)), name
        self.folder = parent / name

    def read(self, name: str, limit: int = MOST_DATABASE_BYTES) -> bytes | None:
        return mount_writer.read(self.mount, f"{self._name}/{name}", limit)

    def status(self, name: str) -> os.stat_result | None:
        with suppress(OSError):
            return None if self.folder.is_symlink() else os.lstat(self.folder / name)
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


def _stored(path: str) -> str | bytes:
    """A path need not be UTF-8, but sqlite3 is quicker with text."""
    return path if path.isascii() else os.fsencode(path)


def _with_path(row: Row) -> Row:
    return row if isinstance(row[0], str) else (os.fsdecode(row[0]), *row[1:])


def _valid(rows: Iterable[Row], types: Container[object]) -> Iterator[Row]:
    return (row for row in rows if tuple(map(type, row)) in types and is_watchable(row[0]))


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


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_watchable(path: str) -> bool:
    return is_plain(path) and not f"{path}/".startswith(f"{FOLDER}/")


def as_author(fields: Any) -> Author | None:
    match fields:
        case [str() | None, str() | None, str() | None, str() | None]:
            return Author(*(field and repair(field) for field in fields))
    return None


def damaged(source: str) -> Damaged:
    return Damaged(
        f"{source} is damaged, so the history of memory is lost. "
        "Restore it from a backup, or let a run start a new one."
    )


def from_newer_release(source: str) -> EntryError:
    return EntryError(
        f"{source} is from a newer release. Upgrade agent-entry, or delete {FOLDER} to start a "
        "new history."
    )


def _signature(secret: str, body: bytes) -> bytes:
    return hmac.new(secret.encode(), body, "sha256").hexdigest().encode()
