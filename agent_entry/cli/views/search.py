"""Find a phrase in the layers, however it is spelt there."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from typing import NamedTuple

from agent_entry.cli.matching import matching_lines, normalized
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import frontmatter
from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.prompt.layers import Layer

_ON_DEMAND = Notice("It is read on demand.", "A trace shows whether the model opened it.")


class SkillBody(LayerRecord):
    """The instructions of a skill. No prompt holds them: the model opens the file if it likes."""

    on_demand: bool = True


class Line(NamedTuple):
    number: int
    text: str


class Match(NamedTuple):
    layer: LayerRecord
    lines: list[Line]


def with_skill_bodies(layers: list[Layer]) -> list[LayerRecord]:
    """Their records, each skill's followed by one for its body."""
    records = []
    for layer in layers:
        records.append(LayerRecord.model_validate(layer.record()))
        if layer.on_demand:
            read = replace(layer, id=f"{layer.id}.body", text=_without_header(layer.on_demand))
            record = read.excluded(_ON_DEMAND if layer.sent else layer.why).record()
            records.append(SkillBody.model_validate(record | {"on_demand": layer.sent}))
    return records


def _without_header(text: str) -> str:
    """The skill's own layer has the header. Its lines stay, empty, for the numbering."""
    try:
        body = frontmatter.parse(text).body.strip()
    except Unreadable:
        return text
    return "\n" * text.count("\n", 0, text.rfind(body)) + body


def search(layers: list[LayerRecord], phrase: str) -> list[Match]:
    found = ((layer, matching_lines(layer.text, phrase)) for layer in layers)
    return [Match(layer, [Line(*row) for row in lines.items()]) for layer, lines in found if lines]


def span(line: str, phrase: str) -> tuple[int, int]:
    """Where in a matching line the phrase stands. Folding changes lengths, hence the search."""

    def folded_length(index: int) -> int:
        return len(normalized(line[:index], any_case=True))

    wanted, indexes = normalized(phrase, any_case=True), range(len(line) + 1)
    if (start := normalized(line, any_case=True).find(wanted)) < 0:  # It runs over a line's end.
        return 0, 0
    return (
        bisect_right(indexes, start, key=folded_length) - 1,
        bisect_left(indexes, start + len(wanted), key=folded_length),
    )
