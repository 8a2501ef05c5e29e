"""Print text, figures, tables and progress to the terminal.

All text passes through `text`, which disarms markup and escape sequences.
"""

import os
import re
import shlex
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from rich.console import Console
from rich.live import Live
from rich.segment import Segment
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import escape_line

# The width of output that does not go to a terminal.
WIDTH = 80

_NARROWEST = 40
_MOST_NOTICES = 20
_LEAST_NAME, _LEAST_BAR, _LONGEST_BAR = 8, 4, 30
_UNLIMITED = 10_000
_DIFF_LINES, _DIFF_CHARS = 60, 1000
_DIFF_STYLES = {"+": "green", "-": "red"}
_EIGHTHS = " ▏▎▍▌▋▊▉"
# With more notices of one kind than this, only examples are shown.
_MOST_ALIKE, _EXAMPLES = 5, 2
_ENDING_WORDS = 4
_TICK_SECONDS = 0.1
# A log gets a line for each stage, and another after this long.
_LOG_SECONDS = 15


def text(*pieces: str | tuple[str, str]) -> Text:
    """Join plain pieces and (piece, style) pairs into one line."""
    joined = Text()
    for piece in pieces:
        words, style = (piece, "") if isinstance(piece, str) else piece
        joined.append(escape_line(words).replace("\t", "    "), style)
    return joined


def lines(each: Iterable[str], style: str = "") -> Text:
    """Join lines into one text for `Screen.hanging`. Split chat text at newlines first."""
    return Text("\n").join(text((line, style)) for line in each)


def excerpt(words: str, limit: int) -> str:
    """Return the start of a text, on one line of at most `limit` characters."""
    flat = " ".join(words[: limit * 8].split())
    return flat if len(flat) <= limit and len(words) <= limit * 8 else f"{flat[: limit - 1]}…"


def cell(words: str, width: int, style: str = "") -> Text:
    fitted = text((words, style))
    fitted.truncate(width, overflow="ellipsis", pad=True)
    return fitted


