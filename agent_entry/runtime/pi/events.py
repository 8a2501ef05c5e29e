"""pi's output: JSON lines, the typed events made of them, and the requests that they carry."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any, Literal

from agent_entry.runtime.result import Usage
from agent_entry.runtime.text import lazy_regex, parse_json

Event = dict[str, Any]

MAX_LINE_BYTES = 128 * 1024 * 1024

_HEAD_BYTES = 64
# These repeat the prompt, a tool's output or the whole conversation, and we need none of them.
_UNWANTED = re.compile(
    rb'\{"type":"(?:message_update|tool_execution_update|turn_end|agent_end|message_start'
    rb'|message_end","message":\{"role":"(?:user|system|toolResult))"'
)


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._skipping = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        # Only LF ends a line: U+2028 and its kin appear raw inside strings.
        *finished, unfinished = chunk.split(b"\n")
        for piece in finished:
            self._add(piece)
            line, self._line, self._skipping = self._line, bytearray(), False
            if event := _parse(line):
                yield event
        self._add(unfinished)

    def _add(self, piece: bytes) -> None:
        if not self._skipping:
            self._line += piece
            if len(self._line) > MAX_LINE_BYTES or _UNWANTED.match(self._line, 0, _HEAD_BYTES):
                self._line, self._skipping = bytearray(), True


def _parse(line: bytearray) -> Event | None:
    try:
        event = parse_json(line.decode(errors="replace")) if line else None
    except ValueError:
        return None
    return event if isinstance(event, dict) and isinstance(event.get("type"), str) else None


def text_of(content: Any) -> str:
    """Return the text of a message's content, which may be in pi's format or a provider's."""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else []
    texts = (part.get("text") for part in parts if isinstance(part, dict))
    return "\n".join(text for text in texts if isinstance(text, str))


# Where pi's text about the model and the working directory begins.
_ENDING = "<model>\n"
# pi keeps a long output in a file with a random name.
_OUTPUT_FILE = lazy_regex(r"pi-bash-\w+\.log")
# Bun adds the URL, which may hold a gateway's token, and advice for programmers.
_BUN_EXTRAS = lazy_regex(
    r' fetching "[^"]*"| For more information, pass `verbose: true`.*?fetch\(\)'
)


# Each of these is a question. pi waits for `Session.answer`.


@dataclass
class Ready:
    """pi has selected a model, and asks for the system prompt."""

    preamble: str
    ending: str
    tools: tuple[str, ...]
    model: str
    listed: bool


@dataclass
class TurnStarted:
    """pi is about to build a request, and asks for a `RequestPlan`."""

    images: int
    has_thinking: bool = False
    # Whether a summary has replaced the user prompt.
    summarised: bool = False
    # The size of the tool results, and of all else but the two prompts.
    result_chars: int = 0
    other_chars: int = 0
    # pi's estimate of the whole request, and the model's context window.
    tokens: int = 0
    window: int = 0


@dataclass
class Sending:
    """pi is about to send a request to the provider, and waits until this is answered."""

    body: dict[str, Any] | None
    window: int
    # The tokens left for the answer, if the context window allows fewer than the model's maximum.
    room: int | None


@dataclass
class ToolRequest:
    """pi is about to run a tool, and asks for a `Permit`."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass
class Delegation:
    """A call of the `subagent` tool."""

    id: str
    parameters: dict[str, Any]
    # Provider and id of each model that has a key.
    models: list[list[str]]


class Compacting:
    """pi asks whether it may compact the conversation, by having the model summarize it."""


# These only report. None of them takes `Session.answer`.


class Began:
    """The provider has begun to answer."""


@dataclass
class Response:
    ending: Literal["answer", "cut", "tools", "half_way", "error"]
    # All of the model's text, and the part of it that is meant for the user.
    text: str = ""
    answer: str = ""
    reasoning: str = ""
    usage: Usage = field(default_factory=lambda: measured(None))
    stop_reason: str | None = None
    providers_reason: str = ""
    error: str = ""
    status: int | None = None
    retry_after: str | None = None
    # The request's limit on output tokens.
    output_limit: int | None = None
    # What pi's own tests find in the error: "overflow", or "spent" for a plan that is used up.
    signs: tuple[str, ...] = ()


@dataclass
class Compacted:
    summary: str | None
    usage: Usage
    error: str


@dataclass
class ToolStarted:
    id: str
    name: str
    arguments: Any

    def __str__(self) -> str:
        return f"{self.name} {json.dumps(self.arguments, ensure_ascii=False)}"


@dataclass
class ToolEnded:
    id: str
    text: str
    failed: bool
    # A code for why the tool was not run, if we supplied the text.
    code: str = ""
    # Whether `read` or `edit` met a file that is not UTF-8.
    not_utf8: bool = False

    @property
    def is_silent(self) -> bool:
        """Whether a command printed nothing, and pi gives only its exit status."""
        return bool(re.fullmatch(r"(\(no output\))?\s*Command exited with code \d+", self.text))

    @property
    def gist(self) -> str:
        """The text without pi's random log file name, so that equal results compare equal."""
        return _OUTPUT_FILE.sub("", self.text)


class Settled:
    """pi has nothing left to do, and waits for `Session.carry_on`."""


@dataclass
class Exited:
    code: int | None
    stderr: str


Question = Ready | TurnStarted | Sending | ToolRequest | Delegation | Compacting
Report = Response | Compacted | ToolStarted | ToolEnded
PiEvent = Question | Report | Began | Settled | Exited


