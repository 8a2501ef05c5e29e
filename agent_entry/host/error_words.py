"""Keep the host from misclassifying our error messages.

The host picks what to tell its user by looking for status codes and keywords in our error. A stray
"line 403" would make it announce an authentication failure.
"""

import re

MAX_ERROR_CHARS = 499

# The host's error classes, in the order in which it tries them.
_CLASSES = (
    r"\b40[13]\b|(?:invalid|incorrect) api key|no api key found|authentication failed"
    r"|invalid authentication|unauthorized|access denied",
    r"quota|billing|(?:usage|spending) limit",
    r"\b402\b|(?:insufficient|not enough|purchase(?: more)?|no) credit",
    r"\b429\b|rate[ _]limit",
    r"\b50[234]\b|timeout|timed out|ETIMEDOUT|ECONNRESET|temporarily unavailable|overload"
    r"|service unavailable|bad gateway",
)


def without_keywords(text: str, keep: str = "") -> str:
    """Blank out the host's keywords, or only those that outrank a keyword in `keep`."""
    for words in _CLASSES:
        if re.search(words, keep, re.IGNORECASE):
            break
        text = re.sub(words, "…", text, flags=re.IGNORECASE)
    return text


def neutral(own_error: str) -> str:
    """Blank out the host's keywords in one of our own errors, where a path or name may hold one.

    Names of environment variables are kept, because the operator needs them to fix the problem.
    """
    pieces = re.split(r"\b([A-Z]+(?:_[A-Z]+)+)\b", own_error)
    return "".join(
        text if index % 2 else without_keywords(text) for index, text in enumerate(pieces)
    )


def one_line(text: str, limit: int = MAX_ERROR_CHARS) -> str:
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: 4 * limit]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
