"""`agent-entry traces diff`: how two runs differ."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.report import AsObject, CommandReport, NoticeText, print_report
from agent_entry.cli.commands.common.screen import Screen, text
from agent_entry.cli.commands.traces.filters import TRACE_HELP
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces.compare import Change, Comparison, Parting, compare, parting
from agent_entry.cli.traces.index import name_of
from agent_entry.cli.traces.read import read_trace
from agent_entry.cli.traces.schema import ModelRecord
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import counted

_MOST_CHANGES = 60
_MOST_LINES = 8
_LINE_CHARS = 400


class DiffReport(CommandReport):
    a: str
    b: str
    # Each fact that differs, with its two values.
    run: dict[str, tuple[Any, Any]]
    layers: list[AsObject[Change]]
    same: int
    parts_at: AsObject[Parting] | None
    warnings: list[NoticeText]

    def draw(self, screen: Screen) -> None:
        draw_changes(screen, (self.a, self.b), Comparison(self.run, self.layers, self.same))
        draw_parting(screen, self.parts_at)
        screen.notices(self.warnings, "About these files")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=TRACE_HELP)
    parser.add_argument("b", metavar="B", help="the trace to compare it with")


def run(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    paths = traces.find(arguments.a), traces.find(arguments.b)
    prompts, warnings = [], list[Notice]()
    for path in paths:
        name, trace = name_of(path), read_trace(path)
        if not trace.context.layers:
            raise EntryError(f"{name} holds no layers to compare. `traces show` tells why.")
        prompts.append(trace.report())
        warnings += [warning.about(name) for warning in trace.warnings]
    comparison = compare(*prompts)
    report = DiffReport(
        a=name_of(paths[0]),
        b=name_of(paths[1]),
        run=comparison.run,
        layers=comparison.layers,
        same=comparison.same,
        parts_at=parting(*prompts),
        warnings=warnings,
    )
    print_report(report, arguments, environ)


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
            ", ".join(outline.model_name(ModelRecord(**model)) for model in chain)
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
