"""How two runs differ."""

from typing import Any

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.screen import Screen, text
from agent_entry.cli.traces.compare import Change, Comparison, Parting
from agent_entry.cli.traces.schema import Model
from agent_entry.runtime.text import counted

_MOST_CHANGES = 60
_MOST_LINES = 8
_LINE_CHARS = 400


def draw_changes(screen: Screen, names: tuple[str, str], comparison: Comparison) -> None:
    screen.hanging(text(("- ", "red")), text((names[0], "bold")))
    screen.hanging(text(("+ ", "green")), text((names[1], "bold")))
    if comparison.run:
        screen.heading("Run")
        screen.pairs({name: _fact(name, *values) for name, values in comparison.run.items()})
    # When there are too many, those that changed what was sent matter most.
    ranked = sorted(comparison.layers, key=lambda change: not change.lines)
    shown = {change.id for change in ranked[:_MOST_CHANGES]}
    for change in comparison.layers:
        if change.id in shown:
            draw_change(screen, change)
    differ = len(comparison.layers)
    screen.line()
    rest = f" --json lists the {differ - len(shown):,} not shown." if differ > len(shown) else ""
    screen.say(
        f"{counted(differ, 'layer')} different, {comparison.same:,} the same.", (rest, "dim")
    )


def draw_parting(screen: Screen, parting: Parting | None) -> None:
    if parting is None:
        screen.say("The prompts are the same.")
        return
    shared, total = parting.shared_tokens_estimated, parting.tokens_estimated
    screen.say(
        "The prompts part at ",
        (parting.id, "bold"),
        f", after about {shared:,} of {total:,} tokens ({shared / (total or 1):.0%}). ",
        ("A cache can serve nothing after that.", "dim"),
    )


def _fact(name: str, before: Any, after: Any) -> str:
    if name == "permissions":
        lost = [f"-{one}" for one in before if one not in after]
        return " ".join(lost + [f"+{one}" for one in after if one not in before]) or "reordered"
    if name == "model_chain":
        before, after = (
            ", ".join(outline.model_name(Model(**model)) for model in chain)
            for chain in (before, after)
        )
    return f"{before or 'none'} → {after or 'none'}"


def draw_change(screen: Screen, change: Change) -> None:
    redecided = change.change == "changed" and change.before != change.after
    how = f"{change.before} → {change.after}" if redecided else change.change
    screen.heading(change.id, f"{how}, {change.tokens_estimated_delta:+,} tokens (estimated)")
    screen.say((change.source, "dim"), indent=2)
    if redecided or change.after in ("clipped", "excluded"):
        screen.say(change.reason, indent=2)
    # Each sign has its own allowance, or a long removal would hide what took its place.
    room = {"-": _MOST_LINES, "+": _MOST_LINES}
    for line in change.lines:
        sign, style = line[0], "red" if line[0] == "-" else "green"
        room[sign] -= 1
        if room[sign] >= 0:
            words = line[1:_LINE_CHARS] + ("…" if line[_LINE_CHARS:] else "")
            screen.hanging(text((f"  {sign} ", style)), text((words, style)))
    if hidden := -sum(min(0, left) for left in room.values()):
        screen.say((f"and {counted(hidden, 'more line')}, which --json gives", "dim"), indent=4)
