"""Classify a failure by HTTP status and the provider's error, and word it for the host."""

import json
import re
import tempfile
import time
from collections.abc import Collection, Container
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.pi.catalogue import provider_name
from agent_entry.runtime.pi.events import Response
from agent_entry.runtime.pi.keys import key_variable
from agent_entry.runtime.prompt.layers import Prompts, estimate_tokens
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.result import one_line, without_keywords
from agent_entry.runtime.settings import Model


class FailureKind(Enum):
    """The class of a failure. Each value is the start of the error message.

    Only the first six contain a keyword that the host looks for.
    """

    AUTHENTICATION = "Authentication failed (unauthorized: check the API key)"
    BAD_KEY = "The API key is not valid (unauthorized)"
    BILLING = "Quota or billing limit reached (check credits and payment)"
    RATE_LIMIT = "Rate limit reached (too many requests)"
    OUTAGE = "Provider outage or timeout"
    SILENCE = "Timeout while the model was silent"
    OVERFLOW = "Context overflow: the prompt is too long for the model"
    REJECTED = "The provider rejected the request"
    CERTIFICATE = "The server's certificate is not trusted"
    NO_KEY = "No key is set for the provider (set it on the host, with the MERCURY_ prefix)"
    UNKNOWN_PROVIDER = "pi does not know the provider (correct MODEL_CHAIN or MODEL_PROVIDERS)"
    UNUSABLE = "The model gave no usable answer"
    CRASH = "pi ended without an answer"
    STUCK_TOOL = "A tool was still running when its time was up"
    DEADLINE = "The run reached its deadline before the answer was ready"
    LOST_SESSION = "pi's session is gone, and starting again could repeat an action"
    DISK_FULL = "pi cannot write its files"


KEY_REFUSED = (FailureKind.AUTHENTICATION, FailureKind.BAD_KEY)
NOT_SET_UP = (FailureKind.NO_KEY, FailureKind.UNKNOWN_PROVIDER)


class Failure(NamedTuple):
    kind: FailureKind
    model: Model
    detail: str = ""
    status: int | None = None
    retry_after: float | None = None
    # Tells apart the failures of one kind that are handled differently.
    code: str = ""

    @property
    def too_large(self) -> bool:
        """Whether the request was too large in bytes, as opposed to tokens."""
        return self.kind is FailureKind.OVERFLOW and (
            self.status == 413 or "too_large" in self.detail
        )


class FailureRule(NamedTuple):
    name: str
    kind: FailureKind
    # 0 means no status: a lost connection, or an error inside a stream that gives no status.
    statuses: Container[int]
    words: str = ""
    # One of `Response.signs`, or "wait" if the provider asks for a wait of under an hour.
    sign: str = ""


_ANY, _CLIENTS = range(600), range(500)

