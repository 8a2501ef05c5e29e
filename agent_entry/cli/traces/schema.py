"""The schema of a trace's lines, as they are read.

A field that is missing or of the wrong type gets its default.
"""

import math
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidatorFunctionWrapHandler,
    computed_field,
    model_validator,
)
from pydantic.alias_generators import to_camel

from agent_entry.runtime.notices import Notice

_MAX_DEPTH = 32


def _printable(value: Any, depth: int = 0) -> Any:
    """Replace with None what Python parses but cannot write back as JSON: NaN and deep nesting."""
    if depth > _MAX_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, dict):
        return {name: _printable(item, depth + 1) for name, item in value.items()}
    return [_printable(item, depth + 1) for item in value] if isinstance(value, list) else value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("it is no text")
    return value


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("no run happened then")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Count = Annotated[int, Field(ge=0, lt=10**12)]
Moment = Annotated[datetime, AfterValidator(_in_utc)]
Object = Annotated[dict[str, Any], AfterValidator(_printable)]
# Stored as its text.
_Notice = Annotated[
    Notice,
    PlainValidator(lambda given: given if isinstance(given, Notice) else Notice(_text(given))),
    PlainSerializer(str, return_type=str),
]


class Record(BaseModel):
    model_config = ConfigDict(
        protected_namespaces=(), defer_build=True, validate_by_name=True, serialize_by_alias=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _without_unusable_fields(cls, fields: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(fields)
        except ValidationError as error:
            if not isinstance(fields, dict):
                return validate({})
            unusable = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
            return validate({name: v for name, v in fields.items() if name not in unusable})


class _WithNotices(Record):
    """A record with notices. `notices` is stored as a list of strings.

    Their codes are in the parallel list `notice_codes`.
    """

    notices: list[_Notice] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _attach_codes(cls, fields: Any) -> Any:
        match fields:
            case {"notices": list(texts), "notice_codes": list(codes)} if len(texts) == len(codes):
                if all(isinstance(value, str) for value in texts + codes):
                    pairs = zip(texts, codes, strict=True)
                    return {**fields, "notices": [Notice(text, code=code) for text, code in pairs]}
        return fields

    @computed_field  # type: ignore[prop-decorator]
    @property
    def notice_codes(self) -> list[str]:
        return [one.code for one in self.notices]


class ModelRecord(Record):
    provider: str = ""
    model: str = ""
    tools: bool = True


class Header(Record):
    name: str = ""
    bot: str = ""
    project: str | None = None
    space: str = ""
    workspace: str = ""
    caller: str = ""
    caller_name: str | None = None
    role: str = ""
    permissions: list[str] = Field(default_factory=list)
    permissions_source: str = ""
    mode: str = ""
    pi_version: str = ""
    model_chain: list[ModelRecord] = Field(default_factory=list)
    sandbox: str = ""
    build: str = ""
    # The secrets mode in force: who has the host's secret and the providers' keys.
    secrets: str = ""
    # The scheduled task's id and name, if the companion recognised one.
    task: str = ""
    # AGENT_NETWORK, with its additions.
    network: str = ""


class LayerRecord(Record):
    id: str = ""
    # Traces of the first release have none of these three.
    kind: str = Field("", exclude_if=lambda kind: not kind)
    # For a wrapper: the kind of the layers that it encloses.
    wraps: str = Field("", exclude_if=lambda kind: not kind)
    # What stands between this layer and the one sent before it.
    separator: str | None = Field(None, exclude_if=lambda separator: separator is None)
    prompt: Literal["system", "user", "tools"] = "system"
    source: str = ""
    owner: str = ""
    takes_effect: str = ""
    sha256: str = ""
    chars: Count = 0
    tokens_estimated: Count = 0
    decision: Literal["included", "clipped", "excluded"] = "included"
    reason: str = ""
    # The last part of `reason`, if that part says what to do.
    fix: str = Field("", exclude_if=lambda fix: not fix)
    # Whether the decision comes from a mistake, which `check` reports.
    fault: bool = Field(default=False, exclude_if=lambda fault: not fault)
    approval: str | None = None
    text: str = ""

    @property
    def sent(self) -> bool:
        return self.decision != "excluded"


class Context(_WithNotices):
    layers: list[LayerRecord] = Field(default_factory=list, alias="blocks")


class Report(Context):
    """A run's prompts and layers, as reported by `inspect` or read from a trace."""

    run: Header = Field(default_factory=Header)
    system: str = ""
    user: str = ""


class UsageRecord(Record):
    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=False)

    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    total_tokens: Count = 0
    cost: float = Field(0, ge=0, lt=10**9)
    # In a result: the model that answered.
    model: str | None = None
    provider: str | None = None

    @property
    def prompt_tokens(self) -> int:
        """All prompt tokens. Providers count cache reads and writes apart from other input."""
        return self.input_tokens + self.cache_read_tokens + self.cache_write_tokens

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens


class Event(Record):
    """The base class of trace lines. It also represents an event unknown to this release."""

    ts: Moment | None = None
    event: str = ""


class RunLine(Header, Event):
    event: str = "run"
    # The start of the message, so that listing traces need not read their prompts.
    message: str = ""


class Replay(Record):
    """The per-message inputs that a replay needs. The project's files supply the rest."""

    # Without `extraEnv`, which holds secrets.
    payload: Object = Field(default_factory=dict)
    # The variables that belong to one message, such as HISTORY_SPEAKERS. No secret is among them.
    variables: dict[str, str] = Field(default_factory=dict)
    now: Moment | None = None
    seconds_left: Count = 0


class ContextLine(Context, Event):
    event: str = "context"
    # By kind: the excluded layers that are counted instead of listed.
    unlisted: dict[str, Count] = Field(default_factory=dict)
    replay: Replay | None = None


class AttemptEvent(Event):
    model: str = Field("", alias="leg")
    attempt: Count = 0
    subagent: str | None = None
    # The id of the tool call that started this subagent.
    parent_call: str | None = None


class RequestLine(_WithNotices, AttemptEvent):
    event: str = "request"
    attempt_started: Moment | None = None
    system: str = ""
    user: str = ""
    follow_ups: list[str] = Field(default_factory=list)
    tools: list[Object] = Field(default_factory=list)
    # Set only if the layers differ from those of the `context` line.
    layers: list[LayerRecord] | None = Field(None, alias="blocks")
    # The whole request, only if its format is unknown.
    body: Object | None = None


class ResponseLine(AttemptEvent):
    event: str = "response"
    # When its request was sent, and when the provider began to answer.
    asked: Moment | None = None
    began: Moment | None = None
    # On the last response of an attempt.
    attempt_started: Moment | None = None
    attempt_ended: Moment | None = None
    reasoning: str = ""
    text: str = ""
    stop_reason: str | None = None
    usage: UsageRecord = Field(default_factory=UsageRecord)
    duration_ms: Count | None = None
    error: str | None = None
    failure: str | None = None
    status: Count | None = None
    action: str | None = None


class ToolCall(AttemptEvent):
    event: str = "tool"
    phase: Literal["start", "end"] = "start"
    id: str = ""
    name: str = ""
    arguments: Object = Field(default_factory=dict)
    result: str = ""
    is_error: bool = False
    # Why the tool was not run, if `result` is ours.
    code: str = ""
    duration_ms: Count | None = None


class NetworkLine(Event):
    """A destination of one tool call, however often it was tried."""

    event: str = "network"
    destination: str = ""
    verdict: str = ""
    # The rule that allowed the connection, or why it was not made.
    reason: str = ""
    call: str = ""


class Digest(Record):
    """A summary of a run's other lines, so that totals over many runs need not read them."""

    # The model that answered, or that was tried last.
    model: str = Field("", alias="leg")
    usage: dict[str, UsageRecord] = Field(default_factory=dict)
    # The estimated tokens of each layer that was sent.
    layers: dict[str, Count] = Field(default_factory=dict)
    # Each skill on offer, and whether it was opened.
    skills: dict[str, bool] = Field(default_factory=dict)
    # The first notice of each code. None in an earlier release's digest.
    notices: dict[str, str] | None = None


class ResultLine(_WithNotices, Event):
    """The last line of a run. Its notices are those raised after the `context` line."""

    event: str = "result"
    ok: bool = False
    reply: str = ""
    error: str = ""
    usage: UsageRecord = Field(default_factory=UsageRecord)
    # Workspace files, by their path inside it. None if the run did not look.
    changed: list[str] | None = None
    changed_complete: bool = True
    digest: Digest | None = None


class RecordLine(Digest):
    """The companion's record of a run. Its other fields are those of a `run` line."""

    ok: bool = False
    failure: str | None = None
    duration_ms: Count = 0
    notice_codes: list[str] = Field(default_factory=list)
