"""Find a phrase in the layers, however it is spelt there."""

import html
import re
import unicodedata
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from agent_entry.trace.records import BlockRecord

# What `context.markup` writes. A full unescape would also take the `&copy` of a URL.
_ENTITY = re.compile("&(?:amp|lt|gt|quot|#10|#13);")


class Line(NamedTuple):
    number: int
    text: str


class Match(NamedTuple):
    block: BlockRecord
    lines: list[Line]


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
