"""`agent-entry traces show`: what happened in one run, what it opened, and what it cost."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import NamedTuple, Self

from pydantic import Field, SerializeAsAny

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.console import warn
from agent_entry.cli.commands.common.layer_table import draw_layers
from agent_entry.cli.commands.common.page import render, write_page
from agent_entry.cli.commands.common.report import (
    AsObject,
    NoticeText,
    NotInJson,
    ReportWithNotices,
    check_format_flags,
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen, dollars, number, share
from agent_entry.cli.commands.traces import timeline
from agent_entry.cli.commands.traces.filters import TRACE_HELP
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces import analysis
from agent_entry.cli.traces.index import name_of
from agent_entry.cli.traces.read import Trace, read_trace
from agent_entry.cli.traces.schema import (
    AttemptEvent,
    Event,
    Header,
    LayerRecord,
    Replay,
    RequestLine,
    ResponseLine,
    ResultLine,
)
from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.record.trace import timestamp
from agent_entry.runtime.text import counted, print_prompts

_MESSAGE_CHARS = 300
_TURN_COLUMNS = ("turn", "~tokens in", "tokens in", "cached", "tokens out", "cost")
_TURN_NOTE = (
    "~ marks our estimate of an attempt's first prompt. The provider measured the rest. "
    "Cached is the share of the input that came from its cache."
)
_RESULT_NOTE = "Each result is sent again with every later turn of its agent."
_SUBJECT_CHARS = 100

Cells = tuple[str, ...]


class Table(NamedTuple):
    title: str
    columns: Cells
    rows: list[Cells]
    note: str


class TracedRun(Header):
    # Only its start, as in the `run` line.
    message: str = ""


class TraceReport(ReportWithNotices):
    """The fields of `inspect`'s report, and then what happened."""

    name: str
    started: str | None
    layers: list[LayerRecord] = Field(serialization_alias="blocks")
    run: TracedRun
    system: str
    user: str
    # The first request's layers, if they differ.
    first_layers: list[LayerRecord] | None = Field(serialization_alias="first_blocks")
    unlisted: dict[str, int]
    replay: Replay | None
    attempts: int
    events: list[SerializeAsAny[Event]]
    result: ResultLine | None
    files_opened: list[AsObject[analysis.Opened]]
    skills_opened: list[str]
    tokens: list[analysis.Spent]
    turns: list[analysis.Turn]
    heaviest_results: list[AsObject[analysis.HeavyResult]]
    warnings: list[NoticeText]
    warning_codes: list[str]
    skills_offered: NotInJson[int]
    trace: NotInJson[Trace]
    # Whether the terminal shows the table of layers.
    with_layers: NotInJson[bool]

    @classmethod
    def of(cls, name: str, trace: Trace, *, with_layers: bool = False) -> Self:
        prompt, skills = trace.report(), analysis.skills_opened(trace)
        return cls(
            name=name,
            started=timestamp(trace.started) if trace.started else None,
            notices=prompt.notices,
            layers=prompt.layers,
            run=TracedRun(**dict(trace.run), message=trace.beginning),
            system=prompt.system,
            user=prompt.user,
            first_layers=None if trace.context.layers == prompt.layers else trace.context.layers,
            unlisted=trace.unlisted,
            replay=trace.replay,
            attempts=analysis.attempts(trace),
            events=trace.events,
            result=trace.result,
            files_opened=analysis.files_opened(trace),
            skills_opened=[skill for skill, was_opened in skills.items() if was_opened],
            tokens=analysis.tokens_spent(trace),
            turns=analysis.turns(trace),
            heaviest_results=analysis.heaviest_results(trace),
            warnings=trace.warnings,
            warning_codes=[warning.code for warning in trace.warnings],
            skills_offered=len(skills),
            trace=trace,
            with_layers=with_layers,
        )

    def draw(self, screen: Screen) -> None:
        screen.say((outline.title(self.run), "bold"), (f"  {self.name}", "dim"))
        screen.say((self.outcome(), "dim"))
        screen.line()
        facts = outline.facts(self.run)
        if message := self.trace.message:
            ellipsis = "…" if len(message) > _MESSAGE_CHARS else ""
            facts["message"] = " ".join(message[:_MESSAGE_CHARS].split()) + ellipsis
        screen.pairs(facts)
        if self.with_layers and self.layers:
            draw_layers(screen, self.layers)
            for notice in self.unlisted_notices():
                screen.say((str(notice), "dim"))
        screen.heading("Timeline")
        timeline.draw_steps(screen, timeline.steps(self.trace), brief=False)
        screen.heading("Opened")
        screen.pairs(self.opened())
        for table in self.tables():
            screen.heading(table.title)
            screen.table(table.columns, table.rows)
            screen.say((table.note, "dim"), indent=2)
        screen.notices(self.notices)
        screen.notices(self.warnings, "About this file")

    def page(self) -> str:
        steps = timeline.nested_steps(self.trace)
        ends = ((step.seconds or 0) + (step.duration_ms or 0) / 1000 for step in steps)
        seconds = max(ends, default=0)
        return render("trace.html", report=self, steps=steps, seconds=seconds, timeline=timeline)

    def outcome(self) -> str:
        trace, result = self.trace, self.result
        verdict = "unfinished" if result is None else "answered" if result.ok else "failed"
        seconds = trace.seconds_at(result or Event())
        subagents = len(analysis.subagents(trace))
        parts = (
            f"{trace.started:%Y-%m-%d %H:%M:%S} UTC" if trace.started else "",
            verdict if seconds is None else f"{verdict} in {seconds:,.1f} s",
            counted(self.attempts, "attempt"),
            counted(subagents, "subagent") if subagents else "",
            counted(len(analysis.tool_calls(trace)), "tool call"),
        )
        return " · ".join(filter(None, parts))

    def opened(self) -> dict[str, list[str]]:
        """List the files and skills that the run opened, and the files that it changed."""
        files = [
            f"{file.path} ({file.tool}{', failed' if file.failed else ''})"
            for file in self.files_opened
        ]
        skills = f"{', '.join(self.skills_opened) or 'none'} (of {self.skills_offered:,} on offer)"
        found = {"files": files or ["none"], "skills": [skills]}
        if self.result and self.result.changed is not None:
            changed = list(self.result.changed)
            if not self.result.changed_complete:
                changed.append("(the workspace is too large to be sure of the rest)")
            found["changed"] = changed or ["none"]
        return found

    def unlisted_notices(self) -> list[Notice]:
        return [
            Notice(f"{counted(count, f'more {kind} layer')} left out, counted here and not listed.")
            for kind, count in self.unlisted.items()
        ]

    def tables(self) -> list[Table]:
        results = list(map(_result_cells, self.heaviest_results))
        found = (
            Table("Tokens and cost", _TURN_COLUMNS, self._turn_rows(), _TURN_NOTE),
            Table("Heaviest tool results", ("call", "~tokens"), results, _RESULT_NOTE),
        )
        return [table for table in found if table.rows]

    def _turn_rows(self) -> list[Cells]:
        """Give a row to each measured turn, and to each attempt that has none."""
        attempts, turns, rows = iter(self.tokens), iter(self.turns), list[Cells]()
        # By attempt: the row that has its estimate, and waits for its first turn.
        waiting: dict[tuple[str | None, int], int] = {}
        for event in self.trace.all(AttemptEvent):
            key, name = (event.subagent, event.attempt), event.subagent or event.model
            if isinstance(event, RequestLine):
                waiting[key] = len(rows)
                estimate = f"~{next(attempts).prompt_estimated:,}"
                rows.append((f"-\N{NO-BREAK SPACE}{name}", estimate, "-", "-", "-", "-"))
            elif isinstance(event, ResponseLine) and event.usage.tokens:
                turn = next(turns)
                name = f"{turn.turn}\N{NO-BREAK SPACE}{name}"
                if (index := waiting.pop(key, None)) is None:
                    rows.append((name, "", *_sums([turn])))
                else:
                    rows[index] = (name, rows[index][1], *_sums([turn]))
        if len(self.turns) > 1:
            rows.append(("total", "", *_sums(self.turns)))
        return rows


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("trace", nargs="?", metavar="TRACE", help=f"{TRACE_HELP} (default: newest)")
    parser.add_argument(
        "--layers", action="store_true", help="also show the table of prompt layers"
    )
    parser.add_argument(
        "--request", type=int, metavar="N", help="with --prompt, print request N (default: 1)"
    )


