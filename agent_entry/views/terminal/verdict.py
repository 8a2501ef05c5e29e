"""What `blame` found."""

import re
from collections.abc import Callable, Mapping

from agent_entry.context import kinds
from agent_entry.text import counted, repair
from agent_entry.trace.records import BlockRecord
from agent_entry.trial.blame import Blame
from agent_entry.trial.remedy import Remedy
from agent_entry.trial.search import Count
from agent_entry.views.search import span
from agent_entry.views.terminal.memory import when
from agent_entry.views.terminal.samples import draw_sample
from agent_entry.views.terminal.screen import Screen, cell, excerpt, text

_BAR = 10
_MOST_LINES = 4
_LINE_CHARS = 300
_TAG = re.compile(r"</?\w[^<>]*>")
_WHY = {
    "own": "It does not go away with the layers, so it comes from the model, the message itself "
    "or a tool.",
    "rare": "It is too rare for its cause to be told from chance.",
    "unconfirmed": "Leaving out layers seemed to matter, but fresh samples did not bear it out.",
    "spent": "The search was stopped before it could confirm anything.",
}
_PAST_TURNS = "the chat's earlier turns (mrctl compact makes the bot forget them)"


def draw_verdict(
    screen: Screen,
    blame: Blame,
    as_edited: Callable[[BlockRecord], BlockRecord],
    remedies: Mapping[str, Remedy] | None = None,
) -> None:
    """`as_edited` gives a block the source at which a change lasts."""
    search = blame.search
    if blame.example:
        draw_sample(screen, blame.example)
    screen.line()
    if blame.error:
        screen.say(("No verdict, as a sample failed. ", "bold red"), blame.error)
        return
    if search.verdict == "found":
        several = f"{len(blame.causes)} layers cause it, and each is enough by itself."
        screen.say((several if blame.causes[1:] else "One layer causes it.", "bold"))
    elif search.verdict == "not_reproduced":
        screen.say(("Not reproduced. ", "bold"), "No sample showed it.")
    else:
        screen.say(("No clear cause. ", "bold"), _WHY[search.why])
    _draw_counts(screen, blame)
    for block in blame.causes:
        _draw_cause(screen, blame, as_edited(block))
        _draw_remedy(screen, (remedies or {}).get(block.id, Remedy()))
    for call in blame.read_in[:_MOST_LINES]:
        screen.line()
        screen.say("The words are also in the result of ", (f"{call.name} {call.subject}", "bold"))


def _draw_counts(screen: Screen, blame: Blame) -> None:
    search = blame.search
    rows = {"with every layer": search.present}
    if search.verdict == "found":
        others = "the other" + "s" * (len(search.alone) > 2)
        rows |= {f"with {one}, without {others}": count for one, count in search.alone.items()}
        rows[f"without {' and '.join(search.suspects)}"] = search.absent
    elif search.why == "own":
        rows[f"without all {len(blame.blocks)}"] = search.absent
    width = min(max(map(len, rows)), screen.width - _BAR - 16)
    for label, count in rows.items():
        if count.samples:
            screen.line(text("  ") + cell(label, width) + text("  ", *_bar(count), f"  {count}"))
    if search.chance is not None:
        chance = f"Fresh samples. Chance gives this once in {1 / search.chance:,.0f} tries."
        screen.say((chance, "dim"), indent=2)
    elif search.why == "spent" and search.suspects:
        screen.say((f"Next to be tried: without {', '.join(search.suspects)}.", "dim"), indent=2)


def _bar(count: Count) -> tuple[tuple[str, str], ...]:
    filled = round(count.share * _BAR)
    return ("█" * filled, "red"), ("·" * (_BAR - filled), "dim")


def _draw_cause(screen: Screen, blame: Blame, block: BlockRecord) -> None:
    screen.heading(block.id, f"{block.prompt} prompt")
    every = [line.strip() for line in block.text.split("\n") if line.strip()]
    prose = [line for line in every if _TAG.sub("", line)]
    shown = list(filter(blame.behaviour.is_in, every)) or prose or every
    gutter, phrase = text(("  │ ", "dim")), blame.behaviour.values[0]
    for line in shown[:_MOST_LINES]:
        start = max(0, span(line, phrase)[0] - _LINE_CHARS // 2)
        body = text("…" * bool(start), excerpt(line[start:], _LINE_CHARS))
        body.highlight_words([phrase], "bold yellow", case_sensitive=False)
        screen.hanging(gutter, body, gutter)
    if (more := len(shown) - _MOST_LINES) > 0:
        screen.line(gutter + text((f"and {counted(more, 'more line')}", "dim")))
    place = _PAST_TURNS if block.kind == kinds.HISTORY.name else block.source
    screen.pairs({"owner": block.owner, "change it in": place, "takes effect": block.takes_effect})


def _draw_remedy(screen: Screen, remedy: Remedy) -> None:
    if remedy.written:
        screen.pairs({"written by  ": [f"{one.author}, {when(one)}" for one in remedy.written]})
    if remedy.related:
        others = [
            f"{one.author}, {when(one)}, in {repair(one.change.path)}" for one in remedy.related
        ]
        screen.pairs({"same words by": others})
    if remedy.remark:
        screen.say(remedy.remark, indent=2)
    for command in remedy.commands:
        screen.line(text(f"  {command}"))  # Never wrapped, so that it can be pasted.
