"""What a run cost and why, in tables that both the terminal and the page show."""

from typing import NamedTuple

from agent_entry.cli.commands.common.screen import dollars, number, share
from agent_entry.cli.commands.traces.timeline import subject
from agent_entry.cli.traces import analysis
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.schema import AttemptEvent, Request, Response

Row = tuple[str, ...]

_TURN_COLUMNS = ("turn", "~tokens in", "tokens in", "cached", "tokens out", "cost")
_TURN_NOTE = (
    "~ marks our estimate of an attempt's first prompt. The provider measured the rest. "
    "Cached is the share of the input that came from its cache."
)
_RESULT_NOTE = "Each result is sent again with every later turn of its agent."
_SUBJECT_CHARS = 100


class Table(NamedTuple):
    title: str
    columns: Row
    rows: list[Row]
    note: str


def tables(trace: Trace) -> list[Table]:
    found = (
        Table("Tokens and cost", _TURN_COLUMNS, _turn_rows(trace), _TURN_NOTE),
        Table("Heaviest tool results", ("call", "~tokens"), _result_rows(trace), _RESULT_NOTE),
    )
    return [table for table in found if table.rows]


def _turn_rows(trace: Trace) -> list[Row]:
    """Give a row to each measured turn, and to each attempt that has none."""
    spent, turns = iter(analysis.tokens_spent(trace)), analysis.turns(trace)
    upcoming, rows = iter(turns), list[Row]()
    # By attempt: the row that has its estimate, and waits for its first turn.
    waiting: dict[tuple[str | None, int], int] = {}
    for event in trace.all(AttemptEvent):
        key, name = (event.subagent, event.attempt), event.subagent or event.model
        if isinstance(event, Request):
            waiting[key] = len(rows)
            estimate = f"~{next(spent).prompt_estimated:,}"
            rows.append((f"-\N{NO-BREAK SPACE}{name}", estimate, "-", "-", "-", "-"))
        elif isinstance(event, Response) and event.usage.tokens:
            turn = next(upcoming)
            name = f"{turn.turn}\N{NO-BREAK SPACE}{name}"
            if (index := waiting.pop(key, None)) is None:
                rows.append((name, "", *_sums([turn])))
            else:
                rows[index] = (name, rows[index][1], *_sums([turn]))
    return rows + ([("total", "", *_sums(turns))] if turns[1:] else [])


def _sums(turns: list[analysis.Turn]) -> Row:
    given = sum(turn.input_measured for turn in turns)
    return (
        number(given),
        share(sum(turn.cache_read_measured for turn in turns), given),
        number(sum(turn.output_measured for turn in turns)),
        dollars(sum(turn.cost for turn in turns), partial=not all(turn.cost for turn in turns)),
    )


def _result_rows(trace: Trace) -> list[Row]:
    return [
        (" ".join([f"{call.name}:", *subject(call)[:_SUBJECT_CHARS].split()]), f"~{tokens:,}")
        for call, tokens in analysis.heaviest_results(trace)
    ]
