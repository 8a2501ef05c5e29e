"""Query a private copy of `state.db`.

Even a read-only connection to a WAL database creates or writes its `-shm` file, and one that is
left with the wrong owner locks the host out. So SQLite never opens the project's own files.
"""

import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from agent_entry.runtime.errors import EntryError

Row = dict[str, Any]

SCHEMA = Path(__file__).with_name("schema.sql")

_COPY_ATTEMPTS = 20
_WAL_HEADER_BYTES = 32


class Database:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise EntryError(f"{path} is missing. Start the host once, so that it creates it.")
        self.path = path
        self._connect()
        # In memory, so that no copy of the chats stays on disk however the command ends.
        with tempfile.TemporaryDirectory(prefix="agent-entry-") as scratch:
            copy = _copy(path, Path(scratch) / "state.db")
            with self._explained(), closing(sqlite3.connect(copy)) as on_disk:
                on_disk.backup(self._connection)

    def _connect(self) -> None:
        # Whichever thread collects this object closes it.
        self._connection = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._connection.close)
        self._connection.row_factory = _row
        self._connection.text_factory = bytes

    def rows(self, query: str, *parameters: str | int | None) -> list[Row]:
        with self._explained():
            return list(self._connection.execute(query, parameters))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise EntryError(
                f"{self.path} cannot be read as a Mercury database ({error}). "
                "Start Mercury 0.9.0 or later on it once, or restore it from a backup."
            ) from None


class FirstDatabase(Database):
    """An in-memory database like the one the host will create, for a project that has none yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connect()
        self._connection.executescript(SCHEMA.read_text(encoding="utf-8"))
        self.rows("INSERT INTO spaces (id) VALUES ('main')")
        self.rows("INSERT INTO space_config VALUES ('main', 'context.mode', 'context', 'system')")


def _row(cursor: sqlite3.Cursor, values: tuple[Any, ...]) -> Row:
    """Convert a row to a dict, decoding leniently, as SQLite lets any column hold any bytes."""
    return {
        column[0]: value.decode(errors="replace") if isinstance(value, bytes) else value
        for column, value in zip(cursor.description, values, strict=True)
    }


def _copy(source: Path, target: Path) -> Path:
    """Copy a live database and its write-ahead log, retrying if the log restarts meanwhile.

    The database is copied first, because the log repeats whatever a checkpoint wrote during the
    copy.
    """
    for _ in range(_COPY_ATTEMPTS):
        before = _generation(source)
        shutil.copyfile(source, target)
        _log(target).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(_log(source), _log(target))
        if _generation(source) == before:
            return target
    raise EntryError(f"{source} changes too fast to be read. Try again when the host is quieter.")


def _generation(database: Path) -> object:
    """Return a value that changes when the write-ahead log restarts.

    A restart puts a new salt in the log's header. Without a log, the database's mtime and size are
    used.
    """
    with suppress(FileNotFoundError), _log(database).open("rb") as log:
        if header := log.read(_WAL_HEADER_BYTES):
            return header
    status = database.stat()
    return status.st_mtime_ns, status.st_size


def _log(database: Path) -> Path:
    return Path(f"{database.resolve()}-wal")
