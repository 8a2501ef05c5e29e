"""What a space's history holds: changes, files and texts, in an SQLite database in memory."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.prompt.guarded_files import is_plain

FOLDER = ".memory-history"
VERSION = 2
LAST_SECOND = 2**35
# In place of a hash: the file exists, but its text is too large or cannot be read.
NOT_KEPT = ""

_TABLES = [
    "CREATE TABLE changes (path, at, before, after, mode, refused, run, caller, caller_name, task)",
    "CREATE TABLE files (path, sha256, size, mode, stamp, writer)",
    "CREATE TABLE texts (sha256, data)",
    "CREATE TABLE dropped (changes)",
]
_SET_UP = """
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_mode = OFF;
    CREATE INDEX changes_by_path ON changes (path);
    CREATE UNIQUE INDEX files_by_path ON files (path);
    CREATE UNIQUE INDEX texts_by_hash ON texts (sha256);
    INSERT INTO dropped VALUES (0);
"""
_OPTIONAL = ("before", "after", "run", "caller", "caller_name", "task")
# It leaves out rows with a value of the wrong type. A path is bytes, as it need not be UTF-8.
_COPY_IN = f"""
    INSERT INTO changes
    SELECT CAST(path AS BLOB), at, before, after, mode, refused, run, caller, caller_name, task
    FROM stored.changes
    WHERE path NOT NULL AND typeof(at) = 'real' AND at BETWEEN 1 AND {LAST_SECOND}
    AND typeof(mode) = 'integer'
    AND {" AND ".join(f"typeof({column}) IN ('text', 'null')" for column in _OPTIONAL)};
    REPLACE INTO files
    SELECT CAST(path AS BLOB), sha256, size, mode, stamp, writer FROM stored.files
    WHERE path NOT NULL AND typeof(sha256) = 'text'
    AND typeof(size) = 'integer' AND typeof(mode) = 'integer';
    REPLACE INTO texts
    SELECT sha256, data FROM stored.texts WHERE typeof(sha256) = 'text' AND typeof(data) = 'blob';
    UPDATE dropped SET changes = (SELECT CAST(total(changes) AS INTEGER) FROM stored.dropped);
"""
_DROP_UNUSED = """
    DELETE FROM texts WHERE sha256 IN (
        SELECT sha256 FROM texts EXCEPT SELECT sha256 FROM files
        EXCEPT SELECT before FROM changes EXCEPT SELECT after FROM changes
    )
"""
_LAST = "FROM changes WHERE path = ? AND NOT refused ORDER BY rowid DESC"
# An earlier text, or an attempt's own, counts against the newest change that has it. A text that a
# file still has is free.
_BEYOND_LIMITS = """
    SELECT * FROM (
        SELECT changes.*, changes.rowid,
            count(*) OVER newer AS number, total(length(data)) OVER newer AS size
        FROM changes LEFT JOIN texts ON sha256 = iif(refused, after, before)
            AND sha256 NOT IN (SELECT sha256 FROM files)
            AND changes.rowid IN (
                SELECT max(rowid) FROM changes GROUP BY iif(refused, after, before)
            )
        WINDOW newer AS (PARTITION BY iif(refused, 0, kind(path)) ORDER BY changes.rowid DESC)
    )
    WHERE (number > ? OR size > ?)
    AND ifnull(run != (SELECT run FROM changes WHERE run NOT NULL ORDER BY rowid DESC), 1)
