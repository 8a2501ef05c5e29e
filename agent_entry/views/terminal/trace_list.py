"""The list of traces. Its rows are plain strings, as rich needs seconds for 10,000."""

import sys
from functools import lru_cache

from rich.cells import cell_len, set_cell_size

from agent_entry.text import counted
from agent_entry.trace.index import Summary
from agent_entry.trace.write import VERSION
from agent_entry.views.output import inert
from agent_entry.views.terminal.screen import Screen, text

_NAME, _SPACE, _CALLER = 24, 10, 12


def draw_list(screen: Screen, shown: list[Summary], total: int) -> None:
    screen.line(text((_row("started, UTC", "run", "space", "caller", "result", "time"), "dim")))
    sys.stdout.write("".join(f"{_row(*_cells(summary))}\n" for summary in shown))
    screen.line()
    count = counted(total, "trace")
    screen.say(
        count if len(shown) == total else f"The newest {len(shown):,} of {count}",
        (". `traces show` takes any part of a name.", "dim"),
    )
    if later := sum(summary.later_version is not None for summary in shown):
        screen.say(
            (f"{later:,} in a format version later than {VERSION}. Upgrade agent-entry.", "yellow")
        )


def _cells(summary: Summary) -> tuple[str, ...]:
    seconds = summary.seconds
    took = "" if seconds is None else f"{seconds:.1f}s" if seconds < 100 else f"{seconds:.0f}s"
    # Names differ at their ends.
    name = summary.name if len(summary.name) <= _NAME else f"…{summary.name[1 - _NAME :]}"
    started = f"{summary.started:%b %d %H:%M}"
    return started, name, summary.space, summary.caller, summary.status, took[:6]


def _row(started: str, name: str, space: str, caller: str, status: str, took: str) -> str:
    middle = f"{_fit(name, _NAME)} {_fit(space, _SPACE)} {_fit(caller, _CALLER)}"
    return f"{started}  {middle} {status:<10} {took:>6}".rstrip()


@lru_cache(maxsize=1024)  # The same few spaces and callers fill most rows.
def _fit(words: str, width: int) -> str:
    words = " ".join(inert(words).split())
    if cell_len(words) > width:
        return f"{set_cell_size(words, width - 1)}…"
    return set_cell_size(words, width)
