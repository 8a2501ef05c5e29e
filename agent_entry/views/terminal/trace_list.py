"""The list of traces. Its rows are plain strings, as rich needs seconds for 10,000."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from agent_entry.text import counted
from agent_entry.trace import VERSION
from agent_entry.trace.index import Summary
from agent_entry.views.bill import dollars
from agent_entry.views.output import one_line
from agent_entry.views.terminal.screen import WIDTH, Screen, text

_TITLES = ("started, UTC", "run", "space", "caller", "result", "time", "cost", "message")
# The run, the space and the caller share what the other columns leave of WIDTH.
_SHARES = (24, 10, 12)
_COST = 8
_LEAST_MESSAGE = 24


def draw_list(
    screen: Screen, shown: list[Summary], total: int, noticed: Sequence[bool] = ()
) -> None:
    """`noticed` says of each run whether it raised a notice."""
    for line in _row(screen.width, *_TITLES).split("\n"):
        screen.line(text((line, "dim")))
    rows = (_row(screen.width, *_cells(*pair)) for pair in zip_longest(shown, noticed))
    sys.stdout.write("".join(f"{row}\n" for row in rows))
    screen.line()
    count = counted(total, "trace")
    screen.say(
        count if len(shown) == total else f"The newest {len(shown):,} of {count}",
        (". `traces show` takes any part of a name.", "dim"),
    )
    if any(noticed):
        screen.say(("A run marked ! raised a notice, which `traces show` gives.", "yellow"))
    if later := sum(summary.later_version is not None for summary in shown):
        screen.say(
            (f"{later:,} in a format version later than {VERSION}. Upgrade agent-entry.", "yellow")
        )


def _cells(one: Summary, noticed: bool | None) -> tuple[str, ...]:
    seconds = one.seconds
    took = "" if seconds is None else f"{seconds:.1f}s" if seconds < 100 else f"{seconds:.0f}s"
    started, cost = f"{one.started:%b %d %H:%M}", dollars(one.cost) if one.cost else ""
    message = " ".join(one.message.split())
    status = f"{one.status}!" if noticed else one.status
    return started, one.name, one.space, one.caller, status, took[:6], cost, message


def _row(width: int, *cells: str) -> str:
    """Cost and message go on a line of their own, unless there is room beside the rest."""
    started, name, space, caller, status, took, cost, message = cells
    names, spaces, callers = _widths(width)
    name = one_line(name)
    if len(name) > names:  # Names differ at their ends.
        name = f"…{name[1 - names :]}"
    middle = f"{_fit(name, names)} {_fit(space, spaces)} {_fit(caller, callers)}"
    first = f"{started}  {middle} {status:<11}{took:>6}"
    if (room := width - WIDTH - _COST - 3) >= _LEAST_MESSAGE:
        return f"{first} {cost:>{_COST}}  {_fit(message, room)}".rstrip()
    second = f"{cost:>{len(started)}}  {_fit(message, width - len(started) - 2)}"
    return f"{first.rstrip()}\n{second}".rstrip()


@lru_cache
def _widths(width: int) -> tuple[int, ...]:
    room = sum(_SHARES) - max(0, WIDTH - width)
    return tuple(max(2, share * room // sum(_SHARES)) for share in _SHARES)


@lru_cache(maxsize=1024)  # The same few spaces and callers fill most rows.
def _fit(words: str, width: int) -> str:
    words = one_line(words).replace("\t", " ")
    if cell_len(words) > width:
        return f"{set_cell_size(words, width - 1)}…"
    return set_cell_size(words, width)