def run(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    check_format_flags(arguments)
    if arguments.request is not None and not arguments.prompt:
        raise UsageError("--request chooses what --prompt prints. Add --prompt.")
    path = traces.find(arguments.trace)
    report = TraceReport.of(name_of(path), read_trace(path), with_layers=arguments.layers)
    if arguments.html:
        write_page(arguments.html, report.page())
    if arguments.prompt:
        warn(*map(str, report.warnings))
        request = _request(report.trace, 1 if arguments.request is None else arguments.request)
        print_prompts(request.system, request.user, arguments.only)
    elif arguments.json or not arguments.html:
        print_report(report, arguments, environ)


def _request(trace: Trace, wanted: int) -> RequestLine:
    requests = trace.all(RequestLine)
    if not requests:
        raise EntryError("This trace holds no request to a model. Leave out --prompt to see why.")
    if not 1 <= wanted <= len(requests):
        raise UsageError(f"This trace has no request {wanted}. Choose 1 to {len(requests)}.")
    return requests[wanted - 1]


def _sums(turns: list[analysis.Turn]) -> Cells:
    given = sum(turn.input_measured for turn in turns)
    return (
        number(given),
        share(sum(turn.cache_read_measured for turn in turns), given),
        number(sum(turn.output_measured for turn in turns)),
        dollars(sum(turn.cost for turn in turns), partial=not all(turn.cost for turn in turns)),
    )


def _result_cells(result: analysis.HeavyResult) -> Cells:
    subject = timeline.subject(result.name, result.arguments)[:_SUBJECT_CHARS]
    return " ".join([f"{result.name}:", *subject.split()]), f"~{result.tokens_estimated:,}"
