"""Pick the episodes that are relevant to this message."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import frontmatter, kinds, markup
from agent_entry.runtime.prompt.files import MEGABYTE, File, Mount, Unreadable
from agent_entry.runtime.prompt.layers import Layer, estimate_tokens
from agent_entry.runtime.prompt.markup import wrap
from agent_entry.runtime.text import counted, repair

FOLDER = "knowledge/episodes"
BUDGET_TOKENS = 800
WEIGHTS = {"active": 1.0, "cooling": 0.5}

_READ_BYTES = MEGABYTE // 2
_ATTRIBUTE_CHARS = 200
# An episode cut to fewer tokens than this is of no use.
_SMALLEST_TOKENS = 60
# For the enclosing tags and the line about episodes that were left out.
_RESERVED_TOKENS = 25
_CLOSED = ("resolved", "closed", "done", "archived", "faded", "dormant", "inactive")

# Fenced code is matched only to skip it, so that a shell comment is not taken for a heading.
_HEADING = re.compile(
    r"^(```|~~~)(?s:.*?)(?:^\1|\Z)|^ {0,3}(?P<level>##?)[ \t]++(?P<text>.+)", re.MULTILINE
)
_NO_ROOM = "Shorten the summary and Current State of the matching episodes, or close some."


class _Match(NamedTuple):
    layer: Layer
    stem: str
    document: frontmatter.Frontmatter
    score: float


def episode_layers(workspace: Mount, text: str) -> list[Layer]:
    try:
        names = [name for name in workspace.names(FOLDER) if not name.startswith(".")]
    except Unreadable as error:
        return [Layer("episodes", kinds.EPISODE, workspace.source(FOLDER)).excluded(error.why)]
    message = WordIndex(text if names else "", endings=True)
    matches: list[_Match] = []
    others: list[Layer] = []
    for name in names:
        path = f"{FOLDER}/{name}"
        stem = repair(name.rpartition(".")[0] or name)
        summary, score = "", 0.0
        flaws: tuple[Notice, ...] = ()
        try:
            file = _read(workspace, path)
            flaws, document = file.flaws, frontmatter.parse(file.text)
            summary = document.text("summary")[:_ATTRIBUTE_CHARS]
            score, why = _weigh(document, message)
        except Unreadable as error:
            why = error.why
        source = workspace.source(path)
        layer = Layer(f"episode.{stem}", kinds.EPISODE, source, summary, "excluded", why, flaws)
        if score:
            matches.append(_Match(layer, stem, document, score))
        else:
            others.append(layer)
    matches.sort(
        key=lambda match: (match.score, match.document.text("last_mentioned")), reverse=True
    )
    return _within_budget(matches) + others


def _read(workspace: Mount, path: str) -> File:
    if not path.lower().endswith(".md"):
        raise Unreadable(f"Only .md files directly in {FOLDER} are read.", "Rename or move it.")
    return workspace.read(path, _READ_BYTES)


def _weigh(document: frontmatter.Frontmatter, message: "WordIndex") -> tuple[float, Notice]:
    """Return the episode's score, which is 0 if it does not match, and the reason."""
    status = document.text("status").lower()
    if status not in WEIGHTS:
        cause = f"Its status is '{markup.clip(status, 40)}'." if status else "It has no status."
        fix = "To have it sent, set status to active or cooling."
        return 0, Notice(cause, fix, fault=status not in _CLOSED)
    keywords = {phrase: item for item in document.items("keywords") if (phrase := words(item))}
    if not keywords:
        raise Unreadable("It has no keywords, so it can never match.", "Add `keywords: [a, b]`.")
    mentions = _mentions(document)
    found = sum(map(message.mentions, keywords))
    if not found:
        listed = markup.clip(", ".join(keywords.values()), 120)
        return 0, Notice(
            f"The message has none of its keywords ({listed}).", "Add words people use."
        )
    score = found / len(keywords) * WEIGHTS[status] * math.log1p(mentions)
    return score, Notice(
        f"The message has {found} of {counted(len(keywords), 'keyword')}; score {score:.2f}."
    )


def _mentions(document: frontmatter.Frontmatter) -> float:
    written = document.text("mentions")
    try:
        mentions = float(written.replace(",", "") or 1)
    except ValueError:
        mentions = 0
    if not 0 < mentions < math.inf:
        raise Unreadable(
            "Its mentions field is not a number above 0, so it can never match.",
            "Set it to 1 or more, or remove it.",
        )
    return mentions


def _within_budget(matches: list[_Match]) -> list[Layer]:
    room = BUDGET_TOKENS - _RESERVED_TOKENS
    no_room = Notice(f"Better matches used up the {BUDGET_TOKENS} tokens.", _NO_ROOM)
    layers = []
    for match in matches:
        if room >= _SMALLEST_TOKENS and (layer := _rendered(match, room)):
            room -= estimate_tokens(layer.text) + 1
            layers.append(layer)
        else:
            layers.append(match.layer.excluded(no_room))
    return wrap(layers, dropped=sum(not layer.sent for layer in layers))


