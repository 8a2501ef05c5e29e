"""Which layers differ between two runs, and how."""

import difflib
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from agent_entry.context.recorded import blocks_from
from agent_entry.trace.records import BlockRecord, Report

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
    """The first block at which two prompts differ. No cache can serve what follows."""

    id: str
    prompt: str
    # Tokens of the second prompt: those before that block, and the total.
    shared_tokens_estimated: int
    tokens_estimated: int


def compare(a: Report, b: Report) -> Comparison:
    facts_a, facts_b = (report.run.model_dump(exclude={"name"}) for report in (a, b))
    facts = {name: (was, facts_b[name]) for name, was in facts_a.items() if was != facts_b[name]}
    old, new = ({block.id: block for block in _blocks(report)} for report in (a, b))
    pairs = [(old.get(name), new.get(name), block) for name, block in _merged(old, new).items()]
    changes = [_change(*pair) for pair in pairs if _essence(pair[0]) != _essence(pair[1])]
    return Comparison(facts, changes, len(pairs) - len(changes))


def parting(a: Report, b: Report) -> Parting | None:
    old, new = ([block for block in _blocks(report) if block.sent] for report in (a, b))
    shared, total = 0, sum(block.tokens_estimated for block in new)
    for was, now in zip_longest(old, new):
        if not (was and now and (was.prompt, was.sha256) == (now.prompt, now.sha256)):
            # If a block was removed, name it and not the block that moved up into its place.
            block = was if was and was.id not in {one.id for one in new} else now or was
            return Parting(block.id, block.prompt, shared, total)
        shared += now.tokens_estimated
    return None


def _blocks(report: Report) -> list[BlockRecord]:
    """Return a report's blocks in the order sent.

    The first release stored wrappers inside blocks, so its blocks are split up first.
    """
    blocks = report.blocks
    if not any(block.kind for block in blocks):
        # Reuse a stored block where possible, as its hash is of the text before redaction.
        whole = {(block.id, block.text): block for block in blocks}
        apart = blocks_from(block.model_dump() for block in blocks)
        blocks = [whole.get((one.id, one.text)) or BlockRecord(**one.record()) for one in apart]
    return sorted(blocks, key=lambda block: _PROMPTS.index(block.prompt))


def _merged(old: dict[str, BlockRecord], new: dict[str, BlockRecord]) -> dict[str, BlockRecord]:
    """Return the later run's layers in order, with removed layers at the end of their prompt."""
    blocks = [*new.values(), *(block for name, block in old.items() if name not in new)]
    blocks.sort(key=lambda block: _PROMPTS.index(block.prompt))
    return {block.id: block for block in blocks}


def _essence(block: BlockRecord | None) -> tuple[str, str] | None:
    """Return what to compare of a block: its decision and, only if it was sent, its hash."""
    return (block.decision, block.sha256 if block.sent else "") if block else None


def _change(old: BlockRecord | None, new: BlockRecord | None, latest: BlockRecord) -> Change:
    was, now = (block if block and block.sent else BlockRecord() for block in (old, new))
    lines = difflib.unified_diff(_lines(was.text), _lines(now.text), n=0, lineterm="")
    return Change(
        latest.id,
        "added" if old is None else "removed" if new is None else "changed",
        latest.source,
        old.decision if old else None,
        new.decision if new else None,
        latest.reason,
        now.tokens_estimated - was.tokens_estimated,
        [line for line in list(lines)[2:] if not line.startswith("@@")],
    )


def _lines(text: str) -> list[str]:
    return text.split("\n") if text else []