"""
# zlib stores a short text that is not ASCII as it stands, where grep would find it.
_INVERTED = bytes(reversed(range(256)))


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


class Damaged(EntryError):
    """The history cannot be read, and a run may start a new one."""


class Contents:
    """The stored database is only copied from, because a tool may have damaged or forged it."""

    def __init__(self, data: bytes | None = None, source: str = "") -> None:
        import sqlite3

        self._database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._database.text_factory = partial(str, encoding="utf-8", errors="replace")
        self._run = self._database.execute
        self._database.executescript(";".join([*_TABLES, _SET_UP]))
        try:
            if data is not None:
                self._load(data, source)
        except (sqlite3.Error, ValueError, MemoryError):
            raise damaged(source) from None
        rows = self._run("SELECT * FROM files")
        self.files = {os.fsdecode(row[0]): File._make(row[1:]) for row in rows}
        self.added: set[Change] = set()
        # Whether changes may have been removed, and so texts left unused.
        self._has_gaps = False

    def __del__(self) -> None:
        self._database.close()

    @property
    def changes(self) -> list[Change]:
        """Oldest first."""
        changes = map(_change, self._run("SELECT * FROM changes ORDER BY rowid"))
        return [change for change in changes if is_watchable(change.path)]

    @property
    def hashes(self) -> list[str]:
        return [sha256 for (sha256,) in self._run("SELECT sha256 FROM texts")]

    @property
    def oldest(self) -> float:
        return float(self._one("SELECT min(at) FROM changes") or LAST_SECOND)

    @property
    def dropped(self) -> int:
        """How many changes the limits on size have pushed out."""
        return int(self._one("SELECT changes FROM dropped"))

    def keep(self, data: bytes) -> str:
        packed = zlib.compress(data).translate(_INVERTED)
        self._run("REPLACE INTO texts VALUES (?, ?)", (sha256 := digest(data), packed))
        return sha256

    def text(self, sha256: str | None) -> bytes | None:
        """Return the text with this hash, or None if it was not kept or has been altered.

        A hash of None stands for an absent file, and gives empty bytes.
        """
        if sha256 is None:
            return b""
        packed = self._one("SELECT data FROM texts WHERE sha256 = ?", sha256) or b""
        with suppress(zlib.error):
            data = zlib.decompressobj().decompress(packed.translate(_INVERTED), MEGABYTE)
            return data if digest(data) == sha256 else None
        return None

    def set_file(self, path: str, file: File | None) -> None:
        if file:
            self.files[path] = file
            self._run("REPLACE INTO files VALUES (?,?,?,?,?,?)", (os.fsencode(path), *file))
        else:
            del self.files[path]
            self._run("DELETE FROM files WHERE path = ?", [os.fsencode(path)])

    def last(self, path: str) -> Change | None:
        """Return the newest change that a file kept."""
        row = self._run(f"SELECT * {_LAST}", [os.fsencode(path)]).fetchone()
        return _change(row) if row else None

    def append(self, change: Change) -> None:
        path, at, before, after, author, mode, refused = change
        row = (os.fsencode(path), at, before, after, mode, refused, *author)
        self._run("INSERT INTO changes VALUES (?,?,?,?,?,?,?,?,?,?)", row)
        self.added.add(change)

    def merge(self, change: Change) -> None:
        """Add a change, joined with the file's last one if the same run made that."""
        if change.author.run and (last := self.last(change.path)) and last.author == change.author:
            self._delete(f"rowid = (SELECT rowid {_LAST})", os.fsencode(change.path))
            change = change._replace(before=last.before, mode=last.mode)
        if change.before != change.after:
            self.append(change)

    def rewrite(self, changes: Iterable[Change]) -> None:
        self._delete("TRUE")
        for change in changes:
            self.append(change)

    def expire(self, before: float) -> None:
        self._delete("at < ?", before)

    def trim(self, kind: Callable[[str], str], most_changes: int, most_bytes: int) -> int:
        """Drop each kind's oldest changes beyond the limits, and return how many that was.

        Those of the newest run stay, as do those that were added here.
        """
        size = self._one("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        if size <= most_bytes and self._one("SELECT count(*) FROM changes") <= most_changes:
            return 0
        self._database.create_function("kind", 1, lambda path: kind(os.fsdecode(path)))
        rows = self._run(_BEYOND_LIMITS, (most_changes, most_bytes))
        ids = [row[10] for row in rows if _change(row) not in self.added]
        for rowid in ids:
            self._delete("rowid = ?", rowid)
        self._run("UPDATE dropped SET changes = CAST(changes + ? AS INTEGER)", [len(ids)])
        return len(ids)

    def serialize(self) -> bytes:
        """Return the bytes of a new database, so that nothing erased is left in a free page."""
        if self._has_gaps:
            self._run(_DROP_UNUSED)
            self._has_gaps = False
        with self._stored():
            self._run(f"PRAGMA stored.user_version = {VERSION}")
            for table in _TABLES:
                name = table.split()[2]
                self._run(table.replace(name, f"stored.{name}", 1))
                self._run(f"INSERT INTO stored.{name} SELECT * FROM main.{name}")
            return self._database.serialize(name="stored")

    def _load(self, data: bytes, source: str) -> None:
        with self._stored():
            self._database.deserialize(data or b"\0", name="stored")
            if self._one("PRAGMA stored.user_version") > VERSION:
                raise from_newer_release(source)
            # A planted view could make a query run for ever.
            if [sql for (sql,) in self._run("SELECT sql FROM stored.sqlite_master")] != _TABLES:
                raise damaged(source)
            self._database.executescript(_COPY_IN)

    @contextmanager
    def _stored(self) -> Iterator[None]:
        self._run("ATTACH ':memory:' AS stored")
        yield
        self._run("DETACH stored")

    def _one(self, query: str, *values: object) -> Any:
        return next(self._run(query, values), [None])[0]

    def _delete(self, condition: str, *values: object) -> None:
        self._run(f"DELETE FROM changes WHERE {condition}", values)
        self._has_gaps = True


def _change(row: tuple[Any, ...]) -> Change:
    path, at, before, after, mode, refused = row[:6]
    author = Author._make(row[6:10])
    return Change(os.fsdecode(path), at, before, after, author, mode & 0xFFFF, bool(refused))


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_watchable(path: str) -> bool:
    return is_plain(path) and not f"{path}/".startswith(f"{FOLDER}/")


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
