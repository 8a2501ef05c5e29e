"""A prompt's blocks, as a trace keeps them."""

from collections import Counter
from collections.abc import Iterable

from agent_entry.context.block import Block
from agent_entry.trace.records import BlockRecord

MOST_EXCLUDED = 200


def recorded(blocks: Iterable[Block]) -> tuple[list[BlockRecord], dict[str, int]]:
    """Return the block records to trace, and a count by kind of the excluded blocks left out."""
    listed = []
    excluded: Counter[str] = Counter()
    for block in blocks:
        if block.sent:
            listed.append(BlockRecord(**block.record()))
            continue
        kind = block.kind.name
        excluded[kind] += 1
        if excluded[kind] <= MOST_EXCLUDED:
            # Text that was not sent is kept out of the trace.
            listed.append(BlockRecord(**block.record() | {"text": ""}))
    return listed, {kind: n - MOST_EXCLUDED for kind, n in excluded.items() if n > MOST_EXCLUDED}
