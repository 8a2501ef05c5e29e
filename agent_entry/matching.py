"""Find a phrase in a text, however either is spelt. Tests, `blame` and `--grep` share this."""

import html
import re
import unicodedata

# What `context.markup` writes. A full unescape would also take the `&copy` of a URL.
_ENTITY = re.compile("&(?:amp|lt|gt|quot|#10|#13);")
# Soft hyphens, zero-width characters, direction marks and variation selectors.
_INVISIBLE = re.compile("[\xad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe0e\ufe0f\ufeff]")
_SPACE = re.compile(r"[^\S\n]")
_TYPOGRAPHY = str.maketrans("‘’ʼ“”‐‑–−", "'''\"\"----")


def contains(text: str, phrase: str, *, any_case: bool = False, word_start: bool = False) -> bool:
    normal, pattern = _prepared(text, phrase, any_case)
    start = r"(?<!\w)" if word_start and phrase[:1].isalnum() else ""
    return bool(re.search(start + pattern, normal)) or (phrase in text and not start)


def equals(text: str, phrase: str) -> bool:
    normal, pattern = _prepared(text.strip(), phrase.strip(), any_case=False)
    return bool(re.fullmatch(pattern, normal.strip()))


def has_match(text: str, regex: str) -> bool:
    """A regular expression may be about the typography itself, so less is folded for it."""
    plain = unicodedata.normalize("NFC", _SPACE.sub(" ", _INVISIBLE.sub("", text)))
    spellings = (text, plain, plain.translate(_TYPOGRAPHY), unicodedata.normalize("NFD", plain))
    # Only for a pattern that was typed so: `\bcafe\b` must not match a decomposed "café".
    is_decomposed = not unicodedata.is_normalized("NFC", regex)
    return any(re.search(regex, one) for one in spellings[: 4 if is_decomposed else 3])


def spellings(prompt: str) -> tuple[str, str]:
    """A prompt's text as its authors wrote it, and as it was sent. Both have the same lines."""
    return _ENTITY.sub(lambda found: html.unescape(found[0]).replace("\n", " "), prompt), prompt


def matching_lines(prompt: str, phrase: str) -> dict[int, str]:
    """By number, the lines that hold the phrase or a part of it, in any letter case."""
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
    """With one spelling for what reads the same. Line breaks stay."""
    if any_case:
        text = unicodedata.normalize("NFKC", text).casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).translate(_TYPOGRAPHY)
    return re.sub(r"[^\S\n]+", " ", text)


def _prepared(text: str, phrase: str, any_case: bool) -> tuple[str, str]:
    """The text to search, and the pattern to search it for."""
    phrase = phrase.rstrip("\n")  # YAML's `>` and `|` add one.
    if not any(map(str.isalnum, phrase)):  # It is about those very characters.
        # An emoji is the same with and without its variation selector.
        return text.replace("\ufe0f", ""), re.escape(phrase.replace("\ufe0f", "") or phrase)
    pieces = re.split(r"(\s+)", normalized(phrase, any_case=any_case))
    # A space also matches a line break, but a line break is meant.
    pattern = "".join(
        r" ?\n\s*" if "\n" in piece else r"\s+" if piece == " " else re.escape(piece)
        for piece in pieces
    )
    return normalized(text, any_case=any_case), pattern
