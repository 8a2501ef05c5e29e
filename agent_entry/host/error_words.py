"""Keep an error from steering the host wrongly.

The host picks what to tell its user by looking for status codes and words in our error. A stray
"line 403" would have it announce an authentication failure.
"""

import re

MAX_ERROR_CHARS = 499

_STATUSES = re.compile(r"\b(?:40[123]|429|50[234])\b")
_WORDS = re.compile(
    r"authenticat\w*|unauthori[sz]ed|forbidden|(?:x-)?api[ _-]?key|quota|billing|credits?|payment"
    r"|rate[ _-]?limit\w*|too many requests|time[d ]*out",
    re.IGNORECASE,
)


def without_keywords(text: str, keep: str = "") -> str:
    """Blank out the host's keywords, except those that `keep` holds anyway."""
    keep = keep.lower()

    def blank(match: re.Match[str]) -> str:
        return match[0] if re.sub("[_-]", " ", match[0].lower()) in keep else "…"

    return _WORDS.sub(blank, _STATUSES.sub("…", text))


def neutral(own_error: str) -> str:
    """A path or a name may hold a keyword. A variable's name is kept, or it could not be fixed."""
    pieces = re.split(r"\b([A-Z]+(?:_[A-Z]+)+)\b", own_error)
    return "".join(
        text if index % 2 else without_keywords(text) for index, text in enumerate(pieces)
    )


def one_line(text: str, limit: int = MAX_ERROR_CHARS) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * limit]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
