"""What `blame` found, in words that the terminal and the page share."""

import re

from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.trials.blame import Blame, Remedy
from agent_entry.cli.trials.search import Count
from agent_entry.runtime.text import repair

_TAG = re.compile(r"</?\w[^<>]*>")
_WHY = {
    "own": "It does not go away with the layers, so it comes from the model, the message itself "
    "or a tool.",
    "rare": "It is too rare for its cause to be told from chance.",
    "unconfirmed": "Leaving out layers seemed to matter, but fresh samples did not confirm it.",
    "spent": "The search was stopped before it could confirm anything.",
}


def verdict(blame: Blame) -> tuple[str, str]:
    """Return a headline, and the explanation that follows it."""
    if blame.error:
        return "No verdict, as a sample failed.", blame.error
    if blame.causes[1:]:
        return f"{len(blame.causes)} layers cause it, and each is enough by itself.", ""
    if blame.causes:
        return "One layer causes it.", ""
    if blame.search.verdict == "not_reproduced":
        return "Not reproduced.", "No sample showed it."
    return "No clear cause.", _WHY[blame.search.why]


def counts(blame: Blame) -> dict[str, Count]:
    """For each set of layers that was tried, count the samples that showed the behaviour."""
    search = blame.search
    rows = {"with every layer": search.present}
    if search.verdict == "found":
        others = "the others" if len(search.alone) > 2 else "the other"
        rows |= {f"with {one}, without {others}": count for one, count in search.alone.items()}
        rows[f"without {' and '.join(search.suspects)}"] = search.absent
    elif search.why == "own":
        rows[f"without all {len(blame.layers)}"] = search.absent
    return {label: count for label, count in rows.items() if count.samples and not blame.error}


def remark_on_counts(blame: Blame) -> str:
    search = blame.search
    if search.chance is not None:
        return f"Luck alone would give such a difference in 1 of {1 / search.chance:,.0f} searches."
    if search.why == "spent" and search.suspects:
        return f"Next to be tried: without {', '.join(search.suspects)}."
    return ""


def quoted_lines(blame: Blame, layer: LayerRecord) -> list[str]:
    """Return the lines that contain the behaviour's words or, if none does, all with prose."""
    every = [line.strip() for line in layer.text.split("\n") if line.strip()]
    prose = [line for line in every if _TAG.sub("", line)]
    return list(filter(blame.behaviour.is_in, every)) or prose or every


def other_sources(blame: Blame) -> list[str]:
    """Name the tool calls whose results contain the words. A tool result is not a layer."""
    return [f"The words are also in the result of {c.name} {c.subject}" for c in blame.read_in]


def facts(layer: LayerRecord, remedy: Remedy) -> dict[str, list[str]]:
    """Say who owns a cause, where to change it, and who wrote it. Each value is a list of lines."""
    related = [f"{one.author}, {one.when}, in {repair(one.change.path)}" for one in remedy.related]
    found = {
        "owner": [layer.owner],
        "change it in": [layer.source],
        "takes effect": [layer.takes_effect],
        "written by": [f"{one.author}, {one.when}" for one in remedy.written],
        "same words by": related,
    }
    return {name: lines for name, lines in found.items() if lines}
