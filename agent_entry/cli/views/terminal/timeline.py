"""One trace: what happened when, what was opened, and what it cost."""

from rich.text import Text

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.layer_table import draw_layers
from agent_entry.cli.commands.common.screen import WIDTH, Screen, cell, excerpt, text
from agent_entry.cli.commands.traces import timeline
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.views import bill

_TONES = {"request": "blue", "model": "", "tool": "magenta", "good": "green", "bad": "red"}
_BRIEF_CHARS = 48
_SUMMARY_CHARS = 100
_RESULT_CHARS = 600


def draw_trace(screen: Screen, name: str, trace: Trace, *, layers: bool) -> None:
    report = trace.report()
    screen.say((outline.title(trace.run), "bold"), (f"  {name}", "dim"))
    screen.say((timeline.outcome(trace), "dim"))
    screen.line()
    screen.pairs(timeline.facts(trace))
    if layers and report.layers:
        draw_layers(screen, report.layers)
        for remark in timeline.unlisted(trace):
            screen.say((str(remark), "dim"))
    screen.heading("Timeline")
    draw_steps(screen, timeline.steps(trace))
    screen.heading("Opened")
    screen.pairs({name: value.split("\n") for name, value in timeline.opened(trace).items()})
    for table in bill.tables(trace):
        screen.heading(table.title)
        screen.table(table.columns, table.rows)
        screen.say((table.note, "dim"), indent=2)
    screen.notices(report.notices)
    screen.notices(trace.warnings, "About this file")


def draw_steps(screen: Screen, steps: list[timeline.Step], *, brief: bool = False) -> None:
    for step in steps:
        at = "" if step.seconds is None else f"{step.seconds:.2f} s"
        bar = "│ " if step.subagent else ""
        lead = Text.assemble(
            cell(f"{at:>9}", 11, "dim"), (bar, "dim"), cell(step.kind, 11, _TONES[step.tone]), " "
        )
        limit = _RESULT_CHARS if step.kind in ("reply", "error") else _SUMMARY_CHARS
        limit = _BRIEF_CHARS if brief else limit
        body = text(
            (f"{excerpt(step.subagent, 30)}  " if step.subagent else "", "cyan"),
            excerpt(step.summary, limit + max(0, screen.width - WIDTH)),
            # As "12ms", which no line break can split.
            ("  " + timeline.duration(step.duration_ms).replace(" ", ""), "dim"),
        )
        screen.hanging(lead, body, text((f"{'':11}{bar}{'':12}", "dim")))
