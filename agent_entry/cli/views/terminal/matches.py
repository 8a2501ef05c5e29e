"""The layers that mention a phrase, and where to change each."""

from rich.text import Text

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.layer_table import draw_notices, draw_refusals
from agent_entry.cli.commands.common.screen import Screen, text
from agent_entry.cli.traces.schema import Report
from agent_entry.cli.views.search import Match, SkillBody, search, span
from agent_entry.runtime.text import counted

_MARKS = {"included": "", "clipped": "clipped", "excluded": "NOT SENT"}
_MOST_LINES = 5
_CONTEXT_CHARS = 70


def draw_matches(screen: Screen, report: Report, phrase: str, *, unfolded: bool = False) -> None:
    draw_refusals(screen, report)
    matches = search(report.layers, phrase)
    found = f"{counted(len(matches), 'layer')}, in prompt order" if matches else "no layer"
    screen.say((f"“{phrase}”", "bold"), f" is in {found}.")
    by_id = {match.layer.id: match for match in matches}
    most = None if unfolded else outline.MOST_ALIKE
    for row in outline.rows([match.layer for match in matches], most):
        if len(row) > 1:
            screen.heading(outline.label(row), "more like those above; --all lists each of them")
        else:
            _draw_match(screen, by_id[row[0].id], phrase, None if unfolded else _MOST_LINES)
    for layer in report.layers:
        if outline.state(layer) == "unknown":
            screen.line()
            screen.say((f"{layer.id} was not searched. {layer.reason}", "dim"))
    draw_notices(screen, report.notices, unfolded=unfolded)


def _draw_match(screen: Screen, match: Match, phrase: str, most_lines: int | None) -> None:
    layer = match.layer
    on_demand = isinstance(layer, SkillBody) and layer.on_demand
    mark = "" if on_demand else _MARKS[layer.decision]
    place = "read on demand" if on_demand else outline.TITLES[layer.prompt].lower()
    screen.line()
    screen.say(
        (layer.id, "bold"),
        (f"  {place}  ", "dim"),
        (mark, "yellow"),
    )
    gutter = text(("  │ ", "dim"))
    shown = match.lines[:most_lines]
    for line in shown:
        screen.hanging(gutter, _highlighted(line.text.strip(), phrase.strip()), gutter)
    if more := len(match.lines) - len(shown):
        screen.line(gutter + text((f"and {counted(more, 'more line')}", "dim")))
    facts = {"owner": layer.owner, "change it in": layer.source, "takes effect": layer.takes_effect}
    screen.pairs(facts | ({"why": layer.reason} if mark else {}))


def _highlighted(line: str, phrase: str) -> Text:
    start, end = span(line, phrase)
    before, after = line[:start], line[end:]
    if len(before) > _CONTEXT_CHARS:
        before = f"…{before[-_CONTEXT_CHARS:]}"
    if len(after) > _CONTEXT_CHARS:
        after = f"{after[:_CONTEXT_CHARS]}…"
    return text(before, (line[start:end], "bold yellow"), after)
