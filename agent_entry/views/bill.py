"""What a run cost and why, in tables that both the terminal and the page show."""

from typing import NamedTuple

from agent_entry.trace import analysis
from agent_entry.trace.read import Trace
from agent_entry.views.story import subject

Row = tuple[str, ...]

TOKEN_COLUMNS = ("request", "estimated", "measured", "all input", "output")
TOKEN_NOTE = (
    "Estimated and measured are both of an attempt's first prompt. "
    "All input and output are measured, over all its turns."
)
_TURN_COLUMNS = ("turn", "input", "cached", "output", "cost")
_TURN_NOTE = "Cached is the share of the input that the provider read from its cache."
_RESULT_NOTE = "Each is sent again with every later turn of its agent."
_SUBJECT_CHARS = 100


class Table(NamedTuple):
    title: str
    columns: Row
    rows: list[Row]
    note: str


def tables(trace: Trace) -> list[Table]:
    found = (
        Table("Tokens", TOKEN_COLUMNS, token_rows(trace), TOKEN_NOTE),
        Table("Turns", _TURN_COLUMNS, _turn_rows(trace), _TURN_NOTE),
        Table("Heaviest tool results", ("call", "estimated"), _result_rows(trace), _RESULT_NOTE),
    )
    return [table for table in found if table.rows]


def token_rows(trace: Trace) -> list[Row]:
    """The cells under TOKEN_COLUMNS."""
    spent = analysis.tokens_spent(trace)
    table: list[Row] = [
        (
            f"{one.request}\N{NO-BREAK SPACE}{one.subagent or one.leg}",
            f"~{one.prompt_estimated:,}",
            *map(number, (one.prompt_measured, one.input_measured, one.output_measured)),
        )
        for one in spent
    ]
    cost = sum(one.cost for one in spent)
    if len(spent) > 1 or cost:
        totals = (sum(s.input_measured for s in spent), sum(s.output_measured for s in spent))
        table.append((f"total, {dollars(cost)}" if cost else "total", "", "", *map(number, totals)))
    return table


def _turn_rows(trace: Trace) -> list[Row]:
    turns = analysis.turns(trace)
    named = [(f"{one.turn}\N{NO-BREAK SPACE}{one.subagent or one.leg}", [one]) for one in turns]
    if len(turns) > 1:
        named.append(("total", turns))
    return [(name, *_sums(some)) for name, some in named]


def _sums(turns: list[analysis.Turn]) -> Row:
    given = sum(turn.input_measured for turn in turns)
    return (
        number(given),
        share(sum(turn.cache_read_measured for turn in turns), given),
        number(sum(turn.output_measured for turn in turns)),
        dollars(sum(turn.cost for turn in turns)),
    )


def _result_rows(trace: Trace) -> list[Row]:
    return [
        (" ".join([f"{call.name}:", *subject(call)[:_SUBJECT_CHARS].split()]), f"~{tokens:,}")
        for call, tokens in analysis.heaviest_results(trace)
    ]


def number(count: int | None) -> str:
    return f"{count:,}" if count else "-"


def share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def dollars(cost: float | None) -> str:
    """A model without prices reports nothing, which is not to say that it is free."""
    return f"${cost:,.{4 if cost < 100 else 2}f}" if cost else "-"
