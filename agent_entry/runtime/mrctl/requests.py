"""The routes and bodies that take more than a line of the command table, and saved speech."""

import binascii
import json
import os
import re
from urllib.parse import quote

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.mrctl import console
from agent_entry.runtime.mrctl.arguments import Arguments, missing
from agent_entry.runtime.text import decode

MAX_FILE_BYTES = 1024 * 1024


def url_value(text: str) -> str:
    return quote(text, safe="!*'()")  # As JavaScript's encodeURIComponent.


def path_segment(text: str) -> str:
    # URL parsers resolve these two even when they are percent-encoded.
    if text in (".", ".."):
        raise EntryError(f"Invalid identifier: {text}")
    return url_value(text)


def permissions_route(args: Arguments) -> str:
    role = args.get("--role")
    return f"GET /permissions?role={url_value(role)}" if role else "GET /permissions"


def space_name_route(args: Arguments) -> str:
    return "PUT /spaces/current/name" if args.get("name") else "GET /spaces/current"


def conversations_route(args: Arguments) -> str:
    return "GET /conversations?linked=false" if "--unlinked" in args else "GET /conversations"


def recall_route(args: Arguments) -> str:
    if not (query := args.get("words").strip()):
        raise missing("query")
    limit = args.get("--limit") or "20"
    return f"GET /messages/search?q={url_value(query)}&limit={url_value(limit)}"


def task(args: Arguments) -> object:
    prompt = args["--prompt"]
    schedule = args.given(cron="--cron", at="--at")
    if not schedule:
        raise missing("--cron or --at")
    if len(schedule) > 1:
        raise EntryError("Give --cron or --at, not both")
    zone = args.given(timezone="--timezone")
    if at := schedule.get("at"):
        schedule["at"] = _with_offset(at, args.get("--timezone") or _bots_zone())
    elif not zone and (name := _bots_zone()):
        zone = {"timezone": name}
    return {**schedule, "prompt": prompt, "silent": "--silent" in args, **zone}


def _bots_zone() -> str:
    """Return the zone that the operator set, or "" to leave the choice to the host."""
    name = console.variable("TZ") or console.variable("DEFAULT_TIMEZONE")
    return "" if name == "UTC" and console.variable("TZ_IS_FALLBACK") else name.removeprefix(":")


def other_names(zone: str) -> list[str]:
    """Return a time zone's other names, its main one first."""
    from importlib.resources import files

    source = files("tzdata").joinpath("zoneinfo/tzdata.zi").read_text(encoding="utf-8")
    links = {alias: main for main, alias in re.findall(r"^L (\S+) (\S+)", source, re.MULTILINE)}
    main = links.get(zone, zone)
    return [name for name in (main, *links) if links.get(name, name) == main and name != zone]


def _with_offset(at: str, name: str) -> str:
    """Add the zone's UTC offset to an ISO time that has none, if a zone is known.

    Without an offset, the host would read the time in its own zone instead of the task's.
    """
    from datetime import datetime
    from zoneinfo import ZoneInfo

    try:
        moment = datetime.fromisoformat(at.strip())
    except ValueError:
        if re.search(r"(?i)(\dZ|GMT|UTC|\b[ECMP][SD]T|:\d\d ?[+-]\d\d:?\d\d)", at):
            return at
        raise EntryError("--at needs an ISO time, such as 2030-01-05T17:00") from None
    if moment.tzinfo:
        return at
    try:
        return moment.replace(tzinfo=ZoneInfo(name) if name else None).isoformat()
    except (KeyError, ValueError, OSError):
        raise EntryError(
            f"{name} is not a known time zone. Give --timezone Europe/Paris or the like"
        ) from None


def preference(args: Arguments) -> object:
    key = args["key"]
    if not args.get("words"):
        raise EntryError("Missing value")
    return {"key": key, "value": args["words"]}


