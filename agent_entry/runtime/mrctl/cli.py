"""mrctl's entry point: find the command, send the request to the host, and print the reply."""

import os
import sys

from agent_entry.runtime.api import ApiError, HostApi
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.mrctl import console, requests
from agent_entry.runtime.mrctl.arguments import HELP_FLAGS, Arguments, HelpWanted, missing
from agent_entry.runtime.mrctl.commands import COMMANDS, STRICT, Command, usage

MAX_TIMEOUT_SECONDS = 86_400


def main() -> int:
    try:
        console.write(_run([console.from_os(word) for word in sys.argv[1:]]))
    except HelpWanted:
        console.tell(usage())
    except EntryError as error:
        console.tell(f"error: {error}")
    except KeyboardInterrupt:
        console.tell("error: interrupted")
    else:
        return 0
    return 1


def _run(words: list[str]) -> str:
    for name in ("API_URL", "CALLER_ID", "SPACE_ID"):
        if not os.environ.get(name):
            raise EntryError(f"{name} not set")
    command, rest = _find(words)
    arguments = Arguments(command.syntax, rest, verbatim=command.verbatim)
    if arguments.ignored and command.name in STRICT:
        raise EntryError(f"{arguments.ignored[0]}, so nothing was done. Usage: {command.usage}")
    for ignored in arguments.ignored:
        console.tell(f"warning: ignoring {ignored}")
    reply = _ask(command, arguments)
    try:
        return command.show(reply, arguments)
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError):
        raise EntryError(f"the host's reply to `{command.name}` has an unexpected shape") from None


def _find(words: list[str]) -> tuple[Command, list[str]]:
    """Return the command that the first one or two words name, and the remaining words."""
    if not words or words[0] in ("help", *HELP_FLAGS):
        raise HelpWanted
    group, *rest = words
    if group == "conversations" and (not rest or rest[0].startswith("--")):
        rest = ["list", *rest]
    for command in COMMANDS:
        if command.name == group:
            return command, rest
        if rest and command.name == f"{group} {rest[0]}":
            return command, rest[1:]
    if not any(command.name.startswith(f"{group} ") for command in COMMANDS):
        raise EntryError(f"Unknown command: {group}")
    subcommand = rest[0] if rest else ""
    if not subcommand and group in ("media", "tradestation"):
        raise missing("subcommand")
    if group == "tts" or subcommand in ("", *HELP_FLAGS):
        raise HelpWanted
    raise EntryError(f"Unknown {group} subcommand: {subcommand}")


def _ask(command: Command, arguments: Arguments) -> object:
    method, path = command.locate(arguments)
    try:
        return request_in_any_zone(_client(command), method, path, command.body(arguments))
    except ApiError as error:
        if error.status == 403 and path.startswith("/console/"):
            raise EntryError(
                f"403 — `mrctl {command.name}` needs the owner's console, which is closed to this "
                "run. `du -sh .` and `df -h .` give the figures for this space"
            ) from None
        raise


def request_in_any_zone(client: HostApi, method: str, path: str, body: object) -> object:
    """Send a request. The host accepts only one name of a time zone, so try each in turn."""
    zone = body.get("timezone") if isinstance(body, dict) and path == "/tasks" else None
    try:
        return client.request(method, path, body)
    except ApiError as error:
        if not (isinstance(body, dict) and zone and _refuses(error, zone)):
            raise
        for name in requests.other_names(zone):
            try:
                return client.request(method, path, body | {"timezone": name})
            except ApiError as again:
                if not _refuses(again, name):
                    raise
        raise


def _refuses(error: ApiError, zone: str) -> bool:
    return error.status == 400 and ("zone" in str(error).lower() or zone in str(error))


def _client(command: Command) -> HostApi:
    return HostApi(
        console.variable("API_URL"),
        console.variable("CALLER_ID"),
        console.variable("SPACE_ID"),
        secret=console.variable("API_SECRET"),
        token=console.variable("CALLER_TOKEN"),
        socket_path=os.environ.get("API_SOCKET", ""),
        timeout=_timeout(command),
    )


def _timeout(command: Command) -> float:
    try:
        seconds = float(os.environ.get("MRCTL_TIMEOUT") or command.timeout)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= MAX_TIMEOUT_SECONDS:
        raise EntryError(f"MRCTL_TIMEOUT must be seconds, above 0 and up to {MAX_TIMEOUT_SECONDS}")
    return seconds
