"""Tell failures apart, and word them so that the host shows its user the right message."""

import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum

from agent_entry.host.keywords import one_line, without_keywords
from agent_entry.settings import Leg
from agent_entry.trace.redact import Redactor


class Kind(Enum):
    """Each value opens an error. Only the first five hold a keyword that the host looks for."""

    AUTHENTICATION = "Authentication failed (unauthorized: check the API key)"
    BILLING = "Quota or billing limit reached (check credits and payment)"
    RATE_LIMIT = "Rate limit reached (too many requests)"
    OUTAGE = "Provider outage or timeout"
    SILENCE = "Timeout while the model was silent"
    OVERFLOW = "Context overflow: the prompt is too long for the model"
    REJECTED = "The provider rejected the request"
    NO_KEY = "No key is set for the provider (set it on the host, with the MERCURY_ prefix)"
    UNKNOWN_PROVIDER = "pi does not know the provider (correct MODEL_CHAIN or MODEL_PROVIDERS)"
    UNUSABLE = "The model gave no usable answer"
    CRASH = "pi ended without an answer"
    DEADLINE = "The run reached its deadline before the answer was ready"
    LOST_SESSION = "pi's session is gone, and starting again could repeat an action"


@dataclass(frozen=True)
class Failure:
    kind: Kind
    leg: Leg
    detail: str = ""
    status: int | None = None
    retry_after: float | None = None


_BILLING = re.compile(
    r"quota|billing|credit|insufficient[ _](?:funds|balance)|payment|out of budget"
    r"|(?:key|usage|spend(?:ing)?) ?limit",
    re.IGNORECASE,
)
_OVERFLOW = re.compile(
    r"context[ _](?:length|window|size)|(?:prompt|input) (?:is )?too long|request_too_large"
    r"|too many tokens|maximum (?:prompt|input) length|token count.{0,40}exceeds",
    re.IGNORECASE,
)
_REFUSAL = re.compile(r"refus|content_filter|sensitive|safety|prohibited", re.IGNORECASE)
# pi opens its message with the status, or with the provider's own error object.
_OPENING_STATUS = re.compile(
    r'(?:[\w -]{0,40}error \(|\{\W*error\W.{0,40}?code\\?": ?)?([45]\d\d)\b', re.DOTALL
)
# An error inside a stream comes after status 200, and has only its type to go by.
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_ERROR_TYPE = re.compile(rf'"(?:type|code)":\s*"({"|".join(_STATUS_BY_TYPE)})"')
_MESSAGE_FIELD = re.compile(r'"message":\s*"((?:[^"\\]|\\.)+)')
_DETAIL_CHARS = 220
_QUOTE_CHARS = 20


def provider_failure(
    leg: Leg, error: str, raw_stop: str, status: int | None, retry_after: str | None
) -> Failure:
    if status is None or status < 400:
        opening = _OPENING_STATUS.match(error) if status is None else None
        status = int(opening[1]) if opening else None
    named = _ERROR_TYPE.search(error)
    kind = _kind(status or (_STATUS_BY_TYPE[named[1]] if named else None), error, raw_stop)
    return Failure(kind, leg, error, status, _seconds(retry_after))


def _kind(status: int | None, error: str, raw_stop: str) -> Kind:
    if _REFUSAL.search(raw_stop):
        return Kind.UNUSABLE
    if status == 402 or _BILLING.search(error):
        return Kind.BILLING
    if status in (401, 403):
        return Kind.AUTHENTICATION
    if status == 429:
        return Kind.RATE_LIMIT
    if status == 413 or _OVERFLOW.search(error):
        return Kind.OVERFLOW
    return Kind.OUTAGE if status is None or status == 408 or status >= 500 else Kind.REJECTED


def _seconds(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    try:
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return None


def exit_failure(leg: Leg, exit_code: int | None, stderr: str) -> Failure:
    """pi ended with no last message, so its stderr is all there is."""
    if exit_code == 1 and re.search(r"^(Error: )?No API key", stderr, re.MULTILINE):
        return Failure(Kind.NO_KEY, leg)
    lines = [line for line in stderr.split("\n") if line.strip() and not line.startswith(" ")]
    if exit_code == 1 and re.search(
        r"^(Error: )?(Unknown provider|Model .* not found)", stderr, re.MULTILINE
    ):
        return Failure(Kind.UNKNOWN_PROVIDER, leg, stderr)
    errors = [line for line in lines if "error" in line.lower()] or lines
    return Failure(Kind.CRASH, leg, " ".join([f"exit status {exit_code}.", *errors[-1:]]))


def describe(failures: list[Failure], redactor: Redactor, chat: str) -> str:
    """One line on why no leg answered."""
    # A fallback that was never set up says less than the model that really failed.
    telling = [f for f in failures if f.kind not in (Kind.NO_KEY, Kind.UNKNOWN_PROVIDER)]
    failure = (telling or failures)[-1]
    label = failure.kind.value
    status = f", {_status(failure)}" if failure.status else ""
    detail = _detail(redactor.text(failure.detail), chat)
    others = ", ".join(dict.fromkeys(str(f.leg) for f in failures if f.leg != failure.leg))
    rest = (f": {detail.rstrip('.')}" if detail else "") + (
        f". Also failed: {others}" if others else ""
    )
    leg = without_keywords(str(failure.leg))
    return f"{label} [{leg}{status}]{without_keywords(rest, keep=label)}."


def _status(failure: Failure) -> str:
    # Joined to "HTTP", the number is still there to read, but no longer a keyword.
    misleading = failure.kind is Kind.BILLING and failure.status in (401, 403)
    return f"HTTP{'' if misleading else ' '}{failure.status}"


def _detail(error: str, chat: str) -> str:
    """The provider's own words, unless they quote the conversation."""
    message = _MESSAGE_FIELD.search(error)
    detail = one_line(message[1] if message else re.sub(r"^\d{3}:? ", "", error), _DETAIL_CHARS)
    spoken = " ".join(chat.split())
    windows = (detail[i : i + _QUOTE_CHARS] for i in range(len(detail) - _QUOTE_CHARS + 1))
    last_line = chat.rpartition("\n")[2].strip()
    if any(window in spoken for window in windows) or (len(last_line) > 5 and last_line in detail):
        return "its message quotes the chat, so only a trace holds it"
    return detail