def grant(args: Arguments) -> object:
    if "--role" in args:  # An empty role, as from an unset shell variable, must not mean admin.
        return {"platformUserId": args["user"], "role": args["--role"]}
    return {"platformUserId": args["user"], "role": "admin"}


def permissions(args: Arguments) -> object:
    role = args["role"]
    names = (name.strip() for name in args["permissions"].split(","))
    return {"role": role, "permissions": [name for name in names if name]}


def link(args: Arguments) -> object:
    return {"spaceId": args["space"] if "space" in args else console.variable("SPACE_ID")}


def mute(args: Arguments) -> object:
    return {
        "platformUserId": args["user"],
        "duration": args["duration"],
        **args.given(reason="--reason"),
        "confirm": "--confirm" in args,
    }


def character(args: Arguments) -> object:
    if path := args.get("--file"):
        return {"text": _read_text(path)}
    if not args.get("words"):
        raise missing("text or --file")
    return {"text": args["words"]}


def capability(args: Arguments) -> object:
    try:
        body = json.loads(args.get("json") or "null")
    except (ValueError, RecursionError) as error:
        raise EntryError(f"Invalid JSON: {error}") from None
    # Mercury's own mrctl uses JavaScript's truthiness, so [] and {} count as a body.
    return None if body in (0, "") else body


def purge(args: Arguments) -> object:
    boxes = {"inbox": "--inbox" in args, "outbox": "--outbox" in args}
    return boxes if any(boxes.values()) else {}


def synthesis(args: Arguments) -> object:
    text = args["--text"]
    destination(args["--out"])  # Synthesis costs money, so a bad path must fail first.
    return {"text": text, **args.given(language="--language", provider="--provider")}


def order(args: Arguments) -> object:
    return {
        "accountKey": args["--account"],
        "symbol": args["--symbol"],
        "quantity": args["--quantity"],
        "tradeAction": args["--action"],
        "orderType": args.get("--type") or "Market",
        "timeInForceDuration": args.get("--duration") or "DAY",
        "route": args.get("--route") or "Intelligent",
        **args.given(
            limitPrice="--limit-price",
            stopPrice="--stop-price",
            timeInForceExpirationDate="--expiration-date",
            pendingId="--pending-id",
        ),
        **({"confirm": True} if "--confirm" in args else {}),
    }


def _read_text(path: str) -> str:
    try:
        with open(console.to_os(path), "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise EntryError(f"Cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise EntryError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
    text, damaged = decode(content)
    if not text.strip():
        raise EntryError(f"{path} is empty. To remove the character, run `mrctl character clear`")
    if damaged:
        console.tell(f"warning: {path} is not UTF-8, so some characters are lost. Save it as UTF-8")
    return text


def destination(out: str) -> str:
    """Resolve `..` and symlinks in --out, and check that it names a file inside the workspace."""
    workspace = os.environ.get("SPACE_WORKSPACE") or f"/spaces/{os.environ['SPACE_ID']}"
    root = os.path.realpath(workspace)
    path = os.path.realpath(os.path.join(root, console.to_os(out)))
    # After a loop of links, realpath leaves later links unresolved; a second pass shows that.
    if os.path.commonpath([root, path]) != root or os.path.realpath(path) != path:
        raise EntryError(f"--out must be inside the workspace, {console.from_os(workspace)}")
    if out.endswith("/") or path == root or (os.path.lexists(path) and not os.path.isfile(path)):
        raise EntryError(f"--out must name a regular file, which {out} is not")
    return path


def save(out: str, audio_base64: str, mime_type: str) -> None:
    audio = binascii.a2b_base64(audio_base64, strict_mode=True)
    path = destination(out)  # Again, because links may have changed while the host worked.
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(audio)
    except OSError as error:
        raise EntryError(f"Cannot write {out}: {error.strerror}") from None
    console.tell(f"Wrote {len(audio)} bytes to {console.from_os(path)} ({mime_type})")
