"""What `test` shows."""

from agent_entry.cli.commands.common.screen import Screen, cell, excerpt, lines, text
from agent_entry.cli.trials.suite import CaseResult
from agent_entry.cli.views.outcomes import MARKS, complaints, remarks, tally, totals
from agent_entry.cli.views.terminal.samples import sample_text

_STYLES = {"passed": "green", "failed": "bold red", "error": "bold yellow", "unfinished": "yellow"}
_TITLE_CHARS = 200
_MOST_REPLIES = 2
_INDENT = " " * 6


def draw_outcomes(screen: Screen, file: str, outcomes: list[CaseResult]) -> None:
    for outcome in outcomes:
        mark, style = MARKS[outcome.status], _STYLES[outcome.status]
        title = text(excerpt(outcome.case.title, _TITLE_CHARS), (f"  {tally(outcome)}", "dim"))
        screen.hanging(cell(mark, len(_INDENT), style), title)
        for said in remarks(outcome):
            screen.hanging(text(_INDENT), text((excerpt(said, _TITLE_CHARS), "dim")))
        if outcome.status in ("failed", "error"):
            _draw_details(screen, file, outcome)
    if outcomes[-1].status not in ("failed", "error"):
        screen.line()
    all_passed = all(outcome.status == "passed" for outcome in outcomes)
    screen.say((totals(outcomes), "bold green" if all_passed else "bold red"))


def _draw_details(screen: Screen, file: str, outcome: CaseResult) -> None:
    screen.say((f"{file}:{outcome.case.line}", "dim"), indent=len(_INDENT))
    for error in outcome.errors:
        screen.hanging(text(_INDENT), lines(error.split("\n"), "yellow"))
    broken = {one.sample.reply: one for one in outcome.checked if one.broken}
    gutter = text(_INDENT, ("│ ", "dim"))
    for one in list(broken.values())[:_MOST_REPLIES]:
        screen.hanging(text(_INDENT), lines(complaints(one), "red"))
        if outcome.case.needs_model:
            screen.hanging(gutter, sample_text(one.sample), gutter)
    screen.line()
