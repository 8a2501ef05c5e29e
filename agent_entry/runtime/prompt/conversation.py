"""The layers that come from the payload: the message, and what was said before it.

With the message come the time, the task, the preferences and the attachments.
"""

import posixpath
import sys
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from agent_entry.runtime.early_settings import find_zone
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Attachment, Preference, Row, Speaker
from agent_entry.runtime.prompt import kinds, markup, wording
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.markup import Listing
from agent_entry.runtime.settings import Settings
from agent_entry.runtime.text import counted

HISTORY_CHARS = 400_000
AMBIENT_ROWS = 30
AMBIENT_CHARS = 4_096
ANCHOR_ROWS = 50
# SCHEDULED_TASK begins with this if the host posts no reply.
SILENT = "silent "

# The limit per row once history is over budget, so that one huge row cannot push out the rest.
_ROW_CHARS = HISTORY_CHARS // 4
_ROW_ATTACHMENTS = 10
_ANCHOR_CHARS = 20_000
# A task's prompt is the same at each of its runs, so its start is enough to recognise it.
_TASK_CHARS = 200
_RESERVED_CHARS = 100

_MAX_ENTRIES = 200
_PREFERENCE_CHARS = 4_096
# What JavaScript's trim() removes. pi trims its input, and our record must equal what pi sends.
_TRAILING = " \t\n\v\f\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def speakers_of(rows: Sequence[Row | None], entries: Sequence[Any]) -> list[Speaker | None]:
    """Return the speaker of each row, or None where it is unknown.

    Each entry names the first user row that was stored between its time and the next entry's.
    """
    speakers = []
    for entry in entries:
        with suppress(ValidationError):
            speakers.append(Speaker.model_validate(entry))
    speakers.sort(key=lambda speaker: speaker.at)
    times, unclaimed = [speaker.at for speaker in speakers], dict(enumerate(speakers, 1))
    return [
        unclaimed.pop(bisect_right(times, row.created_at), None)
        if row and row.role == "user" and row.created_at
        else None
        for row in rows
    ]


def history_layers(
    messages: list[Row | None], zone: tzinfo, speakers: Sequence[Any], space: str, workspace: str
) -> list[Layer]:
    """Build the history layer from the newest turns that fit the budget.

    `speakers` is the value of HISTORY_SPEAKERS.
    """
    listing = Listing(
        "history",
        "turn",
        sys.maxsize,
        "Lower context.window_size, or run `mrctl compact`.",
        oldest_first=True,
    )
    spoken = [row for row in messages if row is None or row.role != "ambient"]
    rows = listing.first([r if r and r.role in ("user", "assistant") else None for r in spoken])
    speaker_by_row = dict(zip(map(id, rows), speakers_of(rows, speakers), strict=True))

    def lines(row: Row, limit: int | None) -> list[str]:
        who = speaker_by_row[id(row)]
        if who and who.task:
            prompt, posted = markup.clip(row.content, _TASK_CHARS), _posted(who.task)
            return [markup.element("task_run", prompt, task=task_name(who.task), reply=posted)]
        body = _body(row.content, limit)
        names = (
            {"name": listing.attribute(who.name), "id": listing.attribute(who.id)} if who else {}
        )
        files = [file for file in row.attachments or () if file]
        lost = max(0, len(files) - _ROW_ATTACHMENTS)
        listing.shortened += bool(lost) or body != row.content
        return [
            # The host stores a silence as an empty reply.
            markup.element(row.role, body, **names)
            if row.role == "user" or row.content.strip()
            else markup.empty(row.role, silent="true"),
            *(attachment_element(f, space, workspace, listing) for f in files[:_ROW_ATTACHMENTS]),
            *([markup.left_out(counted(lost, "more attachment"))] if lost else []),
        ]

    turns = _turns(rows)
    listing.entries = _newest_turns(turns, zone, lambda row: lines(row, None))
    if len(listing.entries) < len(turns):
        listing.shortened = 0
        listing.entries = _newest_turns(turns, zone, lambda row: lines(row, _ROW_CHARS))
    listing.dropped = len(turns) - len(listing.entries)
    source = "the chat's earlier turns (mrctl compact clears them)"
    layer = Layer("history", kinds.HISTORY, source)
    tasks = (row for row in rows if (who := speaker_by_row[id(row)]) and who.task)
    if any(len(row.content) > _TASK_CHARS for row in tasks):
        layer = layer.clipped(Notice(f"A task's prompt is cut to {_TASK_CHARS} characters."))
    return listing.fill(layer)


def _turns(rows: list[Row]) -> list[list[Row]]:
    turns: list[list[Row]] = []
    for row in rows:
        if row.role == "assistant" and turns and turns[-1][-1].role == "user":
            turns[-1].append(row)
        else:
            turns.append([row])
    return turns


def _newest_turns(
    turns: list[list[Row]], zone: tzinfo, lines: Callable[[Row], list[str]]
) -> list[str]:
    entries: list[str] = []
    room = HISTORY_CHARS - _RESERVED_CHARS
    for turn in reversed(turns):
        opening = markup.opening("turn", timestamp=_timestamp(turn[0], zone))
        entry = "\n".join([opening, *(line for row in turn for line in lines(row)), "</turn>"])
        room -= len(entry) + 1
        if room < 0:
            break
        entries.append(entry)
    return entries[::-1]


