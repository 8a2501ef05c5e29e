"""Which layers differ between two runs, and how."""

from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from agent_entry.cli.diffs import diff
from agent_entry.cli.traces.recorded import layers_from
from agent_entry.cli.traces.schema import LayerRecord, Report

# The prompts, in the order in which a provider reads them.
_PROMPTS = ("tools", "system", "user")


class Change(NamedTuple):
    id: str
    change: Literal["added", "removed", "changed"]
    source: str
    # The two decisions; None where a run had no such layer.
    before: str | None
    after: str | None
    reason: str
    tokens_estimated_delta: int
    lines: list[str]


class Comparison(NamedTuple):
    run: dict[str, tuple[Any, Any]]
    layers: list[Change]
    same: int


class Parting(NamedTuple):
    """The first layer at which two prompts differ. No cache can serve what follows."""

    id: str
    prompt: str
    # Tokens of the second prompt: those before that layer, and the total.
    shared_tokens_estimated: int
    tokens_estimated: int


def compare(a: Report, b: Report) -> Comparison:
    facts_a, facts_b = (report.run.model_dump(exclude={"name"}) for report in (a, b))
    facts = {name: (was, facts_b[name]) for name, was in facts_a.items() if was != facts_b[name]}
    old, new = ({layer.id: layer for layer in _layers(report)} for report in (a, b))
    pairs = [(old.get(name), new.get(name), layer) for name, layer in _merged(old, new).items()]
    changes = [_change(*pair) for pair in pairs if _essence(pair[0]) != _essence(pair[1])]
    return Comparison(facts, changes, len(pairs) - len(changes))


def parting(a: Report, b: Report) -> Parting | None:
    old, new = ([layer for layer in _layers(report) if layer.sent] for report in (a, b))
    shared, total = 0, sum(layer.tokens_estimated for layer in new)
    for was, now in zip_longest(old, new):
        if not (was and now and (was.prompt, was.sha256) == (now.prompt, now.sha256)):
            # If a layer was removed, name it and not the layer that moved up into its place.
            layer = was if was and was.id not in {one.id for one in new} else now or was
            return Parting(layer.id, layer.prompt, shared, total)
        shared += now.tokens_estimated
    return None


def _layers(report: Report) -> list[LayerRecord]:
    """Return a report's layers in the order sent.

    The first release stored wrappers inside layers, so its layers are split up first.
    """
    layers = report.layers
    if not any(layer.kind for layer in layers):
        # Reuse a stored layer where possible, as its hash is of the text before redaction.
        whole = {(layer.id, layer.text): layer for layer in layers}
        apart = layers_from(layer.model_dump() for layer in layers)
        layers = [whole.get((one.id, one.text)) or LayerRecord(**one.record()) for one in apart]
    return sorted(layers, key=lambda layer: _PROMPTS.index(layer.prompt))


def _merged(old: dict[str, LayerRecord], new: dict[str, LayerRecord]) -> dict[str, LayerRecord]:
    """Return the later run's layers in order, with removed layers at the end of their prompt."""
    layers = [*new.values(), *(layer for name, layer in old.items() if name not in new)]
    layers.sort(key=lambda layer: _PROMPTS.index(layer.prompt))
    return {layer.id: layer for layer in layers}


def _essence(layer: LayerRecord | None) -> tuple[str, str] | None:
    """Return what to compare of a layer: its decision and, only if it was sent, its hash."""
    return (layer.decision, layer.sha256 if layer.sent else "") if layer else None


def _change(old: LayerRecord | None, new: LayerRecord | None, latest: LayerRecord) -> Change:
    was, now = (layer if layer and layer.sent else LayerRecord() for layer in (old, new))
    lines = diff(was.text, now.text, context=0)
    return Change(
        latest.id,
        "added" if old is None else "removed" if new is None else "changed",
        latest.source,
        old.decision if old else None,
        new.decision if new else None,
        latest.reason,
        now.tokens_estimated - was.tokens_estimated,
        [line for line in lines if not line.startswith("@@")],
    )