def _rendered(match: _Match, room: int) -> Layer | None:
    document = match.document
    title, state = _title_and_state(document.body)
    attributes = {
        "title": title or match.stem,
        "status": document.text("status").lower(),
        "last_mentioned": document.text("last_mentioned"),
    }
    short = {name: markup.clip(value, _ATTRIBUTE_CHARS) for name, value in attributes.items()}
    body = "\n".join(filter(None, (document.text("summary"), state)))

    def render(text: str) -> str:
        return markup.element("episode", f"\n{text}\n", **short)

    kept = markup.fit(body, 4 * room, lambda text: estimate_tokens(render(text)) <= room)
    if kept is None:
        return None
    layer = replace(match.layer, text=render(kept), decision="included")
    if kept != body or short != attributes:
        cause = f"It was cut to fit the {BUDGET_TOKENS} tokens for episodes."
        return layer.clipped(Notice(cause, _NO_ROOM))
    empty = Notice("It has no summary or `## Current State`.", "Add one.", code="episode_empty")
    return layer if body else replace(layer, flaws=(*layer.flaws, empty))


def _title_and_state(body: str) -> tuple[str, str]:
    headings = [found for found in _HEADING.finditer(body) if found["level"]]
    title = next((found["text"].strip() for found in headings if found["level"] == "#"), "")
    for found, following in zip_longest(headings, headings[1:]):
        if words(found["text"])[:2] == ("current", "state"):
            return title, body[found.end() : following.start() if following else None].strip()
    return title, ""


# JOINED: Find an episode's keywords in a message, in any script.


# Only the two ends of a longer message are searched.
_END_CHARS = 100_000

# The next two patterns take milliseconds to compile, so they are compiled only for non-ASCII text.
# In scripts without spaces, or with attached particles (Korean), each character counts as a word.
_UNSPACED = (
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff]"
)
# Hebrew and Arabic vowel points, the Arabic stretch, emoji style selectors and Turkish İ's dot.
_OPTIONAL = "[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u0652\u0640\ufe0e\ufe0f\u0307]"
# Accents on Latin, Greek and Cyrillic letters. Unicode does not decompose the four listed letters.
_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | str.maketrans("øłđı", "oldi")
# A keyword of at least 4 letters also matches with an ending of up to 3 letters.
_SHORTEST_STEM, _LONGEST_ENDING = 4, 3
_PREFIX = re.compile("ו?(?:כש|מש|ש)?[בכלמ]?ה?|[وف]?(?:[بكل]|[بك]?ال|لل)?")
_MAX_PREFIX = 4
_ASCII_WORD = re.compile("[a-z0-9]+")
_PLURALS = (
    (re.compile(r"([a-z0-9]{2,})(?<!s)s"), ""),
    (re.compile(r"([a-z]+(?:[sxzo]|ch|sh))es"), ""),
    (re.compile(r"([a-z]{2,})ies"), "y"),
)


class _Splitter(dict[int, str]):
    """A `str.translate` table that puts spaces between words, filled in as characters turn up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if re.match(_OPTIONAL, character) or (category == "Cf" and character != "\u200b"):
            self[code] = ""
        elif category[0] in "LMN" and not re.match(_UNSPACED, character):
            self[code] = character
        elif category[0] in "LMN" or category == "So":
            self[code] = f" {character} "
        else:
            self[code] = " "
        return self[code]


_SPLITTER = _Splitter()


def words(text: str) -> tuple[str, ...]:
    if text.isascii():  # The same result, four times as fast.
        return tuple(_ASCII_WORD.findall(text.lower()))
    apart = unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", text).casefold())
    plain = unicodedata.normalize("NFC", apart.translate(_ACCENTS))
    return tuple(plain.translate(_SPLITTER).split())


class WordIndex:
    """A message, indexed once so that thousands of keywords can be looked up."""

    def __init__(self, text: str, *, endings: bool = False) -> None:
        """Index the words of `text`.

        With `endings`, an inflected word matches its stem: `ремонтом` mentions `ремонт`. That is
        too loose for people's names.
        """
        if len(text) > 2 * _END_CHARS:
            text = f"{text[:_END_CHARS]} {text[-_END_CHARS:]}"
        written: dict[str, set[int]] = defaultdict(set)
        for position, word in enumerate(words(text)):
            written[word].add(position)
        self._positions: dict[str, set[int]] = defaultdict(set)
        for word, positions in written.items():
            for stem in _stems(word):
                self._positions[stem] |= positions
                if endings and not any(map(str.isdigit, stem)):
                    for length in range(
                        max(_SHORTEST_STEM, len(stem) - _LONGEST_ENDING), len(stem)
                    ):
                        self._positions[stem[:length]] |= positions

    def mentions(self, phrase: tuple[str, ...]) -> bool:
        if not phrase or phrase[0] not in self._positions:
            return False
        places = [self._positions.get(word, set()) for word in phrase]
        rarest = min(range(len(places)), key=lambda index: len(places[index]))
        return any(
            all(position - rarest + offset in place for offset, place in enumerate(places))
            for position in places[rarest]
        )


def _stems(word: str) -> Iterator[str]:
    yield word
    if word.endswith("s") and len(word) < 64:
        for plural, ending in _PLURALS:
            if singular := plural.fullmatch(word):
                yield singular[1] + ending
    elif not word.isascii():
        for length in range(1, min(_MAX_PREFIX, len(word) - 2) + 1):
            if _PREFIX.fullmatch(word, 0, length):
                yield word[length:]
