"""A prompt's blocks, as a trace keeps them."""

from collections import Counter
from collections.abc import Iterable

from agent_entry.context.block import Block
from agent_entry.trace.records import BlockRecord

MOST_EXCLUDED = 200


def recorded(blocks: Iterable[Block]) -> tuple[list[BlockRecord], dict[str, int]]:
    """The blocks to list and, by kind, how many more were excluded."""
    listed = []
    excluded: Counter[str] = Counter()
    for block in blocks:
        if block.sent:
            listed.append(BlockRecord(**block.record()))
            continue
        kind = block.kind.name
        excluded[kind] += 1
        if excluded[kind] <= MOST_EXCLUDED:
            # What was not sent has no place in a trace.
            listed.append(BlockRecord(**block.record() | {"text": ""}))
    return listed, {kind: n - MOST_EXCLUDED for kind, n in excluded.items() if n > MOST_EXCLUDED}
