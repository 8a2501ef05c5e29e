"""Arrange a run's layers and facts, as both the terminal and the page show them."""

from collections import Counter
from typing import NamedTuple

from agent_entry.cli.traces.recorded import kind_of
from agent_entry.cli.traces.schema import Header, LayerRecord, ModelRecord
from agent_entry.runtime.payload import ALL_PERMISSIONS
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.text import counted

TITLES = {"tools": "Tool schemas", "system": "System prompt", "user": "User prompt"}
UNKNOWN_LAYER = "host.extensions"
NO_REPLY = "(none: nothing was sent)"

# Past this many similar layers, all but a few examples are folded into one row.
MOST_ALIKE = 50
_MOST_EXCLUDED = 10
_EXAMPLES = 3
# Layers of these kinds are few and all differ, so `rows` never folds them.
_OUR_OWN = (kinds.TOOL.name, kinds.PLATFORM.name, kinds.WRAPPER.name)


class Section(NamedTuple):
    title: str
    layers: list[LayerRecord]


def sections(layers: list[LayerRecord]) -> list[Section]:
    found = (Section(title, [b for b in layers if b.prompt == p]) for p, title in TITLES.items())
    return [section for section in found if section.layers]


def tokens_sent(layers: list[LayerRecord]) -> int:
    return sum(layer.tokens_estimated for layer in layers if layer.sent)


def state(layer: LayerRecord) -> str:
    """Return the decision, or `unknown` for the extensions' text, which a preview cannot know."""
    return "unknown" if layer.id == UNKNOWN_LAYER and not layer.sent else layer.decision


def tally(layers: list[LayerRecord]) -> str:
    sent = sum(layer.sent for layer in layers)
    excluded = sum(state(layer) == "excluded" for layer in layers)
    return f"{counted(sent, 'layer')}; {excluded:,} left out"


def rows(layers: list[LayerRecord], most: int | None = MOST_ALIKE) -> list[list[LayerRecord]]:
    """Give each layer a row. If over `most` share a kind and a fix, fold most of them into one."""
    if most is None:
        return [[layer] for layer in layers]
    sizes = Counter(map(_likeness, layers))
    seen: Counter[tuple[object, ...]] = Counter()
    folds: dict[tuple[object, ...], list[LayerRecord]] = {}
    found = []
    for layer in layers:
        key = _likeness(layer)
        seen[key] += 1
        crowded = sizes[key] > (most if layer.sent else min(most, _MOST_EXCLUDED))
        if seen[key] <= _EXAMPLES or not crowded or _kind(layer) in _OUR_OWN:
            found.append([layer])
        elif key in folds:
            folds[key].append(layer)
        else:
            found.append(folds.setdefault(key, [layer]))
    return found


def largest_row(layers: list[LayerRecord]) -> int:
    """Return the most tokens that any row has, as the scale for all the bars."""
    every = (row for section in sections(layers) for row in rows(section.layers))
    return max(map(tokens_sent, every), default=0)


def families(layers: list[LayerRecord]) -> list[list[LayerRecord]]:
    """Give each sent layer a row, but only one to all tools, platform sections or wrappers."""
    found: dict[str, list[LayerRecord]] = {}
    for layer in layers:
        if layer.sent:
            family = _kind(layer) if _kind(layer) in _OUR_OWN else layer.id
            found.setdefault(family, []).append(layer)
    return list(found.values())


def label(row: list[LayerRecord]) -> str:
    return row[0].id if len(row) == 1 else f"{_kind(row[0])}.* ({len(row):,})"


def _kind(layer: LayerRecord) -> str:
    return layer.kind or kind_of(layer.id)


def _likeness(layer: LayerRecord) -> tuple[object, ...]:
    # A cause may quote the file's own keywords or name, and its fix does not.
    return _kind(layer), layer.owner, layer.decision, layer.fix, layer.approval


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


def model_name(model: ModelRecord) -> str:
    return f"{model.provider}/{model.model}{'' if model.tools else ' (no tools)'}"
