"""Find a phrase in the layers, however it is spelt there."""

import html
import re
import unicodedata
from bisect import bisect_left, bisect_right
from dataclasses import replace
from typing import NamedTuple

from agent_entry.context import frontmatter
from agent_entry.context.block import Block, Why
from agent_entry.context.files import Unreadable
from agent_entry.trace.records import BlockRecord

# What `context.markup` writes. A full unescape would also take the `&copy` of a URL.
_ENTITY = re.compile("&(?:amp|lt|gt|quot|#10|#13);")
_ON_DEMAND = Why("It is read on demand.", "A trace shows whether the model opened it.")


class SkillBody(BlockRecord):
    """The instructions of a skill. No prompt holds them: the model opens the file if it likes."""

    on_demand: bool = True


class Line(NamedTuple):
    number: int
    text: str


class Match(NamedTuple):
    block: BlockRecord
    lines: list[Line]


def with_skill_bodies(blocks: list[Block]) -> list[BlockRecord]:
    """Their records, each skill's followed by one for its body."""
    records = []
    for block in blocks:
        records.append(BlockRecord.model_validate(block.record()))
        if block.on_demand:
            read = replace(block, id=f"{block.id}.body", text=_without_header(block.on_demand))
            record = read.excluded(_ON_DEMAND if block.sent else block.why).record()
            records.append(SkillBody.model_validate(record | {"on_demand": block.sent}))
    return records


def _without_header(text: str) -> str:
    """The skill's own block has the header. Its lines stay, empty, for the numbering."""
    try:
        body = frontmatter.parse(text).body.strip()
    except Unreadable:
        return text
    return "\n" * text.count("\n", 0, text.rfind(body)) + body


def search(blocks: list[BlockRecord], phrase: str) -> list[Match]:
    wanted = _folded(phrase)
    matches = (Match(block, _matching_lines(block.text, wanted)) for block in blocks)
    return [match for match in matches if match.lines]


def span(line: str, phrase: str) -> tuple[int, int]:
    """Where in a matching line the phrase stands. Folding changes lengths, hence the search."""

    def folded_length(index: int) -> int:
        return len(_folded(line[:index]))

    wanted, indexes = _folded(phrase), range(len(line) + 1)
    start = _folded(line).find(wanted)
    return (
        bisect_right(indexes, start, key=folded_length) - 1,
        bisect_left(indexes, start + len(wanted), key=folded_length),
    )


def _matching_lines(text: str, wanted: str) -> list[Line]:
    found = []
    for number, line in enumerate(text.split("\n"), 1):
        for spelling in (_ENTITY.sub(lambda entity: html.unescape(entity[0]), line), line):
            if wanted in _folded(spelling):
                found.append(Line(number, spelling))
                break
    return found


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
