"""Find a phrase in a text, ignoring typography and spacing. Used by tests, `blame` and `--grep`."""

import html
import re
import signal
import unicodedata
from bisect import bisect_left, bisect_right

from agent_entry.runtime.errors import EntryError

_REGEX_SECONDS = 1

# What `prompt.markup` writes. A full unescape would also take the `&copy` of a URL.
_ENTITY = re.compile("&(?:amp|lt|gt|quot|#10|#13);")
# Soft hyphens, zero-width characters, direction marks and variation selectors.
_INVISIBLE = re.compile("[\xad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff]")
_SPACE = re.compile(r"[^\S\n]")
_TYPOGRAPHY = str.maketrans("‘’ʼ“”‐‑–−", "'''\"\"----")


class SlowRegex(EntryError):
    def __init__(self, regex: str) -> None:
        super().__init__(
            f"The regular expression {regex} did not finish within {_REGEX_SECONDS} second. "
            r"Rewrite it so that no repeated group, such as (\w+)+, has a repeat inside it."
        )


def search(regex: str, text: str) -> bool:
    """Search for a person's regex, or raise `SlowRegex`.

    Call this in the main thread. Only a signal can stop a search, and no other thread gets one.
    """

    def give_up(*_: object) -> None:
        raise SlowRegex(regex)

    # This timer counts processor time, so a busy machine does not set it off.
    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _REGEX_SECONDS)
    try:
        return bool(re.search(regex, text))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def contains(text: str, phrase: str, *, any_case: bool = False, word_start: bool = False) -> bool:
    normal, pattern = _prepared(text, phrase, any_case)
    start = r"(?<!\w)" if word_start and phrase[:1].isalnum() else ""
    return bool(re.search(start + pattern, normal)) or (phrase in text and not start)


def equals(text: str, phrase: str) -> bool:
    normal, pattern = _prepared(text.strip(), phrase.strip(), any_case=False)
    return bool(re.fullmatch(pattern, normal.strip()))


def has_match(text: str, regex: str) -> bool:
    """Return whether `regex` matches the text, either as it is or lightly normalized.

    The text is normalized less than for a phrase, because a regex may test the typography itself.
    """
    plain = unicodedata.normalize("NFC", _SPACE.sub(" ", _INVISIBLE.sub("", text)))
    spellings = (text, plain, plain.translate(_TYPOGRAPHY), unicodedata.normalize("NFD", plain))
    # Try NFD only if the pattern is decomposed: `\bcafe\b` must not match a decomposed "café".
    is_decomposed = not unicodedata.is_normalized("NFC", regex)
    return any(search(regex, one) for one in spellings[: 4 if is_decomposed else 3])


def spellings(prompt: str) -> tuple[str, str]:
    """Return a prompt's text unescaped, and as it was sent. Both have the same line numbers."""
    return _ENTITY.sub(lambda found: html.unescape(found[0]).replace("\n", " "), prompt), prompt


def matching_lines(prompt: str, phrase: str) -> dict[int, str]:
    """Return the lines that a match of the phrase touches, by line number, ignoring case."""
    found: dict[int, str] = {}
    for text in dict.fromkeys(reversed(spellings(prompt))):
        normal, pattern = _prepared(text, phrase, any_case=True)
        lines, first, counted_to = text.split("\n"), 0, 0
        for match in re.finditer(pattern, normal):
            first += normal.count("\n", counted_to, match.start())
            counted_to = match.start()
            for index in range(first, first + match[0].count("\n") + 1):
                found[index + 1] = lines[index]
    return dict(sorted(found.items()))


def normalized(text: str, *, any_case: bool = False) -> str:
    """Normalize Unicode forms, quotes, dashes and spaces. Line breaks are kept."""
    if any_case:
        text = unicodedata.normalize("NFKC", text).casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).translate(_TYPOGRAPHY)
    return re.sub(r"[^\S\n]+", " ", text)


def _prepared(text: str, phrase: str, any_case: bool) -> tuple[str, str]:
    """Return the normalized text, and a regex that finds the phrase in it."""
    phrase = phrase.rstrip("\n")  # YAML's `>` and `|` add one.
    if not any(map(str.isalnum, phrase)):  # Only symbols or spaces, so match them literally.
        # An emoji is the same with and without its variation selector.
        return text.replace("\ufe0f", ""), re.escape(phrase.replace("\ufe0f", "") or phrase)
    pieces = re.split(r"(\s+)", normalized(phrase, any_case=any_case))
    # A space in the phrase also matches a line break. A line break matches only a line break.
    pattern = "".join(
        r" ?\n\s*" if "\n" in piece else r"\s+" if piece == " " else re.escape(piece)
        for piece in pieces
    )
    return normalized(text, any_case=any_case), pattern


def span(line: str, phrase: str) -> tuple[int, int]:
    """Locate the phrase in a matching line. Normalising changes lengths, hence the bisection."""

    def folded_length(index: int) -> int:
        return len(normalized(line[:index], any_case=True))

    wanted, indexes = normalized(phrase, any_case=True), range(len(line) + 1)
    if (start := normalized(line, any_case=True).find(wanted)) < 0:  # It runs over a line's end.
        return 0, 0
    return (
        bisect_right(indexes, start, key=folded_length) - 1,
        bisect_left(indexes, start + len(wanted), key=folded_length),
    )
