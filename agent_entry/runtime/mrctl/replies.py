"""Format the host's replies for stdout."""

import json
import shlex
import time
from typing import Any

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.mrctl import requests
from agent_entry.runtime.mrctl.arguments import Arguments


def as_json(reply: Any, args: Arguments) -> str:
    return _lines(json.dumps(reply, indent=2, ensure_ascii=False))


def config(reply: Any, args: Arguments) -> str:
    if not (key := args.get("key")):
        return as_json(reply, args)
    if (value := reply["config"].get(key)) is None:
        raise EntryError(f"Config key not set: {key}")
    return _lines(value) if isinstance(value, str) else as_json(value, args)


def preference(reply: Any, args: Arguments) -> str:
    return _lines(reply["value"])


def spaces(reply: Any, args: Arguments) -> str:
    return _lines(*map(_space_row, reply["spaces"]))


def space_name(reply: Any, args: Arguments) -> str:
    return as_json(reply, args) if args.get("name") else _lines(reply["space"]["name"])


def conversations(reply: Any, args: Arguments) -> str:
    return _lines(*map(_conversation_row, reply["conversations"]))


def recall(reply: Any, args: Arguments) -> str:
    return _lines(*map(_message_row, reply["messages"])) or _lines("(no matches)")


def character(reply: Any, args: Arguments) -> str:
    return _lines(reply["character"] or "(not set)")


def mute(reply: Any, args: Arguments) -> str:
    if not reply.get("warning"):
        return as_json(reply, args)
    command = shlex.join(["mrctl", "mute", args["user"], args["duration"]])
    if reason := args.get("--reason"):
        command += f" --reason {shell_phrase(reason)}"
    return _lines(reply["message"], "", f"To confirm, run: {command} --confirm")


def order(reply: Any, args: Arguments) -> str:
    if not reply.get("warning"):
        return as_json(reply, args)
    if not reply.get("pendingId"):
        return _lines(reply["message"])
    flags = f"--confirm --pending-id {shlex.quote(str(reply['pendingId']))}"
    return _lines(reply["message"], "", f"To confirm, repeat the command with: {flags}")


def audio(reply: Any, args: Arguments) -> str:
    requests.save(args["--out"], reply["dataBase64"], reply.get("mimeType") or "unknown type")
    return ""


def disk(reply: Any, args: Arguments) -> str:
    if "--json" in args:
        return as_json(reply, args)
    whole = reply["disk"]
    total, used, free = (_size(whole[f"{part}Bytes"]) for part in ("total", "used", "free"))
    percent = _one_decimal(whole["usedPercent"])
    lines = [f"Disk: {total} total · {used} used ({percent}%) · {free} free"]
    if reply["spaces"]:
        lines += ["", "Spaces:", *map(_storage_row, reply["spaces"])]
    return _lines(*lines, "", f"Database: {_size(reply['databaseBytes'])}")


def shell_phrase(text: str) -> str:
    """Quote text for a shell.

    Use double quotes, as Mercury's own mrctl does, unless the shell would expand something in them.
    """
    return shlex.quote(text) if set(text) & set('"$`\\!') else f'"{text}"'


def _space_row(space: Any) -> str:
    tags = f" [{space['tags']}]" if space.get("tags") else ""
    return f"{space['id']}\t{space['name']}{tags}"


def _conversation_row(row: Any) -> str:
    title = row.get("observedTitle") or row["externalId"]
    status = f"→ {row['spaceId']}" if row.get("spaceId") else "(unlinked)"
    return f"{row['id']}\t{row['platform']}\t{title}\t{status}"


def _message_row(message: Any) -> str:
    seconds, milliseconds = divmod(int(message["createdAt"]), 1000)
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"[{moment}.{milliseconds:03}Z] {message['role']}: {message['content']}"


def _storage_row(space: Any) -> str:
    inbox, outbox, total = (_size(space[f"{part}Bytes"]) for part in ("inbox", "outbox", "total"))
    return f"  {space['spaceId']:<14} inbox {inbox:>8}  outbox {outbox:>8}  total {total}"


def _size(count: int) -> str:
    for unit, scale in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if count >= scale:
            return f"{_one_decimal(count / scale)} {unit}"
    return f"{count} B"


def _one_decimal(number: float) -> str:
    """Format with one decimal, rounding halves up as Mercury's mrctl does, not to even."""
    numerator, denominator = number.as_integer_ratio()
    tenths = (20 * numerator + denominator) // (2 * denominator)
    return f"{tenths // 10}.{tenths % 10}"


def _lines(*lines: str) -> str:
    return "".join(line + "\n" for line in lines)