def cut_apart(names: Iterable[str], width: int) -> dict[str, str]:
    """Map each name to a text of at most `width` cells. No two names get the same text."""

    def cut(name: str, room: int = width) -> str:
        return cell(name, room).plain.rstrip()

    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[cut(name)].append(name)
    shown: dict[str, str] = {}
    for group in alike.values():
        # Ids often differ only near their ends, so leave out most of what they share.
        shared = len(os.path.commonprefix(group))  # noqa: RUF071 (they are not paths)
        start = min(shared - width // 2, max(map(len, group)) - width + 1) if group[1:] else 0
        for name in group:
            short, number = cut(whole := f"…{name[start:]}" if start > 0 else name), 1
            while short in shown:
                mark = f"#{(number := number + 1)}"
                short = cut(whole, max(1, width - len(mark))) + mark
            shown[short] = name
    return {name: short for short, name in shown.items()}


def bar(size: float, largest: float, width: int) -> str:
    if not size or width < 1:
        return ""
    whole, part = divmod(max(1, round(size / largest * width * 8)), 8)
    return ("█" * whole + _EIGHTHS[part]).rstrip()


def number(count: int | None) -> str:
    return f"{count:,}" if count else "-"


def share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def dollars(cost: float | None, *, partial: bool = False) -> str:
    """Format a cost. A model without prices reports 0, which does not mean that it is free.

    `partial` marks a sum that includes such a model.
    """
    if not cost:
        return "unknown"
    amount = "<$0.0001" if cost < 0.00005 else f"${cost:,.{4 if cost < 100 else 2}f}"
    return f"{amount}+" if partial else amount


def representative(notices: Sequence[Notice]) -> list[Notice]:
    """Return the rare notices, and then examples of each frequent kind, which would bury them."""
    alike = defaultdict(list)
    for notice in notices:
        # In a trace that is older than codes, notices of one kind end in the same fix.
        alike[notice.code or " ".join(str(notice).split()[-_ENDING_WORDS:])].append(notice)
    frequent = sorted((kind for kind in alike.values() if len(kind) > _MOST_ALIKE), key=len)
    folded = {notice for kind in frequent for notice in kind}
    rare = [notice for notice in notices if notice not in folded]
    return rare + [notice for kind in frequent for notice in kind[:_EXAMPLES]]


def _width(environ: Mapping[str, str]) -> int:
    columns = environ.get("COLUMNS", "")
    if columns.isdecimal() and len(columns) < 5 and int(columns):
        return int(columns)
    return (sys.stdout.isatty() and os.get_terminal_size(sys.stdout.fileno()).columns) or WIDTH


def _broken_at_slashes(body: Text, width: int) -> Text:
    """Break each path that is too long for a line after a slash, and not inside a name."""
    cuts, plain = [], body.plain
    for word in re.finditer(rf"(?<!\S)\S{{{width + 1},}}", plain):
        start = word.start()
        while word.end() - start > width:
            start = plain.rfind("/", start + 1, start + width) + 1 or start + width
            cuts.append(start)
    return Text("\n").join(body.divide(cuts))


class Screen:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.width = max(_NARROWEST, _width(environ))
        # rich would keep bold and dim under NO_COLOR.
        self._console = Console(color_system=None if environ.get("NO_COLOR") else "auto")

    def line(self, line: Text | None = None) -> None:
        line = line or Text()
        line.rstrip()
        # Not Console.print, which exits with 1 when the reader of a pipe has had enough.
        with self._console.capture() as capture:
            self._console.print(line, soft_wrap=True)
        sys.stdout.write(capture.get())

    def hanging(self, lead: Text, body: Text, rest: Text | None = None) -> None:
        """Print `body`, wrapped to the right of `lead`. Later lines begin with `rest`."""
        width = max(1, self.width - lead.cell_len)
        for line in _broken_at_slashes(body, width).wrap(self._console, width, overflow="fold"):
            self.line(lead + line)
            lead = rest or Text(" " * lead.cell_len)

    def say(self, *pieces: str | tuple[str, str], indent: int = 0) -> None:
        self.hanging(Text(" " * indent), text(*pieces))

    def heading(self, title: str, remark: str = "") -> None:
        self.line()
        self.say((title, "bold"), (f"  {remark}", "dim"))

    def pairs(self, pairs: Mapping[str, str | list[str]], indent: int = 2) -> None:
        """Print names and values in two columns. A list gets a line for each item."""
        width = max((text(name).cell_len for name in pairs), default=0)
        for name, value in pairs.items():
            lead = text(" " * indent) + cell(name, width, "dim") + "  "
            self.hanging(lead, lines([value] if isinstance(value, str) else value))

    def command(self, command: str) -> None:
        """Print a shell command, wrapped with backslashes so that it can be pasted."""
        line = " "
        for word in map(shlex.quote, shlex.split(command)):
            if line.strip() and text(f"{line} {word} \\").cell_len > self.width:
                self.line(text(f"{line} \\"))
                line = "   "
            line += f" {word}"
        self.line(text(line))

    def diff(self, changed: Sequence[str]) -> None:
        gutter = text(("  │ ", "dim"))
        for line in changed[:_DIFF_LINES]:
            style = _DIFF_STYLES.get(line[:1], "dim")
            self.hanging(gutter, text((line[:_DIFF_CHARS], style)), gutter)
        if len(changed) > _DIFF_LINES or any(len(line) > _DIFF_CHARS for line in changed):
            self.say(("This diff is cut. --json gives all of it.", "yellow"), indent=2)

    def table(
        self, columns: Sequence[str], rows: Sequence[Sequence[str]], bars: Sequence[float] = ()
    ) -> None:
        """Print a column of names and columns of numbers. The first rows may each have a bar."""
        widths = [
            max(text(one).cell_len for one in each) for each in zip(columns, *rows, strict=True)
        ]
        room = self.width - 2 - sum(width + 2 for width in widths[1:])
        # rich would narrow the names to nothing, for the sake of the numbers and the bars.
        names = min(widths[0], max(_LEAST_NAME, room - (_LEAST_BAR + 2 if bars else 0)))
        longest = min(_LONGEST_BAR, room - names - 2)
        numbers = (Column(justify="right") for _ in columns[1:])
        table = Table.grid("", *numbers, "", padding=(0, 2))
        table.add_row(cell(columns[0], names), *map(text, columns[1:]), style="dim")
        short = cut_apart((row[0] for row in rows), names)
        for (name, *values), size in zip_longest(rows, bars):
            its_bar = text((bar(size, max(bars), longest), "blue")) if size else ""
            table.add_row(cell(short[name], names), *map(text, values), its_bar)
        options = self._console.options.update_width(_UNLIMITED)
        for row in Segment.split_lines(self._console.render(table, options)):
            line = Text.assemble("  ", *((one.text, one.style or "") for one in row))
            line.rstrip()
            line.truncate(self.width, overflow="ellipsis")
            self.line(line)

    def notices(
        self, notices: Sequence[Notice], title: str = "Notices", most: int | None = _MOST_NOTICES
    ) -> None:
        """Print at most `most` notices, with only examples of a kind that has many."""
        if notices:
            self.heading(title)
        shown = notices if most is None else representative(notices)[:most]
        for notice in shown:
            self.hanging(text(("  ! ", "yellow")), text(str(notice)))
        if more := len(notices) - len(shown):
            self.say((f"and {more:,} more, which --json lists", "dim"), indent=4)


@contextmanager
def progress(stage: Callable[[], str], detail: Callable[[], str] = str) -> Iterator[None]:
    """Show on stderr that a slow model is still being waited for."""
    started, done = time.monotonic(), threading.Event()
    console = Console(stderr=True, force_terminal=sys.stderr.isatty(), color_system=None)

    def show() -> None:
        logged = None
        while not done.wait(_TICK_SECONDS):
            seconds, name = time.monotonic() - started, stage()
            line = ", ".join(filter(None, (name, detail(), f"{seconds:.0f} s")))
            if console.is_interactive:
                spinner.update(text=Text(line[: console.width - 3]))
            elif logged != (logged := (name, seconds // _LOG_SECONDS)):
                print(f"… {line}", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    spinner = Spinner("dots")
    # Not `Status`, which would take stdout over as well.
    with Live(spinner, console=console, transient=True, redirect_stdout=False):
        console.show_cursor()  # A signal could leave it hidden.
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
