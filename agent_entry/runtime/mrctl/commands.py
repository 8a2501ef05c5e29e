"""The command table: what each command accepts, sends and shows."""

from collections.abc import Callable
from typing import Any

from agent_entry.runtime.mrctl import replies, requests
from agent_entry.runtime.mrctl.arguments import Arguments

QUICK_SECONDS = 30
SLOW_SECONDS = 180  # The host waits for an outside service or a model, or walks the disk.


class Command:
    """One mrctl command.

    `syntax` is both its usage line and its grammar. `{name}` in `route` is filled from the
    arguments.
    """

    def __init__(
        self,
        name: str,
        syntax: str,
        route: str | Callable[[Arguments], str],
        body: Callable[[Arguments], object] = lambda args: None,
        *,
        show: Callable[[Any, Arguments], str] = replies.as_json,
        timeout: float = QUICK_SECONDS,
        verbatim: bool = False,
    ) -> None:
        self.name = name
        self.syntax = syntax
        self.route = route
        self.body = body
        self.show = show
        self.timeout = timeout
        self.verbatim = verbatim

    @property
    def usage(self) -> str:
        return f"mrctl {self.name} {self.syntax}".rstrip()

    def locate(self, args: Arguments) -> tuple[str, str]:
        """Return the HTTP method and the path under /api."""
        method, path = (self.route(args) if callable(self.route) else self.route).split()
        return method, "/".join(
            requests.path_segment(args[part.strip("{}")]) if part.startswith("{") else part
            for part in path.split("/")
        )


COMMANDS = (
    Command("whoami", "", "GET /whoami"),
    Command("tasks list", "", "GET /tasks"),
    Command(
        "tasks create",
        "--prompt TEXT (--cron EXPRESSION | --at ISO_TIME) [--timezone IANA_ZONE] [--silent]",
        "POST /tasks",
        requests.task,
    ),
    Command("tasks pause", "ID", "POST /tasks/{id}/pause"),
    Command("tasks resume", "ID", "POST /tasks/{id}/resume"),
    Command("tasks run", "ID", "POST /tasks/{id}/run", timeout=SLOW_SECONDS),
    Command("tasks delete", "ID", "DELETE /tasks/{id}"),
    Command("config get", "[KEY]", "GET /config", show=replies.config),
    Command(
        "config set",
        "KEY VALUE",
        "PUT /config",
        lambda args: {"key": args["key"], "value": args["value"]},
        verbatim=True,
    ),
    Command("prefs list", "", "GET /prefs"),
    Command("prefs get", "KEY", "GET /prefs/{key}", show=replies.preference),
    Command("prefs set", "KEY WORDS...", "PUT /prefs", requests.preference, verbatim=True),
    Command("prefs delete", "KEY", "DELETE /prefs/{key}"),
    Command("roles list", "", "GET /roles"),
    Command("roles grant", "USER [--role ROLE]", "POST /roles", requests.grant),
    Command("roles revoke", "USER", "DELETE /roles/{user}"),
    Command("permissions show", "[--role ROLE]", requests.permissions_route),
    Command("permissions set", "ROLE PERMISSIONS", "PUT /permissions", requests.permissions),
    Command("spaces list", "", "GET /spaces", show=replies.spaces),
    Command(
        "spaces name",
        "[NAME]",
        requests.space_name_route,
        lambda args: args.given(name="name") or None,
        show=replies.space_name,
    ),
    Command("spaces delete", "", "DELETE /spaces/current", timeout=SLOW_SECONDS),
    Command(
        "conversations list",
        "[--unlinked]",
        requests.conversations_route,
        show=replies.conversations,
    ),
    Command("conversations link", "ID [SPACE]", "POST /conversations/{id}/link", requests.link),
    Command("conversations unlink", "ID", "POST /conversations/{id}/unlink"),
    Command(
        "mute",
        "USER DURATION [--reason TEXT] [--confirm]",
        "POST /mutes",
        requests.mute,
        show=replies.mute,
    ),
    Command("unmute", "USER", "DELETE /mutes/{user}"),
    Command("mutes", "", "GET /mutes"),
    Command("stop", "", "POST /stop"),
    Command("compact", "", "POST /compact", timeout=SLOW_SECONDS),
    Command("clear", "", "POST /clear"),
    Command(
        "recall", "WORDS... [--limit N]", requests.recall_route, show=replies.recall, verbatim=True
    ),
    Command("character get", "", "GET /character", show=replies.character),
    Command(
        "character set",
        "(--file FILE | WORDS...)",
        "PUT /character",
        requests.character,
        verbatim=True,
    ),
    Command("character clear", "", "DELETE /character"),
    Command(
        "capability",
        "NAME ACTION [JSON]",
        "POST /capability/{name}/{action}",
        requests.capability,
        timeout=SLOW_SECONDS,
    ),
    Command(
        "media clear",
        "[--inbox] [--outbox]",
        "POST /media/purge",
        requests.purge,
        timeout=SLOW_SECONDS,
    ),
    Command("disk", "[--json]", "GET /console/storage", show=replies.disk, timeout=SLOW_SECONDS),
    Command(
        "tts synthesize",
        "--text TEXT --out FILE [--language auto|he-IL|en-US] [--provider google|azure|auto]",
        "POST /tts/synthesize",
        requests.synthesis,
        show=replies.audio,
        timeout=SLOW_SECONDS,
    ),
    Command(
        "tradestation order",
        "--account KEY --symbol SYMBOL --quantity N --action ACTION [--type TYPE] "
        "[--duration DURATION] [--route ROUTE] [--limit-price PRICE] [--stop-price PRICE] "
        "[--expiration-date DATE] [--confirm] [--pending-id ID]",
        "POST /tradestation/orders",
        requests.order,
        show=replies.order,
        timeout=SLOW_SECONDS,
    ),
)

# These delete data or change permissions, so an unrecognized argument is an error, not a warning.
STRICT = {
    *("tasks delete", "prefs delete", "spaces delete", "character clear", "media clear"),
    *("clear", "compact", "conversations link", "conversations unlink"),
    *("roles grant", "roles revoke", "permissions set", "config set", "mute", "unmute"),
}

NOTES = """\
Notes:
  Put a space between a flag and its value. Quote a value that has several words.
  roles grant gives admin unless --role names another role.
  PERMISSIONS is a comma-separated list.
  spaces delete removes this space and its workspace without asking.
  conversations link uses this space unless SPACE names another.
  A mute lasts a number of minutes, hours or days: 10m, 2h, 7d.
  media clear empties both boxes unless a flag picks one.
  A relative --out starts at the workspace, and no --out may leave it.

Environment:
  Required: API_URL, CALLER_ID, SPACE_ID
  Optional: API_SECRET, CALLER_TOKEN, API_SOCKET, SPACE_WORKSPACE, MRCTL_TIMEOUT (seconds)"""


def usage() -> str:
    lines = (f"  {command.usage}" for command in COMMANDS)
    return "\n".join(["mrctl: control Mercury from the agent", "", "Usage:", *lines, "", NOTES])
