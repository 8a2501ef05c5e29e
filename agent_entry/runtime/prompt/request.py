"""The message itself, and what the host sends along with it."""

import posixpath
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from agent_entry.runtime.early_settings import find_zone
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Attachment, Preference
from agent_entry.runtime.prompt import kinds, markup, wording
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.listing import Listing
from agent_entry.runtime.settings import Settings

_MAX_ENTRIES = 200
_PREFERENCE_CHARS = 4_096
# What JavaScript's trim() removes. pi trims its input, and our record must equal what pi sends.
_TRAILING = " \t\n\v\f\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def local_zone(settings: Settings) -> tuple[tzinfo, list[Notice]]:
    if name := find_zone(settings.tz, settings.default_timezone)[0]:
        return ZoneInfo(name), []
    if not (given := settings.tz or settings.default_timezone):
        return UTC, []
    text = (
        f"{'TZ' if settings.tz else 'DEFAULT_TIMEZONE'} names no known zone ('{given[:80]}'), "
        "so times are in UTC. Use a name such as Europe/Paris."
    )
    return UTC, [Notice(text, code="unknown_zone")]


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


def task_layers(task: str) -> list[Layer]:
    if not task:
        return []
    text = markup.element("scheduled_task", wording.say("scheduled_task"), task=task)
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
