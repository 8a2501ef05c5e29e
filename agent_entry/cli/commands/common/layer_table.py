"""The header and the table of layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

from rich.text import Text

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.screen import WIDTH, Screen, bar, cell, text
from agent_entry.cli.traces.schema import LayerRecord, Report
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.kinds import PLATFORM, WRAPPER
from agent_entry.runtime.prompt.layers import ALWAYS

STATE_STYLES = {"included": "green", "clipped": "yellow", "excluded": "dim", "unknown": "yellow"}

_COLOURS = {"tools": "magenta", "system": "blue", "user": "cyan"}
_MOST_ALIKE = 10
_NAME = 25
# Most runs send none of these, so a row for each would only hide the layers that matter.
_PLACEHOLDERS = ("preamble", "platform.reply_anchor", outline.UNKNOWN_LAYER)
# By the code of its notice, each argument for which `inspect` has a default.
_DEFAULTS = {"default_space": "--space", "default_caller": "--as", "no_message": "MESSAGE"}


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


def draw_report(screen: Screen, report: Report, remark: str, *, unfolded: bool = False) -> None:
    draw_refusals(screen, report)
    screen.say((outline.title(report.run), "bold"))
    screen.say((remark, "dim"))
    screen.line()
    screen.pairs(outline.facts(report.run))
    arrange = partial(outline.rows, most=None) if unfolded else _folded_rows
    _draw_table(screen, report.layers, arrange, "--all")
    if not unfolded:
        screen.say(("--all gives every layer a row of its own.", "dim"))
    draw_notices(screen, report.notices, unfolded=unfolded)


def _folded_rows(layers: list[LayerRecord]) -> list[list[LayerRecord]]:
    """Leave out unsent placeholders, and put all the wrappers in one last row."""
    wrappers = [layer for layer in layers if layer.kind == WRAPPER.name and layer.sent]
    others = [
        layer
        for layer in layers
        if layer.kind != WRAPPER.name and (layer.sent or layer.id not in _PLACEHOLDERS)
    ]
    return outline.rows(others, _MOST_ALIKE) + ([wrappers] if wrappers else [])


def draw_refusals(screen: Screen, report: Report) -> None:
    for refusal in outline.refusals(report):
        screen.say((refusal, "bold red"))
        screen.line()


def draw_notices(screen: Screen, notices: Sequence[Notice], *, unfolded: bool) -> None:
    """Print the notices other than refusals, which `draw_refusals` puts first."""
    notices = [one for one in notices if one.code != outline.REFUSAL]
    if unfolded:
        screen.notices(notices, most=None)
        return
    shown = [one for one in notices if one.code not in _DEFAULTS]
    if missing := ", ".join(filter(None, (_DEFAULTS.get(one.code) for one in notices))):
        shown.append(Notice(f"Using the default for {missing}. --all says more.", code="defaults"))
    screen.notices(shown)


def draw_layers(screen: Screen, layers: list[LayerRecord], *, brief: bool = False) -> None:
    if brief:
        _draw_table(screen, layers, outline.families, None)
    else:
        _draw_table(screen, layers, outline.rows, "--json")


def _draw_table(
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
    decision = text((state, "red" if first.fault else STATE_STYLES[state]))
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
