"""The list of traces. Its rows are plain strings, as rich needs seconds for 10,000."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from agent_entry.cli.commands.common.screen import Screen, dollars, text
from agent_entry.cli.traces.index import Summary
from agent_entry.runtime.record.trace import VERSION
from agent_entry.runtime.text import counted, escape_line

_TITLES = ("started, UTC ", "run", "space", "caller", "result", "time", "cost", "message")
_RUN, _SPACE, _CALLER = 1, 2, 3
_GAP = " "
_LEAST_NAME, _MOST_NAME, _LEAST_MESSAGE = 3, 36, 24


def draw_list(
    screen: Screen,
    shown: list[Summary],
    total: int,
    noticed: Sequence[bool] = (),
    unpriced: Sequence[bool] = (),
) -> None:
    """Print a row for each run. The flags mark those with a notice or a model without prices."""
    rows = [_cells(*run) for run in zip_longest(shown, noticed, unpriced)]
    widths = _widths(screen.width, [_TITLES, *rows])
    screen.line(text((_row(screen.width, widths, _TITLES).split("\n")[0], "dim")))
    sys.stdout.write("".join(f"{_row(screen.width, widths, row)}\n" for row in rows))
    screen.line()
    count = counted(total, "trace")
    screen.say(
        count if len(shown) == total else f"The newest {len(shown):,} of {count}",
        (". `traces show` takes any part of a name.", "dim"),
    )
    if any(noticed):
        screen.say(("A run marked ! raised a notice. `traces show` prints it.", "yellow"))
    if later := sum(summary.later_version is not None for summary in shown):
        screen.say(
            (f"{later:,} in a format version later than {VERSION}. Upgrade agent-entry.", "yellow")
        )


def _cells(one: Summary, noticed: bool | None, unpriced: bool | None) -> tuple[str, ...]:
    seconds = one.seconds
    took = "" if seconds is None else f"{seconds:.1f}s" if seconds < 100 else f"{seconds:.0f}s"
    started = f"{one.started:%b %d %H:%M}"
    cost = "" if one.cost is None else dollars(one.cost, partial=bool(unpriced))
    status = f"{one.status}!" if noticed else one.status
    names = map(escape_line, (one.name, one.space, one.caller))
    return started, *names, status, took[:6], cost, " ".join(one.message.split())


def _widths(width: int, rows: list[tuple[str, ...]]) -> list[int]:
    """Size each column but the message to its content. Narrow the longest names until all fit."""
    columns = list(zip(*rows, strict=True))[:-1]
    widths = [min(_MOST_NAME, max(map(cell_len, set(column)))) for column in columns]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - width):
        longest = max((_RUN, _SPACE, _CALLER), key=widths.__getitem__)
        widths[longest] = max(_LEAST_NAME, widths[longest] - 1)
    return widths


def _row(width: int, widths: list[int], cells: tuple[str, ...]) -> str:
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
    words = escape_line(words).replace("\t", " ")
    if cell_len(words) > width:
        return f"{set_cell_size(words, width - 1)}…"
    return set_cell_size(words, width)
