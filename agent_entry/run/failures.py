"""Tell failures apart, by HTTP status and the provider's own error."""

import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum

from agent_entry.settings import Leg


class Kind(Enum):
    """Each value opens an error. Only the first six hold a keyword that the host looks for."""

    AUTHENTICATION = "Authentication failed (unauthorized: check the API key)"
    BAD_KEY = "The API key is not valid (unauthorized)"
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
    STUCK_TOOL = "A tool was still running when its time was up"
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
    r"insufficient[ _](?:quota|funds|balance|credit)"
    r"|quota[ _](?:\w+ ){0,2}(?:exceeded|exhausted|reached)"
    r"|exceeded (?:\w+ ){0,3}quota|credit balance|(?:out of|more|no) (?:credits|budget|quota)"
    r"|billing|payment required|(?:key|usage|spend(?:ing)?) ?limit",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate.?limit|too many requests", re.IGNORECASE)
_BAD_KEY = re.compile(r"api.key.(?:not.valid|invalid|expired)", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context[ _](?:length|window|size)|(?:prompt|input) (?:is )?too long|request_too_large"
    r"|too many tokens|maximum (?:prompt|input) length|token count.{0,40}exceeds",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"refus|content_filter|sensitive|safety|prohibited|recitation|malformed|blocklist",
    re.IGNORECASE,
)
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


def provider_failure(
    leg: Leg, error: str, raw_stop: str, status: int | None, retry_after: str | None
) -> Failure:
    if status is None or status < 400:
        opening = _OPENING_STATUS.match(error) if status is None else None
        status = int(opening[1]) if opening else None
    wait = _seconds(retry_after)
    named = _ERROR_TYPE.search(error)
    kind = _kind(
        status or (_STATUS_BY_TYPE[named[1]] if named else None),
        error,
        raw_stop,
        told_to_wait=wait is not None,
    )
    return Failure(kind, leg, error, status, wait)


def _kind(status: int | None, error: str, raw_stop: str, *, told_to_wait: bool) -> Kind:
    # A rate limit often ends with a link to the billing page.
    error = re.sub(r"https?://[^\s\"]+", "", error)
    if _REFUSAL.search(raw_stop) or (status is None and "prompt blocked" in error):
        return Kind.UNUSABLE
    if status == 429 and told_to_wait and "insufficient_quota" not in error:
        return Kind.RATE_LIMIT
    if status == 402 or _BILLING.search(error):
        return Kind.BILLING
    if status in (401, 403):
        return Kind.AUTHENTICATION
    if status == 429 or (status is None and _RATE_LIMIT.search(error)):
        return Kind.RATE_LIMIT
    if status == 413 or _OVERFLOW.search(error):
        return Kind.OVERFLOW
    if status is None or status == 408 or status >= 500:
        return Kind.OUTAGE
    return Kind.BAD_KEY if _BAD_KEY.search(error) else Kind.REJECTED


def summary_failure(leg: Leg, error: str) -> Failure | None:
    """If the window stayed full because the request for a summary failed, that is the cause."""
    failure = provider_failure(leg, error.rpartition(" failed: ")[2], "", None, None)
    return failure if failure.status else None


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
