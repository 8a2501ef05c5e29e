"""`agent-entry traces list`: a row for each run.

The rows are plain strings, as rich needs seconds for a table of 10,000.
"""

import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Self

from pydantic import model_serializer
from rich.cells import cell_len, set_cell_size

from agent_entry.cli.commands.common.report import CommandReport, NotInJson, dumped_by, print_report
from agent_entry.cli.commands.common.screen import Screen, cut_apart, dollars, text
from agent_entry.cli.commands.traces.filters import selected, why_none
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces.index import Status, TraceFile
from agent_entry.cli.traces.records import RecordedRun
from agent_entry.runtime.record.trace import VERSION, timestamp
from agent_entry.runtime.text import counted, escape_line

_TITLES = ("started, UTC ", "run", "space", "caller", "result", "time", "cost", "message")
_RUN, _SPACE, _CALLER = 1, 2, 3
_GAP = " "
_LEAST_NAME, _MOST_NAME, _LEAST_MESSAGE = 3, 36, 24


@dataclass
class ListedRun:
    name: str
    started: Annotated[datetime, dumped_by(timestamp)]
    status: Status
    space: str
    caller: str
    seconds: float | None
    tokens_measured: int | None
    later_version: int | None
    message: str
    cost: float | None
    notices: list[str]
    notice_codes: list[str]
    traced: bool
    # The class of failure, for a run that has only a record.
    failure: str | None
    unpriced: NotInJson[bool]

    @classmethod
    def of(cls, file: TraceFile) -> Self:
        run, summary = file.run, file.summary
        usage = summary.usage
        tokens = usage.tokens
        measured = tokens or summary.status == "ok"
        return cls(
            name=file.name,
            started=file.started,
            status=summary.status,
            space=run.space,
            caller=run.caller,
            seconds=file.seconds,
            tokens_measured=tokens if measured else None,
            later_version=file.later_version,
            message=summary.message,
            cost=usage.cost if measured else None,
            notices=list(file.notices.values()),
            notice_codes=["" if key == notice else key for key, notice in file.notices.items()],
            traced=file.is_traced,
            failure=file.line.failure if isinstance(file, RecordedRun) else None,
            unpriced=summary.unpriced,
        )


class ListReport(CommandReport):
    rows: list[ListedRun]
    # The number of matching runs, before --limit.
    total: int
    why_none: str

    @model_serializer
    def _as_list(self) -> list[ListedRun]:
        return self.rows

    def draw(self, screen: Screen) -> None:
        if not self.rows:
            screen.say(self.why_none)
            return
        rows = list(map(_cells, self.rows))
        widths = _widths(screen.width, [_TITLES, *rows])
        spaces, callers = (
            cut_apart((row[n] for row in rows), widths[n]) for n in (_SPACE, _CALLER)
        )
        rows = [
            (at, name, spaces[space], callers[caller], *rest)
            for at, name, space, caller, *rest in rows
        ]
        screen.line(text((_line(screen.width, widths, _TITLES).split("\n")[0], "dim")))
        sys.stdout.write("".join(f"{_line(screen.width, widths, row)}\n" for row in rows))
        screen.line()
        traced = sum(row.traced for row in self.rows)
        count = counted(self.total, "trace" if traced == len(rows) else "run")
        hint = "`traces show` takes any part of a name."
        if traced < len(rows):
            hint = "Only a traced run has its message, and can be shown."
        screen.say(
            count if len(rows) == self.total else f"The newest {len(rows):,} of {count}",
            (f". {hint}", "dim"),
        )
        if any(row.notices for row in self.rows):
            where = "`traces show` prints it" if traced == len(rows) else "--json has its code"
            screen.say((f"A run marked ! raised a notice. {where}.", "yellow"))
        if later := sum(row.later_version is not None for row in self.rows):
            warning = f"{later:,} in a format version later than {VERSION}. Upgrade agent-entry."
            screen.say((warning, "yellow"))


def run(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    found = selected(arguments, traces, records=True)
    rows = list(map(ListedRun.of, found[: arguments.limit]))
    report = ListReport(rows=rows, total=len(found), why_none=why_none(arguments, traces))
    print_report(report, arguments, environ)


def _cells(row: ListedRun) -> tuple[str, ...]:
    seconds = row.seconds
    took = "" if seconds is None else f"{seconds:.1f}s" if seconds < 100 else f"{seconds:.0f}s"
    started = f"{row.started:%b %d %H:%M}"
    cost = "" if row.cost is None else dollars(row.cost, partial=row.unpriced)
    status = f"{row.status}!" if row.notices else row.status
    names = map(_printable, (row.name, row.space, row.caller))
    message = f"({row.failure})" if row.failure else " ".join(row.message.split())
    return started, *names, status, took[:6], cost, _printable(message)


def _printable(words: str) -> str:
    return words if words.isprintable() else escape_line(words).replace("\t", " ")


def _widths(width: int, rows: list[tuple[str, ...]]) -> list[int]:
    """Size each column but the message to its content. Narrow the longest names until all fit."""
    columns = list(zip(*rows, strict=True))[:-1]
    widths = [min(_MOST_NAME, max(map(cell_len, set(column)))) for column in columns]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - width):
        longest = max((_RUN, _SPACE, _CALLER), key=widths.__getitem__)
        widths[longest] = max(_LEAST_NAME, widths[longest] - 1)
    return widths


def _line(width: int, widths: list[int], cells: tuple[str, ...]) -> str:
    """Format a run. Its message goes on a second line, unless there is room on the first."""
    started, name, *texts, took, cost, message = cells
    if len(name) > widths[_RUN]:  # Names differ at their ends.
        name = f"…{name[1 - widths[_RUN] :]}"
    left = map(_fit, (started, name, *texts), widths)
    first = _GAP.join([*left, took.rjust(widths[-2]), cost.rjust(widths[-1])])
    if (room := width - sum(widths) - len(_GAP) * len(widths)) >= _LEAST_MESSAGE:
        return f"{first}{_GAP} {_fit(message, room - 1)}".rstrip()
    first = _fit(first, width) if room < -len(_GAP) else first
    indent = " " * widths[0] + _GAP
    return f"{first.rstrip()}\n{indent}{_fit(message, width - len(indent))}".rstrip()


@lru_cache(maxsize=1024)  # The same few spaces and callers fill most rows.
def _fit(words: str, width: int) -> str:
    if cell_len(words) > width:
        return f"{set_cell_size(words, width - 1)}…"
    return set_cell_size(words, width)
