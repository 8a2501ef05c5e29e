"""Rebuild blocks from their records. This is the only module that parses a block's id.

The first release recorded no kinds or separators, and wrote a wrapper's tags into the first and the
last block inside it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from agent_entry.context import wrappers
from agent_entry.context.block import Block, Kind
from agent_entry.notices import Notice

# The block for an unreadable folder has the folder's name as its id.
_FOLDERS = {"episodes": "episode", "member_notes": "member_note", "agents": "agent"}


def kind_of(block_id: str) -> str:
    """Infer the kind from the id, for a block that was recorded without one."""
    family = re.split("[.~]", block_id, maxsplit=1)[0]
    return _FOLDERS.get(family, family)


def blocks_from(records: Iterable[Mapping[str, Any]]) -> list[Block]:
    """Rebuild blocks from any release's records. They join to exactly the prompts sent."""
    records = list(records)
    blocks = list(map(_block, records))
    if not any(record.get("separator") for record in records):
        for kind, (tag, _) in wrappers.ELEMENTS.items():
            blocks = _unwrapped(blocks, kind, tag)
    return blocks


def _block(record: Mapping[str, Any]) -> Block:
    name = record.get("kind") or kind_of(record["id"])
    fix = record.get("fix") or ""
    return Block(
        record["id"],
        Kind(name, record["prompt"], record["owner"], record["takes_effect"]),
        record["source"],
        record["text"],
        record["decision"],
        Notice(record["reason"].removesuffix(fix).rstrip(), fix, fault=bool(record.get("fault"))),
        approval=record.get("approval"),
        separator=record.get("separator") or "\n\n",
        wraps=record.get("wraps") or "",
    )


def _unwrapped(blocks: list[Block], kind: str, tag: str) -> list[Block]:
    held = [index for index, block in enumerate(blocks) if block.sent and block.kind.name == kind]
    if not held:
        return blocks
    first, last = held[0], held[-1]
    start = re.match(rf"((?:.*\n)?<{tag}>)\n", blocks[first].text)
    # An enclosed block ends in a tag, so a line in brackets after it belongs to the wrapper.
    end = re.search(rf"\n((?:\[.*\]\n)?</{tag}>)\Z", blocks[last].text)
    if not (start and end):
        return blocks
    inside = [replace(b, separator="\n") if b.sent else b for b in blocks[first : last + 1]]
    inside[-1] = replace(inside[-1], text=inside[-1].text[: end.start()])
    inside[0] = replace(inside[0], text=inside[0].text[start.end() :])
    opening, closing = wrappers.opening(inside[0], start[1]), wrappers.closing(inside[0], end[1])
    return [*blocks[:first], opening, *inside, closing, *blocks[last + 1 :]]
