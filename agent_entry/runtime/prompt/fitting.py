"""Cut optional context, so that the prompts fit a model's context window."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import accumulate

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds, markup, wording
from agent_entry.runtime.prompt.layers import Layer, estimate_tokens, without

# pi refuses a request by its own count, so ours must not be lower.
CHARS_PER_TOKEN = 3.5
CUT = Notice(
    "The model's context window has no room for all of it.",
    "Shorten the largest layers, or use a model with a larger window.",
    code="context_cut",
)

_OWN_NOTE = "own_note"
# The optional context, in the order in which it is cut, and what the model is told is missing.
_OPTIONAL = {
    kinds.AMBIENT.name: "overheard messages",
    kinds.RECALL.name: "recalled messages",
    kinds.EPISODE.name: "episodes",
    kinds.MEMBER_NOTE.name: "notes on other members",
    kinds.MEMBERS.name: "members",
    kinds.HISTORY.name: "earlier turns",
    kinds.MEMORY.name: "MEMORY.md",
    kinds.REPLY_ANCHOR.name: "messages replied to",
    _OWN_NOTE: "the note on the caller",
}
# A text that is clipped to less than this is of no use.
_SMALLEST_CHARS = 200
# Enough for such a text in any script, so that the first pass drops no part whole.
_SMALLEST_SHARE_TOKENS = 400


def tokens(layers: Iterable[Layer]) -> int:
    return sum(_tokens(layer.text) for layer in layers if layer.sent)


def _tokens(text: str) -> int:
    """Return the tokens to allow for a text and its separator."""
    return math.ceil(estimate_tokens(text) * 4 / CHARS_PER_TOKEN) + 1


def fit(layers: list[Layer], room: int, caller: str) -> list[Layer]:
    """Return the layers within `room` tokens, or as near to that as the required ones allow."""
    if (over := tokens(layers) - room) <= 0:
        return layers
    over += tokens([_note(_OPTIONAL)])
    whole: dict[str, list[Layer]] = {part: [] for part in _OPTIONAL}
    for layer in layers:
        if layer.sent and (part := _part(layer, caller)) in whole:
            whole[part].append(layer)

    kept = dict(whole)
    # At first each part may keep a quarter, so that one huge part does not push out all the others.
    quarter = (sum(map(tokens, whole.values())) - over) // 4
    for least in (max(quarter, _SMALLEST_SHARE_TOKENS), 0):
        for part, group in whole.items():
            if over > 0 and (size := tokens(kept[part])) > least:
                kept[part] = _within(group, max(least, size - over))
                over -= size - tokens(kept[part])

    by_id = {layer.id: layer for group in kept.values() for layer in group}
    fitted = without((by_id.get(layer.id, layer) for layer in layers), ())
    place = next(n for n, layer in enumerate(fitted, 1) if layer.kind is kinds.RUN_BUDGET)
    fitted.insert(place, _note(part for part in whole if kept[part] != whole[part]))
    return min(layers, fitted, key=tokens)


def _part(layer: Layer, caller: str) -> str:
    return _OWN_NOTE if layer.id == f"member_note.{caller}" else layer.kind.name


def _note(parts: Iterable[str]) -> Layer:
    names = ", ".join(_OPTIONAL[part] for part in parts)
    why = replace(CUT, cause=f"To fit the context window, these were cut: {names}.")
    text = wording.say("cuts", names=names)
    return Layer("cuts", kinds.CUTS, wording.source("cuts"), text, why=why, notices=(why,))


def _within(group: list[Layer], room: int) -> list[Layer]:
    """Share out `room`. The first layers are the most relevant."""
    kept = []
    for layer in group:
        if _tokens(layer.text) <= room:
            kept.append(layer)
        elif text := (_fewer_entries if layer.entries else _clipped_file)(layer, room):
            kept.append(replace(layer.clipped(CUT), text=text, shared=False))
        else:
            kept.append(layer.excluded(CUT))
        room -= tokens(kept[-1:])
    return kept


def _clipped_file(layer: Layer, room: int) -> str | None:
    opening, _, rest = layer.text.partition("\n")
    body, _, closing = rest.rpartition("\n")
    return _longest(lambda limit: f"{opening}\n{markup.clip_middle(body, limit)}\n{closing}", room)


def _fewer_entries(layer: Layer, room: int) -> str | None:
    """Keep a list's newest entries. If not even one fits whole, clip its texts."""
    entries = layer.entries
    before, _, after = layer.text.partition("\n".join(entries))

    def render(kept: list[str]) -> str:
        lost = len(entries) - len(kept)
        marker = markup.left_out(f"{lost} of {len(entries)} {_OPTIONAL[layer.kind.name]}")
        return before + "\n".join([marker, *kept] if lost else kept) + after

    def clipped(limit: int) -> str:
        return re.sub("(?<![^>])[^<]+", lambda text: markup.clip_middle(text[0], limit), best[0])

    # The members are not in time order, and the caller leads them.
    step = 1 if layer.kind is kinds.MEMBERS else -1
    best = list(entries[::step])
    if count := bisect_right(list(accumulate(map(_tokens, best))), room - _tokens(render([]))):
        return render(best[:count][::step])
    return _longest(lambda limit: render([clipped(limit)]), room)


def _longest(render: Callable[[int], str], room: int) -> str | None:
    """Return the text for the highest limit on characters at which it fits, if there is one."""
    limits = range(_SMALLEST_CHARS, 4 * room)
    count = bisect_right(limits, room, key=lambda limit: _tokens(render(limit)))
    return render(limits[count - 1]) if count else None
