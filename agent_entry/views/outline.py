"""A report's layers and facts, arranged as both the terminal and the page show them."""

from collections import Counter
from typing import NamedTuple

from agent_entry.context import kinds
from agent_entry.context.recorded import kind_of
from agent_entry.host.caller import ALL_PERMISSIONS
from agent_entry.text import counted
from agent_entry.trace.records import BlockRecord, Header, Model, Report

TITLES = {"tools": "Tool schemas", "system": "System prompt", "user": "User prompt"}
UNKNOWN_LAYER = "host.extensions"
REFUSAL = "would_be_refused"

# Past this many similar layers, all but a few examples are folded into one row.
MOST_ALIKE = 50
_MOST_EXCLUDED = 10
_EXAMPLES = 3
# Layers of these kinds are few and all differ, so `rows` never folds them.
_OUR_OWN = (kinds.TOOL.name, kinds.PLATFORM.name, kinds.WRAPPER.name)


class Section(NamedTuple):
    title: str
    blocks: list[BlockRecord]


def sections(blocks: list[BlockRecord]) -> list[Section]:
    found = (Section(title, [b for b in blocks if b.prompt == p]) for p, title in TITLES.items())
    return [section for section in found if section.blocks]


def refusals(report: Report) -> list[str]:
    return [str(notice) for notice in report.notices if notice.code == REFUSAL]


def tokens_sent(blocks: list[BlockRecord]) -> int:
    return sum(block.tokens_estimated for block in blocks if block.sent)


def state(block: BlockRecord) -> str:
    """Return the decision, or `unknown` for the extensions' text, which a preview cannot know."""
    return "unknown" if block.id == UNKNOWN_LAYER and not block.sent else block.decision


def tally(blocks: list[BlockRecord]) -> str:
    sent = sum(block.sent for block in blocks)
    excluded = sum(state(block) == "excluded" for block in blocks)
    return f"{counted(sent, 'layer')}; {excluded:,} left out"


def rows(blocks: list[BlockRecord], most: int | None = MOST_ALIKE) -> list[list[BlockRecord]]:
    """Give each block a row. If over `most` share a kind and a fix, fold most of them into one."""
    if most is None:
        return [[block] for block in blocks]
    sizes = Counter(map(_likeness, blocks))
    seen: Counter[tuple[object, ...]] = Counter()
    folds: dict[tuple[object, ...], list[BlockRecord]] = {}
    found = []
    for block in blocks:
        key = _likeness(block)
        seen[key] += 1
        crowded = sizes[key] > (most if block.sent else min(most, _MOST_EXCLUDED))
        if seen[key] <= _EXAMPLES or not crowded or _kind(block) in _OUR_OWN:
            found.append([block])
        elif key in folds:
            folds[key].append(block)
        else:
            found.append(folds.setdefault(key, [block]))
    return found


def families(blocks: list[BlockRecord]) -> list[list[BlockRecord]]:
    """Give each sent block a row, but only one to all tools, platform sections or wrappers."""
    found: dict[str, list[BlockRecord]] = {}
    for block in blocks:
        if block.sent:
            found.setdefault(_kind(block) if _kind(block) in _OUR_OWN else block.id, []).append(
                block
            )
    return list(found.values())


def label(row: list[BlockRecord]) -> str:
    return row[0].id if len(row) == 1 else f"{_kind(row[0])}.* ({len(row):,})"


def _kind(block: BlockRecord) -> str:
    return block.kind or kind_of(block.id)


def _likeness(block: BlockRecord) -> tuple[object, ...]:
    # A cause may quote the file's own keywords or name, and its fix does not.
    return _kind(block), block.owner, block.decision, block.fix, block.approval


def title(run: Header) -> str:
    bot = run.bot[:1].upper() + run.bot[1:]
    return f"{bot or 'The bot'} in {run.space}" if run.space else bot or "A run"


def facts(run: Header) -> dict[str, str]:
    caller = f"{run.caller_name} ({run.caller})" if run.caller_name else run.caller
    granted = _permissions(run.permissions)
    runtime = (
        run.pi_version and f"pi {run.pi_version}",
        run.mode and f"{run.mode} mode",
        run.sandbox and f"sandbox {run.sandbox}",
        run.build and f"build {run.build}",
    )
    found = {
        "project": run.project,
        "workspace": run.workspace,
        "caller": ", role ".join(filter(None, (caller, run.role))),
        "permissions": run.permissions_source and f"{granted} (from {run.permissions_source})",
        "models": ", then ".join(map(model_name, run.model_chain)),
        "secrets": run.secrets,
        "network": "" if run.network == "open" else run.network,
        "runtime": " · ".join(filter(None, runtime)),
    }
    return {name: value for name, value in found.items() if value}


def _permissions(held: list[str]) -> str:
    if set(held) >= set(ALL_PERMISSIONS):
        others = [name for name in held if name not in ALL_PERMISSIONS]
        held = [f"all {len(ALL_PERMISSIONS)} built-in ones", *others]
    return ", ".join(held) or "none"


def model_name(leg: Model) -> str:
    return f"{leg.provider}/{leg.model}{'' if leg.tools else ' (no tools)'}"
