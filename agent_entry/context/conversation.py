"""What was said before this message: history, overheard messages and the reply anchor."""

import sys
from datetime import tzinfo

from agent_entry.context import kinds, markup
from agent_entry.context.block import Block
from agent_entry.context.listing import Listing
from agent_entry.host.payload import Row

HISTORY_CHARS = 400_000
AMBIENT_ROWS = 30
AMBIENT_CHARS = 4_096
ANCHOR_ROWS = 50

# When history is over its budget no row may take more, so that a huge one spares its neighbours.
_ROW_CHARS = HISTORY_CHARS // 4
_ANCHOR_CHARS = 20_000
_RESERVED_CHARS = 100


def history_blocks(messages: list[Row | None], zone: tzinfo) -> list[Block]:
    listing = Listing(
        "history",
        "turn",
        sys.maxsize,
        "Lower context.window_size, or run `mrctl compact`.",
        oldest_first=True,
    )
    spoken = [row for row in messages if row is None or row.role != "ambient"]
    rows = listing.first([r if r and r.role in ("user", "assistant") else None for r in spoken])
    turns = _turns(rows)
    listing.entries = _newest_turns(turns, zone, listing, row_limit=None)
    if len(listing.entries) < len(turns):
        listing.entries = _newest_turns(turns, zone, listing, row_limit=_ROW_CHARS)
    listing.dropped = len(turns) - len(listing.entries)
    return listing.fill(Block("history", kinds.HISTORY, "payload messages (context.* settings)"))


def _turns(rows: list[Row]) -> list[list[Row]]:
    turns: list[list[Row]] = []
    for row in rows:
        if row.role == "assistant" and turns and turns[-1][-1].role == "user":
            turns[-1].append(row)
        else:
            turns.append([row])
    return turns


def _newest_turns(
    turns: list[list[Row]], zone: tzinfo, listing: Listing, row_limit: int | None
) -> list[str]:
    entries: list[str] = []
    room = HISTORY_CHARS - _RESERVED_CHARS
    for turn in reversed(turns):
        bodies = [_body(row.content, row_limit) for row in turn]
        lines = [markup.element(row.role, body) for row, body in zip(turn, bodies, strict=True)]
        opening = markup.opening("turn", timestamp=_timestamp(turn[0], zone))
        entry = "\n".join([opening, *lines, "</turn>"])
        room -= len(entry) + 1
        if room < 0:
            break
        if row_limit:
            listing.shortened += sum(row.content != b for row, b in zip(turn, bodies, strict=True))
        entries.append(entry)
    return entries[::-1]


def _body(content: str, limit: int | None) -> str:
    if limit is None:
        return content[:HISTORY_CHARS]  # Enough to find that it is over the budget.
    return markup.fit(content, limit, lambda text: len(markup.escape(text)) <= limit) or ""


def ambient_blocks(messages: list[Row | None], zone: tzinfo) -> list[Block]:
    listing = Listing(
        "ambient_messages",
        "older message",
        AMBIENT_ROWS,
        "Address the bot to be heard in full.",
        oldest_first=True,
    )
    listing.entries = [
        markup.element(
            "message", listing.clip(row.content, AMBIENT_CHARS), timestamp=_timestamp(row, zone)
        )
        for row in listing.newest([row for row in messages if row and row.role == "ambient"])
    ]
    return listing.fill(Block("ambient", kinds.AMBIENT, "payload messages (ambient.enabled)"))


def anchor_blocks(anchors: list[Row | None], zone: tzinfo) -> list[Block]:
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
    return listing.fill(Block("reply_anchor", kinds.REPLY_ANCHOR, "payload anchorMessages"))


def _timestamp(row: Row, zone: tzinfo) -> str | None:
    return row.created_at.astimezone(zone).isoformat(timespec="seconds") if row.created_at else None
