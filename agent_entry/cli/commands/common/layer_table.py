"""The table of layers in the terminal."""

from collections.abc import Callable
from typing import NamedTuple, Self

from rich.text import Text

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.screen import WIDTH, Screen, bar, cell, text
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.runtime.prompt.kinds import PLATFORM, WRAPPER
from agent_entry.runtime.prompt.layers import ALWAYS

_STATE_STYLES = {"included": "green", "clipped": "yellow", "excluded": "dim", "unknown": "yellow"}
_COLOURS = {"tools": "magenta", "system": "blue", "user": "cyan"}
_NAME = 25


class _Columns(NamedTuple):
    """The widths of the columns that shrink on a narrow screen, each with its gap."""

    name: int
    owner: int
    share: int

    @classmethod
    def fitting(cls, width: int, longest_name: int) -> Self:
        owner = 18 if width >= WIDTH else 0
        room = width - owner - len("    chars ~tokens decision")
        share = max(0, min(room - _NAME, max(11, room // 3)))
        return cls(min(room - share, max(_NAME, longest_name + 1)), owner, share)


def draw_layers(screen: Screen, layers: list[LayerRecord], *, brief: bool = False) -> None:
    if brief:
        draw_table(screen, layers, outline.families, None)
    else:
        draw_table(screen, layers, outline.rows, "--json")


def draw_table(
    screen: Screen,
    layers: list[LayerRecord],
    arrange: Callable[[list[LayerRecord]], list[list[LayerRecord]]],
    flag_for_all: str | None,
) -> None:
    """Print the table of layers. Without `flag_for_all` it is brief: no reasons and no gaps."""
    sections = [(one, arrange(one.layers)) for one in outline.sections(layers)]
    every = [row for _, rows in sections for row in rows]
    largest, total = max(map(outline.tokens_sent, every), default=0), outline.tokens_sent(layers)
    longest = max((text(outline.label(row)).cell_len for row in every), default=0)
    columns = _Columns.fitting(screen.width, longest)
    heads = _cells(columns, "layer", "owner", "chars", "~tokens", text("share"), text("decision"))
    heads.stylize("dim")
    screen.line()
    screen.line(heads)
    for index, (section, rows) in enumerate(sections):
        tokens = outline.tokens_sent(section.layers)
        if index and flag_for_all:
            screen.line()
        title = section.title.ljust(columns.name + columns.owner + 10)
        screen.line(text((f"{title}{_short(tokens):>7} {tokens / (total or 1):.0%}", "bold")))
        for row in rows:
            _draw_row(screen, columns, row, largest)
            if flag_for_all:
                _draw_reason(screen, row, flag_for_all)
    screen.line()
    screen.say(
        (f"About {total:,} tokens", "bold"),
        f" (an estimate) in {outline.tally(layers)}.",
    )


def _draw_row(screen: Screen, columns: _Columns, row: list[LayerRecord], largest: int) -> None:
    first, name, state = row[0], outline.label(row), outline.state(row[0])
    style = "" if first.sent else "dim"
    if text(name).cell_len >= columns.name:
        screen.say((name, style), indent=2)
        name = ""
    chars, tokens = sum(layer.chars for layer in row), outline.tokens_sent(row)
    sizes = (_short(chars), _short(tokens) if first.sent else "-")
    share = text((bar(tokens, largest, columns.share - 1), _COLOURS[first.prompt]))
    decision = text((state, "red" if first.fault else _STATE_STYLES[state]))
    sizes = ("?", "?") if state == "unknown" else sizes
    screen.line(_cells(columns, name, first.owner, *sizes, share, decision, style))


def _cells(
    columns: _Columns,
    name: str,
    owner: str,
    chars: str,
    tokens: str,
    share: Text,
    decision: Text,
    style: str = "",
) -> Text:
    share.truncate(columns.share, overflow="crop", pad=True)
    return Text.assemble(
        "  ",
        cell(name, columns.name, style),
        cell(owner, columns.owner - 1, "dim") + " " if columns.owner else "",
        (f"{chars:>7} {tokens:>7} ", style),
        share,
        decision,
    )


def _draw_reason(screen: Screen, row: list[LayerRecord], flag_for_all: str) -> None:
    first = row[0]
    reason = "" if first.reason == ALWAYS.cause else first.reason
    if len(row) > 1 and first.kind != WRAPPER.name:
        reason = f"More like those above. {flag_for_all} lists each of them."
    elif first.approval:
        reason = f"{reason} Approval: {first.approval}.".strip()
    if reason:
        screen.hanging(text(("    └ ", "dim")), text((reason, "dim")))
    # The fix is made in a file, unless the layer is one of our own.
    if len(row) == 1 and outline.state(first) in ("clipped", "excluded") and _in_a_file(first):
        screen.say((first.source, "dim"), indent=6)


def _in_a_file(layer: LayerRecord) -> bool:
    return "/" in layer.source and layer.owner != PLATFORM.owner


def _short(number: int) -> str:
    return f"{number:,}" if number < 10**6 else f"{number / 10**6:.3g}M"
