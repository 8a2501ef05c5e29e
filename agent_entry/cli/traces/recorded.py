"""Rebuild layers from their records. This is the only module that parses a layer's id.

The first release recorded no kinds or separators, and wrote a wrapper's tags into the first and the
last layer inside it.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import markup
from agent_entry.runtime.prompt.layers import Layer, LayerKind

# The layer for an unreadable folder has the folder's name as its id.
_FOLDERS = {"episodes": "episode", "member_notes": "member_note", "agents": "agent"}


@lru_cache(maxsize=1024)  # A listing meets the same ids in every trace.
def kind_of(layer_id: str) -> str:
    """Infer the kind from the id, for a layer that was recorded without one."""
    family = re.split("[.~]", layer_id, maxsplit=1)[0]
    return _FOLDERS.get(family, family)


def layers_from(records: Iterable[Mapping[str, Any]]) -> list[Layer]:
    """Rebuild layers from any release's records. They join to exactly the prompts sent."""
    records = list(records)
    layers = list(map(_layer, records))
    if not any(record.get("separator") for record in records):
        for kind, (tag, _) in markup.ELEMENTS.items():
            layers = _unwrapped(layers, kind, tag)
    return layers


def _layer(record: Mapping[str, Any]) -> Layer:
    name = record.get("kind") or kind_of(record["id"])
    fix = record.get("fix") or ""
    return Layer(
        record["id"],
        LayerKind(name, record["prompt"], record["owner"], record["takes_effect"]),
        record["source"],
        record["text"],
        record["decision"],
        Notice(record["reason"].removesuffix(fix).rstrip(), fix, fault=bool(record.get("fault"))),
        approval=record.get("approval"),
        separator=record.get("separator") or "\n\n",
        wraps=record.get("wraps") or "",
    )


def _unwrapped(layers: list[Layer], kind: str, tag: str) -> list[Layer]:
    held = [index for index, layer in enumerate(layers) if layer.sent and layer.kind.name == kind]
    if not held:
        return layers
    first, last = held[0], held[-1]
    start = re.match(rf"((?:.*\n)?<{tag}>)\n", layers[first].text)
    # An enclosed layer ends in a tag, so a line in brackets after it belongs to the wrapper.
    end = re.search(rf"\n((?:\[.*\]\n)?</{tag}>)\Z", layers[last].text)
    if not (start and end):
        return layers
    inside = [replace(b, separator="\n") if b.sent else b for b in layers[first : last + 1]]
    inside[-1] = replace(inside[-1], text=inside[-1].text[: end.start()])
    inside[0] = replace(inside[0], text=inside[0].text[start.end() :])
    opening, closing = (
        markup.opening_layer(inside[0], start[1]),
        markup.closing_layer(inside[0], end[1]),
    )
    return [*layers[:first], opening, *inside, closing, *layers[last + 1 :]]
