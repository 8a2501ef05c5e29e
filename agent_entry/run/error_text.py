"""Word a failure so that the host shows its user the right message."""

import json
import re
from contextlib import suppress

from agent_entry.host.error_words import one_line, without_keywords
from agent_entry.run.failures import KEY_REFUSED, NOT_SET_UP, Failure
from agent_entry.trace.redact import Redactor

_MESSAGE_FIELD = re.compile(r'"message":\s*"((?:[^"\\]|\\.)+)')
_DETAIL_CHARS = 220
_QUOTE_CHARS = 20


def describe(failures: list[Failure], redactor: Redactor, chat: str) -> str:
    """One line on why no leg answered."""
    # A fallback that was never set up says less than the model that really failed.
    telling = [f for f in failures if f.kind not in NOT_SET_UP]
    failure = (telling or failures)[-1]
    label = failure.kind.value
    status = f", {_status(failure)}" if failure.status else ""
    detail = _detail(redactor.text(failure.detail), chat)
    others = ", ".join(dict.fromkeys(str(f.leg) for f in failures if f.leg != failure.leg))
    rest = (f": {detail.rstrip('.')}" if detail else "") + (
        f". Also failed: {others}" if others else ""
    )
    leg = without_keywords(str(failure.leg), keep=label)
    return f"{label} [{leg}{status}]{without_keywords(rest, keep=label)}."


def _status(failure: Failure) -> str:
    # Joined to "HTTP", the number is still there to read, but no longer a keyword.
    misleading = failure.kind not in KEY_REFUSED and failure.status in (401, 403)
    return f"HTTP{'' if misleading else ' '}{failure.status}"


def _detail(error: str, chat: str) -> str:
    """The provider's own words, unless they quote the conversation."""
    # A gateway's message may be the whole error of the server behind it.
    while message := _MESSAGE_FIELD.search(error):
        error = message[1]
        with suppress(ValueError):
            error = json.loads(f'"{error}"', strict=False)
    detail = one_line(re.sub(r"^\d{3}:? ", "", error).replace("\\n", " "), _DETAIL_CHARS)
    spoken = " ".join(chat.split())
    windows = (detail[i : i + _QUOTE_CHARS] for i in range(len(detail) - _QUOTE_CHARS + 1))
    last_line = chat.rpartition("\n")[2].strip()
    if any(window in spoken for window in windows) or (len(last_line) > 5 and last_line in detail):
        return "its message quotes the chat, so only a trace holds it"
    return detail
