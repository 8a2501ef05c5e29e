"""A prompt's layers, as a trace keeps them."""

from collections import Counter
from collections.abc import Iterable

from agent_entry.context.block import Layer
from agent_entry.trace.records import LayerRecord

MOST_EXCLUDED = 200


def recorded(layers: Iterable[Layer]) -> tuple[list[LayerRecord], dict[str, int]]:
    """Return the layer records to trace, and a count by kind of the excluded layers left out."""
    listed = []
    excluded: Counter[str] = Counter()
    for layer in layers:
        if layer.sent:
            listed.append(LayerRecord(**layer.record()))
            continue
        kind = layer.kind.name
        excluded[kind] += 1
        if excluded[kind] <= MOST_EXCLUDED:
            # Text that was not sent is kept out of the trace.
            listed.append(LayerRecord(**layer.record() | {"text": ""}))
    return listed, {kind: n - MOST_EXCLUDED for kind, n in excluded.items() if n > MOST_EXCLUDED}