def question_of(asked: Event) -> Question | None:
    match asked["type"]:
        case "start":
            before, mark, after = asked["prompt"].rpartition(f"\n\n{_ENDING}")
            preamble, ending = (before, _ENDING + after) if mark else (after, "")
            return Ready(preamble, ending, tuple(asked["tools"]), asked["model"], asked["listed"])
        case "turn":
            return TurnStarted(
                **{one.name: asked[one.name] for one in fields(TurnStarted) if one.name in asked}
            )
        case "request":
            return Sending(asked.get("payload"), asked["window"], asked.get("cramped"))
        case "tool_call":
            return ToolRequest(asked["call"], asked["tool"], asked["input"])
        case "subagent":
            return Delegation(asked["call"], asked["parameters"], asked["models"])
        case "compact":
            return Compacting()
    return None


def report_of(event: Event) -> Report | None:
    match event:
        case {"type": "message_end", "message": {"role": "assistant"} as message}:
            return response_of(message)
        case {"type": "compaction_end"}:
            result = event.get("result") or {}
            usage = measured(result.get("usage"))
            error = _BUN_EXTRAS.sub("", event.get("errorMessage") or "")
            return Compacted(result.get("summary"), usage, error)
        case {"type": "tool_execution_start", "toolCallId": call, "toolName": name}:
            return ToolStarted(call, name, event.get("args"))
        case {"type": "tool_execution_end", "toolCallId": call}:
            result = event.get("result") or {}
            text, failed = text_of(result.get("content")), bool(event.get("isError"))
            not_utf8 = bool((result.get("details") or {}).get("notUtf8"))
            return ToolEnded(call, text, failed, not_utf8=not_utf8)
    return None


def response_of(message: Event) -> Response:
    content, stop = message.get("content"), message.get("stopReason")
    parts = content if isinstance(content, list) else []
    providers_reason = message.get("rawStopReason") or ""
    ending: Any = {"stop": "answer", "length": "cut", "toolUse": "half_way"}.get(
        stop or "", "error"
    )
    if ending != "error" and any(part.get("type") == "toolCall" for part in parts):
        ending = "tools"
    elif ending != "error" and providers_reason == "pause_turn":
        ending = "half_way"
    # OpenAI's Responses API marks which parts are the answer, and which are remarks on the way.
    remarks = [part for part in parts if '"commentary"' in (part.get("textSignature") or "")]
    marked = [part for part in parts if '"final_answer"' in (part.get("textSignature") or "")]
    return Response(
        ending,
        text_of(content),
        text_of(marked or [part for part in parts if part not in remarks])
        if parts
        else text_of(content),
        "\n".join(part["thinking"] for part in parts if part.get("thinking")),
        measured(message.get("usage")),
        stop,
        providers_reason,
        _BUN_EXTRAS.sub("", message.get("errorMessage") or ""),
    )


def measured(reported: Any) -> Usage:
    """Convert pi's usage record to the host's field names."""
    reported = reported or {}
    sent, answered = int(_amount(reported.get("input"))), int(_amount(reported.get("output")))
    return Usage(
        inputTokens=sent,
        outputTokens=answered,
        cacheReadTokens=int(_amount(reported.get("cacheRead"))),
        cacheWriteTokens=int(_amount(reported.get("cacheWrite"))),
        # pi's own total counts cached tokens too; the host's does not.
        totalTokens=sent + answered,
        cost=float(_amount((reported.get("cost") or {}).get("total"))),
    )


def _amount(value: Any) -> float:
    """Return a plausible number, or 0. pi passes on whatever a server sent, even a string."""
    try:
        return number if 0 < (number := float(value)) < 10**12 else 0
    except (TypeError, ValueError, OverflowError):
        return 0


@dataclass(frozen=True)
class Sent:
    system: str
    user: str
    # User messages after the first. On a resumed attempt, these tell the model to continue.
    follow_ups: list[str]
    tools: list[dict[str, Any]]


def read_request(body: dict[str, Any]) -> Sent:
    """Extract the prompts and tools from a request body.

    An unknown format gives empty fields, because it must not fail a traced run.
    """
    try:
        return _read(body)
    except (AttributeError, TypeError):
        return Sent("", "", [], [])


def _read(body: dict[str, Any]) -> Sent:
    # Google keeps its options under `config`, and Bedrock its tools under `toolConfig`.
    fields = {**body, **body.get("config", {}), **body.get("toolConfig", {})}
    turns = _first(fields, "messages", "input", "contents") or []

    def texts(*roles: str) -> list[str]:
        chosen = (turn for turn in turns if (turn.get("role") or turn.get("type")) in roles)
        return [text for turn in chosen if (text := text_of(_first(turn, "content", "parts")))]

    apart = _first(fields, "system", "instructions", "systemInstruction", "system_instruction")
    system = "\n".join(filter(None, [text_of(apart), *texts("system", "developer")]))
    user, *follow_ups = texts("user", "user_input") or [""]
    # From GPT-5.6 on, the tools are an item of the input.
    added = (turn["tools"] for turn in turns if turn.get("type") == "additional_tools")
    tools = [
        one
        for tool in chain(fields.get("tools") or [], *added)
        for one in tool.get("functionDeclarations", [tool])
    ]
    return Sent(system, user, follow_ups, tools)


def tool_name(tool: dict[str, Any]) -> str:
    return str((_first(tool, "function", "toolSpec") or tool).get("name", "unnamed"))


def _first(fields: dict[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name)), None)
