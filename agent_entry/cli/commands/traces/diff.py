"""`agent-entry traces diff`: how two runs differ."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Any

from agent_entry.cli.commands.common.report import AsObject, CommandReport, NoticeText, print_report
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.commands.traces.filters import TRACE_HELP
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces.compare import Change, Comparison, Parting, compare, parting
from agent_entry.cli.traces.index import name_of
from agent_entry.cli.traces.read import read_trace
from agent_entry.cli.views.terminal.changes import draw_changes, draw_parting
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice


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
