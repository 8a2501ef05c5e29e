"""The table of tokens by attempt. Today's reports have one table, by turn."""

from agent_entry.trace import analysis
from agent_entry.trace.read import Trace
from agent_entry.views.bill import Row, dollars, number

TOKEN_COLUMNS = ("request", "estimated", "measured", "all input", "output")
TOKEN_NOTE = (
    "Estimated and measured are both of an attempt's first prompt. "
    "All input and output are measured, over all its turns."
)


def token_rows(trace: Trace) -> list[Row]:
    """Return the cells under TOKEN_COLUMNS."""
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
