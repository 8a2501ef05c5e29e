"""The result that the host gets, and how a signal or an exception becomes one.

The host picks what to tell its user by looking for status codes and keywords in our error. A stray
"line 403" would make it announce an authentication failure, so such words are blanked out.
"""

import errno
import os
import re
import signal
from pathlib import Path
from types import FrameType
from typing import Required, TypedDict

from agent_entry.runtime.errors import EntryError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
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


class Usage(TypedDict, total=False):
    inputTokens: int
    outputTokens: int
    cacheReadTokens: int
    cacheWriteTokens: int
    totalTokens: int
    cost: float
    # Of the model that answered.
    model: str
    provider: str


class Result(TypedDict, total=False):
    """The result of a run. It has `reply` if `ok` is true, and `error` otherwise."""

    ok: Required[bool]
    reply: str
    error: str
    usage: Usage


class Stopped(BaseException):
    """Raised on a stop signal. It is a BaseException, so `except Exception` cannot swallow it."""

    def __init__(self, number: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"The run was stopped by {name} before it had an answer.")


def stop_on_signals() -> None:
    def stop(number: int, _frame: FrameType | None) -> None:
        hold_signals()
        raise Stopped(number)

    for number in STOP_SIGNALS:
        signal.signal(number, stop)


def hold_signals() -> None:
    """Block the stop signals, once the result is decided and only has to be written."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def failed(error: str) -> Result:
    return {"ok": False, "error": one_line(error)}


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, EntryError | Stopped):
        return neutral(str(error))
    import traceback  # Imported late, because this module's imports delay pi's start.

    # Any other exception's own message may quote chat text or a secret.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name} L{frame.lineno}"
    if isinstance(error, ImportError):
        return (
            f"agent-entry cannot import {error.name or 'a module'} ({place}). "
            "Reinstall it, or rebuild the image."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        # A failed write has no file name, and the run's own files are all temporary ones.
        folder = os.path.dirname(error.filename or "") or os.environ.get("TMPDIR") or "/tmp"
        return neutral(f"{folder} is full. Give it more room.")
    if isinstance(error, OSError) and error.strerror:
        return (
            f"The system refused an operation: {error.strerror} ({place}). "
            "Check the container's mounts, disk and limits."
        )
    return f"agent-entry crashed with {type(error).__name__} ({place}). Please report this."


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
