"""Find an episode's keywords, or a member's name, in a message in any script."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from agent_entry.runtime.text import lazy_regex

# Only the two ends of a longer message are searched.
_END_CHARS = 100_000

# In scripts without spaces, or with attached particles (Korean), each character counts as a word.
_UNSPACED = lazy_regex(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff]"
)
# Hebrew and Arabic vowel points, the Arabic stretch, emoji style selectors and Turkish İ's dot.
_OPTIONAL = lazy_regex(
    "[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u0652\u0640\ufe0e\ufe0f\u0307]"
)
# Accents on Latin, Greek and Cyrillic letters. Unicode does not decompose the four listed letters.
_ACCENTS = dict.fromkeys(range(0x300, 0x370)) | str.maketrans("øłđı", "oldi")
# Arabic is often typed with a bare alef in place of these.
_ALEFS = str.maketrans("أإآٱ", "اااا")
# A keyword of at least 4 letters also matches with an ending of up to 3 letters.
_SHORTEST_STEM, _LONGEST_ENDING = 4, 3
_PREFIX = lazy_regex("ו?(?:כש|מש|ש)?[בכלמ]?ה?|[وف]?(?:[بكل]|[بك]?ال|لل)?")
_MAX_PREFIX = 4
_ASCII_WORD = lazy_regex("[a-z0-9]+")
_PLURALS = (
    (lazy_regex(r"([a-z0-9]{2,})(?<!s)s"), ""),
    (lazy_regex(r"([a-z]+(?:[sxzo]|ch|sh))es"), ""),
    (lazy_regex(r"([a-z]{2,})ies"), "y"),
)


class _Splitter(dict[int, str]):
    """A `str.translate` table that puts spaces between words, filled in as characters turn up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if _OPTIONAL.match(character) or (category == "Cf" and character != "\u200b"):
            self[code] = ""
        elif category[0] in "LMN" and not _UNSPACED.match(character):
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
    return tuple(plain.translate(_ALEFS).translate(_SPLITTER).split())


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
