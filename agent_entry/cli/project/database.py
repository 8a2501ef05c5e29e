"""Query a private copy of `state.db`, and read a space from it by the host's rules.

Even a read-only connection to a WAL database creates or writes its `-shm` file, and one that is
left with the wrong owner locks the host out. So SQLite never opens the project's own files.
"""

import fcntl
import os
import shutil
import sqlite3
import struct
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from agent_entry.cli.project.config import Profile
from agent_entry.runtime.early_settings import commas
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.payload import ROLE_DEFAULTS
from agent_entry.runtime.text import parse_json

Row = dict[str, Any]

SCHEMA = Path(__file__).with_name("schema.sql")

_COPY_ATTEMPTS = 20
_WAL_HEADER_BYTES = 32

Version = tuple[int, ...]

DEFAULT_WINDOW = 10
# The host's own key, and the one that the companion registers so that `mrctl` can set it.
EXCLUSIVE_KEYS = ("persona.exclusive", "agent-entry.persona_exclusive")
HOST_VERSION = (0, 9)
# The first host known not to count overheard messages against the history window.
OWN_AMBIENT_BUDGET = (0, 16)

_ROWS_PER_TURN = 5
_AMBIENT_ROWS = 30
_MESSAGE_COLUMNS = ("id", "space_id", "role", "content", "created_at")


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

    def named(self, query: str, parameters: Row) -> list[Row]:
        """Like `rows`, for a query with named parameters."""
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


def is_in_use(path: Path) -> bool:
    """Whether another process has a database open. In WAL mode, SQLite then holds a lock on it."""
    if not path.exists():
        return False
    # This is a `struct flock` for the whole file, and only asks. macOS puts the type last.
    layout = struct.Struct("20xhh" if sys.platform == "darwin" else "hh28x")
    with open(path, "rb") as file:
        answer = fcntl.fcntl(file, fcntl.F_GETLK, layout.pack(fcntl.F_WRLCK, os.SEEK_SET))
    return bool(layout.unpack(answer)[0] != fcntl.F_UNLCK)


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


class Space:
    def __init__(self, database: Database, space_id: str, defaults: Row | None = None) -> None:
        """`defaults` are the values of config keys that the space does not set."""
        self.id, self._defaults = space_id, defaults or {}
        self._database = database
        self._config = {
            row["key"]: row
            for row in self._rows(
                "SELECT key, value, updated_by FROM space_config WHERE space_id = ?"
            )
        }
        self.members = self._rows(
            "SELECT platform_user_id AS id, display_name AS name, role"
            " FROM space_roles WHERE space_id = ? ORDER BY rowid"
        )

    def setting(self, key: str) -> str:
        return str(self._config.get(key, {}).get("value") or self._defaults.get(key) or "")

    @property
    def exclusive(self) -> bool:
        return any(self.setting(key).strip().lower() == "true" for key in EXCLUSIVE_KEYS)

    @property
    def roles(self) -> list[str]:
        configured = (key.split(".")[1] for key in self._config if key.startswith("role."))
        stored = (row["role"] for row in self.members if row["role"])
        return sorted({*ROLE_DEFAULTS, *configured, *stored})

    def preferences(self) -> list[Row]:
        return self._rows(
            "SELECT key, value FROM space_preferences WHERE space_id = ? ORDER BY key"
        )

    def member(self, caller: str) -> Row:
        return next((row for row in self.members if row["id"] == caller), {})

    def role(self, caller: str, admins: list[str]) -> str:
        if caller == "system":
            return "system"
        if _bare(caller) in map(_bare, admins):
            return "admin"
        return self.member(caller).get("role") or "member"

    def permissions(self, role: str, profile: Profile) -> tuple[list[str], str]:
        """The role's permissions, and where they are set."""
        key = f"role.{role}.permissions"
        stored = self._config.get(key)
        # The list that the host seeds into a new direct chat is only a default.
        chosen = stored is not None and stored["updated_by"] != "dm-auto-space"
        if role == "member" and not chosen and profile.member_permissions is not None:
            return profile.member_permissions, "memberPermissions in active-profile.json"
        if stored is not None:
            return commas(self.setting(key)), f"space_config {key}"
        return list(ROLE_DEFAULTS.get(role, ())), "role defaults"

    def window(self, default: str) -> int:
        """How many earlier turns a run gets."""
        sizes = (self.setting("context.window_size").strip(), default.strip())
        size = next((int(n) for n in sizes if n.isdecimal() and len(n) < 10), DEFAULT_WINDOW)
        return size if self.setting("context.mode") == "context" else 0

    def history(self, default_window: str, host_version: Version = HOST_VERSION) -> list[Row]:
        """Return the history that the host would send: the newest rows that fill the window."""
        if self.setting("context.mode") != "context":
            return []
        window = self.window(default_window)
        apart = host_version >= OWN_AMBIENT_BUDGET
        rows = self._newest(_ROWS_PER_TURN * window, "role IS NOT 'ambient'" if apart else "1")
        asked = [index for index, row in enumerate(rows) if row["role"] == "user"]
        if len(asked) >= window > 0:
            rows = rows[: asked[window - 1] + 1]
        if apart:
            rows += self._newest(_AMBIENT_ROWS, "role = 'ambient'")
        return [_as_sent(row) for row in sorted(rows, key=lambda row: row["id"])]

    def _newest(self, limit: int, condition: str) -> list[Row]:
        return self._rows(
            f"SELECT * FROM messages WHERE space_id = ? AND id > ? AND {condition}"
            " ORDER BY id DESC LIMIT ?",
            self._boundary(),
            limit,
        )

    def _boundary(self) -> int:
        """Return the id after which history starts: the last `mrctl compact` or `mrctl clear`."""
        rows = self._rows(
            "SELECT CAST(min_message_id AS INTEGER), CAST(clear_boundary AS INTEGER)"
            " FROM chat_state WHERE space_id = ?"
        )
        return max((value or 0 for row in rows for value in row.values()), default=0)

    def _rows(self, query: str, *parameters: int) -> list[Row]:
        return self._database.rows(query, self.id, *parameters)


def _bare(caller: str) -> str:
    """Normalise an id as the host does for admins: `whatsapp:+4912@s.whatsapp.net` is `4912`."""
    return caller.split(":", 1)[-1].removeprefix("+").partition("@")[0]


def _as_sent(row: Row) -> Row:
    message = {to_camel(column): row.get(column) for column in _MESSAGE_COLUMNS}
    with suppress(ValueError):
        message["attachments"] = parse_json(str(row.get("attachments") or ""))
    return message