def _body(content: str, limit: int | None) -> str:
    if limit is None:
        return content[:HISTORY_CHARS]  # Enough to detect that the row is over budget.
    return markup.fit(content, limit, lambda text: len(markup.escape(text)) <= limit) or ""


def ambient_layers(messages: list[Row | None], zone: tzinfo) -> list[Layer]:
    listing = Listing(
        "ambient_messages",
        "older message",
        AMBIENT_ROWS,
        "Only messages addressed to the bot are sent in full.",
        oldest_first=True,
    )
    listing.entries = [
        markup.element(
            "message", listing.clip(row.content, AMBIENT_CHARS), timestamp=_timestamp(row, zone)
        )
        for row in listing.newest([row for row in messages if row and row.role == "ambient"])
    ]
    return listing.fill(Layer("ambient", kinds.AMBIENT, "overheard messages (ambient.enabled)"))


def anchor_layers(anchors: list[Row | None], zone: tzinfo) -> list[Layer]:
    listing = Listing(
        "reply_anchor",
        "older message",
        ANCHOR_ROWS,
        "Quote the part that matters in the message.",
        oldest_first=True,
    )
    listing.entries = [
        markup.element(
            "message",
            listing.clip(row.content, _ANCHOR_CHARS),
            role=listing.attribute(row.role),
            timestamp=_timestamp(row, zone),
        )
        for row in listing.newest(anchors)
    ]
    return listing.fill(Layer("reply_anchor", kinds.REPLY_ANCHOR, "payload anchorMessages"))


def _timestamp(row: Row, zone: tzinfo) -> str | None:
    return row.created_at.astimezone(zone).isoformat(timespec="seconds") if row.created_at else None


def local_zone(settings: Settings) -> tuple[tzinfo, list[Notice]]:
    if name := find_zone(settings.tz, settings.default_timezone)[0]:
        return ZoneInfo(name), []
    if not (given := settings.tz or settings.default_timezone):
        return UTC, []
    text = (
        f"{'TZ' if settings.tz else 'DEFAULT_TIMEZONE'} names no known zone ('{given[:80]}'), "
        "so times are in UTC."
    )
    return UTC, [Notice(text, "Use a name such as Europe/Paris.", code="unknown_zone")]


def run_budget_layer(now: datetime, seconds_left: float) -> Layer:
    text = wording.say(
        "run_budget",
        date=f"{now:%A} {now.day} {now:%B %Y}",
        time=f"{now:%H:%M}",
        zone=str(now.tzinfo),
        seconds=max(0, int(seconds_left)),
    )
    source = "the clock, TZ and CONTAINER_TIMEOUT_MS"
    return Layer("run_budget", kinds.RUN_BUDGET, source, markup.element("run_budget", text))


def task_name(scheduled: str) -> str:
    """Return the id and name in a value of SCHEDULED_TASK."""
    return markup.clip(scheduled.removeprefix(SILENT), _TASK_CHARS)


def _posted(scheduled: str) -> str:
    return "not posted" if scheduled.startswith(SILENT) else "posted"


def task_layers(scheduled: str) -> list[Layer]:
    if not scheduled:
        return []
    body = wording.say("scheduled_task", reply=wording.table("task_reply")[_posted(scheduled)])
    text = markup.element("scheduled_task", body, task=task_name(scheduled))
    why = Notice("The caller and the message are those of a scheduled task.")
    return [Layer("scheduled_task", kinds.SCHEDULED_TASK, "the companion", text, why=why)]


def preference_layers(preferences: list[Preference | None]) -> list[Layer]:
    listing = Listing("preferences", "preference", _MAX_ENTRIES, "Move long rules to AGENTS.md.")
    listing.entries = [
        markup.element(
            "pref", listing.clip(row.value, _PREFERENCE_CHARS), key=listing.attribute(row.key)
        )
        for row in listing.first(preferences)
    ]
    source = "space preferences (mrctl prefs set, mrctl prefs delete)"
    return listing.fill(Layer("preferences", kinds.PREFERENCES, source))


def attachment_layers(
    attachments: list[Attachment | None], space: str, workspace: str
) -> list[Layer]:
    listing = Listing("attachments", "attachment", _MAX_ENTRIES, "Send fewer files at a time.")
    listing.entries = [
        attachment_element(row, space, workspace, listing) for row in listing.first(attachments)
    ]
    return listing.fill(Layer("attachments", kinds.ATTACHMENTS, "payload attachments"))


def attachment_element(row: Attachment, space: str, workspace: str, listing: Listing) -> str:
    return markup.empty(
        "attachment",
        type=listing.attribute(row.type),
        path=listing.attribute(attachment_path(row.path, space, workspace)),
        mime=listing.attribute(row.mime_type),
        size=row.size_bytes,
        filename=listing.attribute(row.filename),
    )


def attachment_path(host_path: str, space: str, workspace: str) -> str:
    path = posixpath.normpath("/" + host_path.replace("\\", "/").lstrip("/"))
    if path.startswith(f"{workspace}/"):
        return path
    _, found, inside = path.rpartition(f"/spaces/{space}/")
    return posixpath.join(workspace, inside if found else f"inbox/{posixpath.basename(path)}")


def message_layers(text: str, source: str = "payload prompt") -> list[Layer]:
    text = markup.as_written(text).rstrip(_TRAILING)
    return [Layer("message", kinds.MESSAGE, source, text)] if text else []
