"""What is to be forgotten, and which lines and files that means."""

import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Self

from agent_entry.cli.project.reverting import headings, is_heading
from agent_entry.runtime import matching
from agent_entry.runtime.prompt import people
from agent_entry.runtime.record.history_scan import KNOWLEDGE
from agent_entry.runtime.text import decode

FORGOTTEN = "(forgotten)"

_NAME_WORD = re.compile(r"[^\W\d_](?:[\w'-]*\w)?")
# Markdown's, which may begin or end inside a phrase.
_EMPHASIS = re.compile(r"[*_`]+")
_LINE_START = re.compile(r"\s*(?:[#>*+-]+\s+)?")
# A shorter first word may be a title, as in "Dr Lee".
_SHORTEST_FIRST_NAME = 3


@dataclass(frozen=True)
class Subject:
    """A text, or a member, who is found by id and by name."""

    text: str = ""
    member: str = ""
    names: tuple[str, ...] = ()
    # Parts of the member's name that may mean someone or something else.
    doubtful: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        return f"{people.NOTES_FOLDER}/{self.member.replace('/', '_')}.md"

    def among(self, callers: Collection[tuple[str | None, str | None]], sample: str) -> Self:
        """Give a member the names that mean only them, in a space with these ids and names.

        `sample` is text from that space. It shows whether a name is also a common word there.
        """
        own, others = [], ""
        for caller, name in callers:
            words = _NAME_WORD.findall(matching.normalized(name or ""))
            own += [words] if words and caller == self.member else []
            others += "" if caller == self.member else f" {_folded(' '.join(words))} "
        full = {" ".join(words) for words in own}
        first = {words[0] for words in own if len(words[0]) >= _SHORTEST_FIRST_NAME}

        def is_sure(name: str) -> bool:
            in_prose = len(re.findall(rf"\w {re.escape(name.lower())} \w", sample))
            is_common = name.lower() != name.upper() and 4 * in_prose > sample.count(name.title())
            return len(name) > 1 and not is_common and f" {_folded(name)} " not in others

        names = set(filter(is_sure, full | first))
        doubtful = {word for words in own for word in words} - names
        return replace(self, names=tuple(sorted(names)), doubtful=tuple(sorted(doubtful)))

    def matching_lines(self, text: str) -> set[int]:
        if self.text:
            spellings = {text, _EMPHASIS.sub("", text)}
            return {n - 1 for one in spellings for n in matching.matching_lines(one, self.text)}
        normal = matching.normalized(text)
        if not self._pattern.search(normal):
            return set()
        return {i for i, line in enumerate(normal.split("\n")) if self._pattern.search(line)}

    def may_be_in(self, line: str) -> bool:
        return bool(self.doubtful and _as_words(self.doubtful).search(matching.normalized(line)))

    def scrub(self, data: bytes) -> tuple[bytes, list[str]]:
        """Return a text without the lines in question, and those lines.

        What stands under a member's name goes with it.
        """
        lines = (text := decode(data).text).split("\n")
        if not (found := self.matching_lines(text)):
            return data, []
        is_utf8 = json.detect_encoding(data).startswith("utf-8")
        rows = (data if is_utf8 else text.encode()).splitlines(keepends=True)
        depths, removed = list(map(len, headings(lines, with_title=True))), set(found)
        for index in found:
            section = set(_under(index, lines, depths)) - found
            if self.member:
                removed |= section
            elif section:  # Without this line, they would seem to be about the one above.
                rows[index] = _blanked(lines[index], rows[index])
                removed.remove(index)
        kept = b"".join(row for index, row in enumerate(rows) if index not in removed)
        return kept, [lines[index] for index in sorted(found | removed)]

    def owns(self, path: str) -> bool:
        """Whether a file is about the member alone: their note, or knowledge under their name."""
        stem = _folded(os.path.splitext(os.path.basename(path))[0])
        is_named = path.startswith(f"{KNOWLEDGE}/") and stem in map(_folded, self.names)
        return bool(self.member) and (path == self.note or is_named)

    def is_in_name(self, path: str) -> bool:
        name = f" {_folded(path)} "
        return any(f" {one} " in name for one in map(_folded, (self.text, *self.names)) if one)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        # A mention in chat has only the number.
        return _as_words([self.member, *re.findall(r"\d{7,}", self.member), *self.names])


def _under(index: int, lines: list[str], depths: list[int]) -> Iterator[int]:
    later = (one for one in range(index + 1, len(lines)) if lines[one].strip())
    return takewhile(lambda one: depths[one] > depths[index], later)


def _as_words(names: Iterable[str]) -> re.Pattern[str]:
    """Match whole words, in their letter case or with a capital, as a name may be Will or May."""
    spellings = sorted({one for name in names for one in (name, name.title())})
    # Chinese and Japanese have no spaces.
    return re.compile(
        "|".join(
            re.escape(one)
            if unicodedata.east_asian_width(one[0]) == "W"
            else rf"(?<!\w){re.escape(one)}(?!\w)"
            for one in spellings
        )
    )


def _blanked(line: str, row: bytes) -> bytes:
    start = found[0] if (found := _LINE_START.match(line)) else ""
    colon = ":" if is_heading(line) and not start.strip() else ""
    return f"{start}{FORGOTTEN}{colon}".encode() + row[len(row.rstrip(b"\r\n")) :]


def _folded(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", matching.normalized(text, any_case=True)))
