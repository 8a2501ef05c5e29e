"""What the database holds for one space, read by the host's rules."""

from contextlib import suppress

from pydantic.alias_generators import to_camel

from agent_entry.cli.project.database import Database, Row
from agent_entry.cli.project.profile import Profile
from agent_entry.runtime.early_settings import commas
from agent_entry.runtime.payload import ROLE_DEFAULTS
from agent_entry.runtime.text import parse_json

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


class Space:
    def __init__(self, database: Database, space_id: str) -> None:
        self.id = space_id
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
        return str(self._config.get(key, {}).get("value") or "")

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