# The first matching rule wins. `words` is searched for in the provider's error, ignoring case.
RULES = (
    FailureRule("disk", FailureKind.DISK_FULL, [0], r"^(?:ENOSPC|EDQUOT)\b"),
    FailureRule(
        "certificate",
        FailureKind.CERTIFICATE,
        [0],
        r"self.signed cert|unable to (?:get|verify).{0,20}cert|certificate has expired"
        r"|ERR_TLS_CERT",
    ),
    FailureRule(
        "stopped",
        FailureKind.UNUSABLE,
        [0, 400],
        r"Provider (?:stopped with|finish_reason): (?!(?:network_)?error\b)|prompt blocked"
        r"|invalid_prompt|tool call validation failed|tool_use_failed",
    ),
    FailureRule(
        "no tool support", FailureKind.REJECTED, _ANY, r"requires --jinja|not support tool"
    ),
    FailureRule("web page", FailureKind.REJECTED, [403], r"<(?:!doctype )?html"),
    FailureRule(
        "spent",
        FailureKind.BILLING,
        _ANY,
        r"insufficient[ _](?:quota|funds|balance|credit)|balance is too low|budget_exceeded"
        r"|crossed budget|budget has been exceeded|(?:out of|more|no) (?:credits|budget|quota)",
    ),
    FailureRule("daily quota", FailureKind.BILLING, [429], r"quotaId\W+\w*PerDay"),
    FailureRule("told to wait", FailureKind.RATE_LIMIT, [429], sign="wait"),
    FailureRule("minute's quota", FailureKind.RATE_LIMIT, [429], r"per[ _]?min"),
    FailureRule("payment", FailureKind.BILLING, [402]),
    FailureRule("spent plan", FailureKind.BILLING, _CLIENTS, sign="spent"),
    FailureRule(
        "quota",
        FailureKind.BILLING,
        _CLIENTS,
        r"quota[ _](?:\w+ ){0,2}(?:exceeded|exhausted|reached)|exceeded (?:\w+ ){0,3}quota"
        r"|credit balance|payment required|extra usage|(?:key|usage|spend(?:ing)?) ?limit",
    ),
    FailureRule("unauthorized", FailureKind.AUTHENTICATION, [401]),
    FailureRule(
        "flagged", FailureKind.REJECTED, [403], r"flagged|moderation|region|country|location"
    ),
    FailureRule(
        "forbidden key",
        FailureKind.AUTHENTICATION,
        [403],
        r"api.?key|\bkey\b|\btoken\b|credential|authenticat|unregistered caller",
    ),
    FailureRule("too many requests", FailureKind.RATE_LIMIT, [429]),
    FailureRule(
        "throttled", FailureKind.RATE_LIMIT, [0], r"rate.?limit|too many requests|throttling"
    ),
    FailureRule("too large", FailureKind.OVERFLOW, [413]),
    FailureRule("too long", FailureKind.OVERFLOW, _ANY, sign="overflow"),
    FailureRule(
        "names the window", FailureKind.OVERFLOW, _ANY, r"context[ _](?:length|window|size)"
    ),
    FailureRule("down", FailureKind.OUTAGE, [0, 408, *range(500, 600)]),
    FailureRule("bad key", FailureKind.BAD_KEY, _CLIENTS, r"api.key.(?:not.valid|invalid|expired)"),
    FailureRule("other", FailureKind.REJECTED, _ANY),
)

_REFUSAL = r"refus|content_filter|sensitive|safety|prohibited|recitation|malformed|blocklist"
# pi starts its message with the status. A JSON error object has the status in `code`.
_OPENING_STATUS = r"(?:[\w -]{0,40}error \(|got status: )?([45]\d\d)\b"
_CODE = r"""\{.*?code\\*": ?\\*"?([45]\d\d)\b"""
# An error inside a stream comes after status 200, and may have only its type to go by.
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_ERROR_TYPE = rf'"(?:type|code)":\s*"({"|".join(_STATUS_BY_TYPE)})"'
_RETRY_DELAY = r"retryDelay\W+([0-9.]+)s"
_HOUR_SECONDS = 3600
_TRUST_IT = (
    "{problem}. If the server is yours, renew it or put its CA in global/.pi/ca.pem, and set "
    f"{PREFIX}NODE_EXTRA_CA_CERTS=/home/mercury/.pi/agent/.pi/ca.pem"
)
# What pi keeps free in the window, beside the prompt and the answer.
PI_MARGIN_TOKENS = 4096


def response_failure(model: Model, response: Response) -> Failure:
    error, status = response.error, response.status
    if status is None or status < 400:
        opening = re.match(_OPENING_STATUS, error) if status is None else None
        named = opening or re.search(_CODE, error[:8000], re.DOTALL)
        status = int(named[1]) if named else None
    delay = re.search(_RETRY_DELAY, error)
    wait = _seconds(response.retry_after or (delay[1] if delay else None))
    if re.search(_REFUSAL, response.providers_reason, re.IGNORECASE):
        return Failure(FailureKind.UNUSABLE, model, error, status)
    is_brief = wait is not None and wait < _HOUR_SECONDS
    kind = rule_for(status, error, (*response.signs, "wait") if is_brief else response.signs).kind
    if kind is FailureKind.DISK_FULL:
        return _disk_full(model)
    if kind is FailureKind.CERTIFICATE:
        return Failure(kind, model, _TRUST_IT.format(problem=error.rpartition(": ")[2][:60]))
    return Failure(kind, model, error, status, wait)


def rule_for(status: int | None, error: str, signs: Collection[str]) -> FailureRule:
    typed = re.search(_ERROR_TYPE, error)
    status = status or (_STATUS_BY_TYPE[typed[1]] if typed else 0)
    # A rate limit often ends with a link to the billing page.
    said = re.sub(r"https?://[^\s\"]+", "", error)
    possible = (rule for rule in RULES if status in rule.statuses and rule.sign in ("", *signs))
    return next((r for r in possible if re.search(r.words, said, re.IGNORECASE)), RULES[-1])


