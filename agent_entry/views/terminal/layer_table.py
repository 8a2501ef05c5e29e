"""The header and the table of layers."""

from rich.cells import cell_len
from rich.text import Text

from agent_entry.context.block import ALWAYS
from agent_entry.context.kinds import PLATFORM
from agent_entry.trace.records import BlockRecord, Report
from agent_entry.views import outline
from agent_entry.views.terminal.screen import Screen, cell, text

STATE_STYLES = {"included": "green", "clipped": "yellow", "excluded": "red", "unknown": "yellow"}

_COLOURS = {"tools": "magenta", "system": "blue", "user": "cyan"}
_NAME, _OWNER, _BAR = 24, 17, 10
_EIGHTHS = " ▏▎▍▌▋▊▉"


def draw_report(screen: Screen, report: Report, remark: str) -> None:
    screen.say((outline.title(report.run), "bold"))
    screen.say((remark, "dim"))
    screen.line()
    screen.pairs(outline.facts(report.run))
    draw_layers(screen, report.blocks)
    screen.notices(report.notices)


def draw_layers(screen: Screen, blocks: list[BlockRecord], *, brief: bool = False) -> None:
    arrange = outline.families if brief else outline.rows
    sections = [(one, arrange(one.blocks)) for one in outline.sections(blocks)]
    largest = max((outline.tokens_sent(row) for _, rows in sections for row in rows), default=0)
    total = outline.tokens_sent(blocks)
    columns = f"  {'layer':<{_NAME}} {'owner':<{_OWNER}} {'chars':>7} {'~tokens':>7} share"
    screen.line()
    screen.line(text((f"{columns:<72}decision", "dim")))
    for index, (section, rows) in enumerate(sections):
        tokens = outline.tokens_sent(section.blocks)
        if index and not brief:
            screen.line()
        sums = f"{tokens:>7,} {tokens / (total or 1):.0%}"
        screen.line(text((f"{section.title:<53}{sums}", "bold")))
        for row in rows:
            _draw_row(screen, row, largest)
            if not brief:
                _draw_reason(screen, row)
    screen.line()
    screen.say(
        (f"About {total:,} tokens", "bold"),
        f" (an estimate) in {outline.tally(blocks)}.",
    )


def _draw_row(screen: Screen, row: list[BlockRecord], largest: int) -> None:
    first, name, state = row[0], outline.label(row), outline.state(row[0])
    style = "" if first.sent else "dim"
    if cell_len(text(name).plain) > _NAME:
        screen.say((name, style), indent=2)
        name = ""
    chars, tokens = sum(block.chars for block in row), outline.tokens_sent(row)
    sizes = f" {_short(chars):>7} {_short(tokens) if first.sent else '-':>7} "
    screen.line(
        Text.assemble(
            "  ",
            cell(name, _NAME, style),
            " ",
            cell(first.owner, _OWNER, "dim"),
            (sizes if state != "unknown" else f" {'?':>7} {'?':>7} ", style),
            cell(_bar(tokens, largest), _BAR + 1, _COLOURS[first.prompt]),
            (state, STATE_STYLES[state]),
        )
    )


def _draw_reason(screen: Screen, row: list[BlockRecord]) -> None:
    first = row[0]
    reason = "" if first.reason == ALWAYS.cause else first.reason
    if len(row) > 1:
        reason = "More like those above. --json lists each of them."
    elif first.approval:
        reason = f"{reason} Approval: {first.approval}.".strip()
    if reason:
        screen.hanging(text(("    └ ", "dim")), text((reason, "dim")))
    # The fix is made in a file, unless the layer is one of our own.
    if len(row) == 1 and outline.state(first) in ("clipped", "excluded") and _in_a_file(first):
        screen.say((first.source, "dim"), indent=6)


def _in_a_file(block: BlockRecord) -> bool:
    return "/" in block.source and block.owner != PLATFORM.owner


def _short(number: int) -> str:
    return f"{number:,}" if number < 10**6 else f"{number / 10**6:.3g}M"


def _bar(tokens: int, largest: int) -> str:
    if not tokens:
        return ""
    whole, part = divmod(max(1, round(tokens / largest * _BAR * 8)), 8)
    return ("█" * whole + _EIGHTHS[part]).rstrip()
