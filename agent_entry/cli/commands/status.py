"""`agent-entry status`: is the bot well? Runs and cost by space, and what needs attention."""

import math
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, timedelta, tzinfo
from itertools import accumulate
from textwrap import wrap
from typing import Literal

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.commands.common.report import (
    CommandReport,
    NotInJson,
    ReportPart,
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen, number, text
from agent_entry.cli.project import Project, add_project_flag, advice, health
from agent_entry.cli.project.health import Day, Health, Problem
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.text import counted, first_few

EXAMPLE = "agent-entry status --project ~/my-bot"

_WEEK_DAYS = 7
_COLUMNS = ("space", "today", "failed", "cost", "7 days", "failed", "cost", "by day")
_LEVELS = "·▁▂▃▄▅▆▇█"
# The lines of a screen that are left for spaces and problems, and the fewest that spaces get.
_ROOM, _LEAST_SPACES = 18, 3
_FIX = "  fix  "

State = Literal["well", "attention", "failing", "unknown"]


class Totals(ReportPart):
    runs: int
    failed: int
    cost: float
    # The runs that used a model without prices, whose cost is unknown.
    unpriced: int

    @classmethod
    def of(cls, days: list[Day]) -> "Totals":
        sums = {name: sum(getattr(day, name) for day in days) for name in cls.model_fields}
        return cls.model_validate(sums | {"cost": round(sums["cost"], 10)})


class SpaceRow(ReportPart):
    space: str
    today: Totals
    week: Totals
    # The oldest day first.
    runs_by_day: list[int]

    @classmethod
    def of(cls, space: str, days: list[Day], week: list[date]) -> "SpaceRow":
        return cls(
            space=space,
            today=Totals.of([one for one in days if one.day == week[-1]]),
            week=Totals.of(days),
            runs_by_day=[sum(one.runs for one in days if one.day == day) for day in week],
        )


class StatusReport(CommandReport):
    state: State
    summary: str
    today: date
    zone: str
    spaces: list[SpaceRow]
    problems: list[Problem]
    alerts_to: str | None
    clock: NotInJson[tzinfo]
    days: NotInJson[list[Day]]

    def draw(self, screen: Screen) -> None:
        colour = {"well": "green", "failing": "red"}.get(self.state, "yellow")
        screen.say((self.summary, f"bold {colour}"))
        # The problems come first in the sharing of the screen.
        heights = accumulate(self._height(one, screen.width) for one in self.problems)
        most = _ROOM - min(len(self.spaces), _LEAST_SPACES)
        taken = [height for height in heights if height <= most]
        shown = self.problems[: max(1, len(taken))]
        if self.spaces:
            screen.line()
            rows = self._rows(_ROOM - max(taken, default=0))
            screen.table(_COLUMNS, list(map(_cells, rows)))
        if shown:
            screen.line()
        for one in shown:
            mark = text(("✗ ", "bold red") if one.failing else ("! ", "yellow"))
            screen.hanging(mark, text(one.cause, (self._seen(one), "dim")))
            screen.hanging(text((_FIX, "dim")), text(one.fix))
        if more := len(self.problems) - len(shown):
            screen.say((f"and {more:,} more, which --json lists", "dim"), indent=2)

    def _rows(self, most: int) -> list[SpaceRow]:
        """Return a row for each space. If they do not fit, the last row sums up the smallest."""
        if len(self.spaces) <= most:
            return self.spaces
        rest = {row.space for row in self.spaces[most - 1 :]}
        days = [one for one in self.days if one.space in rest]
        others = SpaceRow.of(f"({len(rest):,} more)", days, _week(self.today))
        return [*self.spaces[: most - 1], others]

    def _seen(self, problem: Problem) -> str:
        """Return when a problem was last seen, and whose attempt it was."""
        if not problem.last:
            return ""
        last = problem.last.astimezone(self.clock)
        when = last.strftime("%H:%M" if last.date() == self.today else "%b %d %H:%M")
        return f" [{problem.caller}, {when}]" if problem.caller else f" [{when}]"

    def _height(self, problem: Problem, width: int) -> int:
        parts = (problem.cause + self._seen(problem), width - 2), (problem.fix, width - len(_FIX))
        return sum(len(wrap(words, room, break_on_hyphens=False)) for words, room in parts)


def _cells(row: SpaceRow) -> list[str]:
    most = max(row.runs_by_day)
    chart = "".join(_LEVELS[math.ceil(8 * runs / most)] for runs in row.runs_by_day)
    figures = [
        cell
        for totals in (row.today, row.week)
        for cell in (number(totals.runs), number(totals.failed), _cost(totals))
    ]
    return [row.space or "(unknown)", *figures, chart]


def _cost(totals: Totals) -> str:
    if not totals.cost:
        return "unknown" if totals.unpriced else "-"
    amount = "<$0.01" if totals.cost < 0.005 else f"${totals.cost:,.2f}"
    return f"{amount}+" if totals.unpriced else amount


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project, now = Project.open(arguments.project), datetime.now(UTC)
    known = health.read(project)
    zone = known.zone if known else UTC
    week = _week(now.astimezone(zone).date())
    days = [one for one in known.days.values() if one.day in week] if known else []
    by_space = defaultdict(list)
    for one in days:
        by_space[one.space].append(one)
    spaces = [SpaceRow.of(space, own, week) for space, own in by_space.items()]
    problems = [*known.problems(now), *_in_set_up(project, known, days)] if known else []
    problems += _in_project(project, is_recording=bool(known))
    state, summary = _verdict(problems, has_runs=bool(days))
    report = StatusReport(
        state=state,
        summary=summary,
        today=week[-1],
        zone=str(zone),
        spaces=sorted(spaces, key=lambda row: (-row.week.cost, -row.week.runs, row.space)),
        problems=sorted(problems, key=lambda one: not one.failing),
        alerts_to=known.alerts_to if known else None,
        clock=zone,
        days=days,
    )
    print_report(report, arguments, environ)
    # A monitor must not stay green when nothing is recorded at all.
    return 1 if state == "failing" or not known else 0


def _week(today: date) -> list[date]:
    return [today - timedelta(days=age) for age in reversed(range(_WEEK_DAYS))]


def _verdict(problems: list[Problem], *, has_runs: bool) -> tuple[State, str]:
    if any(one.failing for one in problems):
        return "failing", "Something is failing."
    if not has_runs:
        return "unknown", "There are no records of runs in the last 7 days."
    if problems:
        need = "needs" if len(problems) == 1 else "need"
        things = counted(len(problems), "thing")
        return "attention", f"Nothing keeps failing, but {things} {need} attention."
    return "well", "All is well."


def _in_set_up(project: Project, known: Health, days: list[Day]) -> Iterator[Problem]:
    to = known.alerts_to
    # The database is slow to open, and a space that has had a run has a folder.
    if to is None or not (
        to in ("owner", "off") or project.workspace(to).is_dir() or to in project.space_ids()
    ):
        fix = (
            f"Correct {PREFIX}ALERT_SPACE: it must be the id of a space with a chat."
            if project.config.get("ALERT_SPACE")
            else f"As one of {PREFIX}ADMINS, write to the bot in a direct chat. "
            f"Or set {PREFIX}ALERT_SPACE to a space's id, or to off."
        )
        yield Problem(kind="alerts", cause="Alerts have nowhere to go.", fix=fix)
    if known.budget and any(one.unpriced for one in days):
        cause = "A model has no prices, so its runs do not count towards the daily budget."
        yield Problem(kind="model", cause=cause, fix=f"Declare them in {PREFIX}MODEL_PROVIDERS.")


def _in_project(project: Project, *, is_recording: bool) -> Iterator[Problem]:
    if not is_recording:
        cause = "No host has started with this release's companion, which records the runs."
        fix = "Run `agent-entry install` if you have not, and restart the host."
        yield Problem(kind="companion", cause=cause, fix=fix)
    for one in advice.on_skills(project, None):
        cause = f"{project.shorten(one.notice.source)}: {one.notice.cause}"
        fix = "`agent-entry check` gives the line that allows it."
        yield Problem(kind="skill", cause=cause, fix=fix)
    if files := [project.shorten(str(one.file)) for one in project.awaiting_restart]:
        cause = f"An edit is not live yet: {first_few(files, 3)}."
        yield Problem(kind="restart", cause=cause, fix="Restart the host.")