def summary_failure(model: Model, error: str) -> Failure | None:
    """Return the failure of a summary request, if that is why the context window stayed full.

    A summary that was rejected may itself have been too long, so the overflow stands.
    """
    failure = response_failure(model, Response("error", error=error.rpartition(" failed: ")[2]))
    return failure if failure.status and failure.kind is not FailureKind.REJECTED else None


def cramped(model: Model, window: int, room: int, prompts: Prompts) -> Failure:
    tokens = sum(map(estimate_tokens, prompts))
    return Failure(
        FailureKind.OVERFLOW,
        model,
        f"the window is {window:,} tokens, pi reserves {PI_MARGIN_TOKENS:,} and the prompts "
        f"take about {tokens:,} before tools, which left {room:,} for the answer. Raise the "
        "server's window, and contextWindow in MODEL_PROVIDERS",
    )


def exit_failure(model: Model, exit_code: int | None, stderr: str) -> Failure:
    """Classify an exit of pi without a last message, from its exit code and stderr."""
    if exit_code == 1 and re.search(r"^(Error: )?No API key", stderr, re.MULTILINE):
        if variable := key_variable(provider_name(model.provider)):
            return Failure(FailureKind.NO_KEY, model, f"set {PREFIX}{variable} in .env")
        advice = 'give it an apiKey in MODEL_PROVIDERS, or "apiKey": "unused" if it needs none'
        return Failure(FailureKind.NO_KEY, model, advice)
    if exit_code == 1 and re.search(
        r"^(Error: )?(Unknown provider|Model .* not found)", stderr, re.MULTILINE
    ):
        return Failure(FailureKind.UNKNOWN_PROVIDER, model, stderr)
    if re.search("ENOSPC|EDQUOT", stderr):
        return _disk_full(model)
    lines = [line for line in stderr.split("\n") if line.strip() and not line.startswith(" ")]
    errors = [line for line in lines if "error" in line.lower()] or lines
    # bubblewrap reports a signal as 128 plus its number.
    if exit_code in (-9, 137) or "heap out of memory" in stderr:
        errors = ["It was killed, most likely at the container's memory limit. Raise that limit"]
    return Failure(FailureKind.CRASH, model, " ".join([f"exit status {exit_code}.", *errors[-1:]]))


def _disk_full(model: Model) -> Failure:
    return Failure(
        FailureKind.DISK_FULL, model, f"{tempfile.gettempdir()} is full. Give it more room"
    )


def _seconds(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    try:
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return None


_MESSAGE_FIELD = re.compile(r'"message":\s*"((?:[^"\\]|\\.)+)')
_DETAIL_CHARS = 220
_QUOTE_CHARS = 20


def describe(failures: list[Failure], redactor: Redactor, chat: str) -> str:
    """Return a one-line error that says why no model answered."""
    # A fallback that was never set up says less than the model that really failed.
    telling = [f for f in failures if f.kind not in NOT_SET_UP]
    failure = (telling or failures)[-1]
    label = failure.kind.value
    if (
        failure.kind is FailureKind.DEADLINE
    ):  # The host reads this setting's name as a timeout, rightly.
        label += " (raise agent.container_timeout_ms)"
    status = f", {_status(failure)}" if failure.status else ""
    detail = _detail(redactor.text(failure.detail), chat)
    others = ", ".join(dict.fromkeys(str(f.model) for f in failures if f.model != failure.model))
    rest = (f": {detail.rstrip('.')}" if detail else "") + (
        f". Also failed: {others}" if others else ""
    )
    model = without_keywords(str(failure.model), keep=label)
    return f"{label} [{model}{status}]{without_keywords(rest, keep=label)}."


def _status(failure: Failure) -> str:
    # "HTTP401" is still readable, but the host no longer matches it as an authentication keyword.
    misleading = failure.kind not in KEY_REFUSED and failure.status in (401, 403)
    return f"HTTP{'' if misleading else ' '}{failure.status}"


def _detail(error: str, chat: str) -> str:
    """Return the provider's error message, or a placeholder if it quotes the conversation."""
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
        return "its message quotes the chat, so it appears only in the trace"
    return detail
