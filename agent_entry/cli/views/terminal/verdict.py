"""What `blame` shows."""

from collections.abc import Callable, Mapping

from agent_entry.cli.commands.common.screen import Screen, cell, excerpt, text
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.trials.blame import Blame, Remedy
from agent_entry.cli.views import causes
from agent_entry.cli.views.search import span
from agent_entry.cli.views.terminal.samples import draw_sample
from agent_entry.runtime.text import counted

_BAR = 10
_MOST_LINES = 4
_LINE_CHARS = 300


def draw_verdict(
    screen: Screen,
    blame: Blame,
    as_edited: Callable[[LayerRecord], LayerRecord],
    remedies: Mapping[str, Remedy] | None = None,
) -> None:
    """Print the causes. `as_edited` replaces a layer's source by the file to edit."""
    if blame.example:
        draw_sample(screen, blame.example)
    screen.line()
    headline, explanation = causes.verdict(blame)
    screen.say((headline, "bold red" if blame.error else "bold"), f" {explanation}")
    if blame.error:
        return
    _draw_counts(screen, blame)
    for layer in blame.causes:
        _draw_cause(screen, blame, as_edited(layer), (remedies or {}).get(layer.id, Remedy()))
    for remark in causes.other_sources(blame)[:_MOST_LINES]:
        screen.line()
        screen.say(remark)


def _draw_counts(screen: Screen, blame: Blame) -> None:
    rows = causes.counts(blame)
    width = min(max(map(len, rows), default=0), screen.width - _BAR - 16)
    for label, count in rows.items():
        filled = round(count.share * _BAR)
        bar = text("  ", ("█" * filled, "red"), ("·" * (_BAR - filled), "dim"), f"  {count}")
        screen.line(text("  ") + cell(label, width) + bar)
    if remark := causes.remark_on_counts(blame):
        screen.say((remark, "dim"), indent=2)


def _draw_cause(screen: Screen, blame: Blame, layer: LayerRecord, remedy: Remedy) -> None:
    screen.heading(layer.id, f"{layer.prompt} prompt")
    quoted = causes.quoted_lines(blame, layer)
    gutter, phrase = text(("  │ ", "dim")), blame.behaviour.values[0]
    for line in quoted[:_MOST_LINES]:
        start = max(0, span(line, phrase)[0] - _LINE_CHARS // 2)
        body = text("…" if start else "", excerpt(line[start:], _LINE_CHARS))
        body.highlight_words([phrase], "bold yellow", case_sensitive=False)
        screen.hanging(gutter, body, gutter)
    if (more := len(quoted) - _MOST_LINES) > 0:
        screen.line(gutter + text((f"and {counted(more, 'more line')}", "dim")))
    screen.pairs(causes.facts(layer, remedy))
    if remedy.remark:
        screen.say(remedy.remark, indent=2)
    for command in remedy.commands:
        screen.command(command)
