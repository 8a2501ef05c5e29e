"""Query a private copy of `state.db`.

Even a read-only connection to a WAL database creates or writes its `-shm` file, and one that is
left with the wrong owner locks the host out. So SQLite never opens the project's own files.
"""

import shutil
import sqlite3
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_entry.errors import EntryError

Row = dict[str, Any]

_COPY_ATTEMPTS = 20
_WAL_HEADER_BYTES = 32


class Database:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise EntryError(f"{path} is missing. Start the host once, so that it creates it.")
        self.path = path
        # The open files outlive their folder, so no copy of the chats is left on disk.
        with tempfile.TemporaryDirectory(prefix="agent-entry-") as scratch:
            self._connection = sqlite3.connect(_copy(path, Path(scratch) / "state.db"))
            weakref.finalize(self, self._connection.close)
            self._connection.row_factory = sqlite3.Row
            self._connection.text_factory = lambda data: data.decode(errors="replace")
            self.rows("PRAGMA locking_mode = EXCLUSIVE")
            self.rows("SELECT count(*) FROM sqlite_master")

    def rows(self, query: str, *parameters: str | int) -> list[Row]:
        try:
            return [dict(row) for row in self._connection.execute(query, parameters)]
        except sqlite3.Error as error:
            raise EntryError(
                f"{self.path} cannot be read as a Mercury database ({error}). "
                "Start Mercury 0.9.0 or later on it once, or restore it from a backup."
            ) from None


def _copy(source: Path, target: Path) -> Path:
    """The database first, then its log, which repeats whatever a checkpoint wrote meanwhile."""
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
    """Changes when the log starts afresh, as its header is then salted anew."""
    with suppress(FileNotFoundError), _log(database).open("rb") as log:
        if header := log.read(_WAL_HEADER_BYTES):
            return header
    status = database.stat()
    return status.st_mtime_ns, status.st_size


def _log(database: Path) -> Path:
    return Path(f"{database.resolve()}-wal")
