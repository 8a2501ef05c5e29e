"""What a session yields. Only this folder knows pi's own names for these things."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from agent_entry.pi.events import Event, text_of

Usage = dict[str, Any]

_USAGE_NAMES = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cacheRead": "cacheReadTokens",
    "cacheWrite": "cacheWriteTokens",
}
# Where pi's text about the model and the working directory begins.
_ENDING = "<model>\n"
# pi keeps a long output in a file with a random name.
_OUTPUT_FILE = re.compile(r"pi-bash-\w+\.log")
# Bun adds the URL, which may hold a gateway's token, and advice for programmers.
_BUN_EXTRAS = re.compile(
    r' fetching "[^"]*"| For more information, pass `verbose: true`.*?fetch\(\)'
)


# Each of these is a question. pi waits for `Session.answer`.


@dataclass
class Ready:
    """pi has a model, and wants the system prompt."""

    preamble: str
    ending: str
    tools: tuple[str, ...]
    model: str
    listed: bool


@dataclass
class Turn:
    """It is about to build a request, and wants a `Plan`."""

    images: int


@dataclass
class Sending:
    """Nothing is sent before the answer."""

    body: dict[str, Any] | None
    window: int
    # What is left for the answer, where the window leaves less than the model could write.
    room: int | None


@dataclass
class ToolRequest:
    """It wants a `Permit`."""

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
    """May it ask the model for a summary?"""


# These only tell.


class Began:
    """The provider has begun to answer."""


@dataclass
class Response:
    ending: Literal["answer", "cut", "tools", "half_way", "error"]
    # All that it said, and the part of that which is meant for the user.
    text: str = ""
    answer: str = ""
    reasoning: str = ""
    usage: Usage = field(default_factory=dict)
    stop_reason: str | None = None
    providers_reason: str = ""
    error: str = ""
    status: int | None = None
    retry_after: str | None = None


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

    @property
    def gist(self) -> str:
        """The same for two calls that had the same result."""
        return _OUTPUT_FILE.sub("", self.text)


class Settled:
    """pi has nothing left to do, and waits for `Session.carry_on`."""


@dataclass
class Exited:
    code: int | None
    stderr: str


Question = Ready | Turn | Sending | ToolRequest | Delegation | Compacting
Report = Response | Compacted | ToolStarted | ToolEnded
Happening = Question | Report | Began | Settled | Exited


def question_of(asked: Event) -> Question | None:
    match asked["type"]:
        case "start":
            before, mark, after = asked["prompt"].rpartition(f"\n\n{_ENDING}")
            preamble, ending = (before, _ENDING + after) if mark else (after, "")
            return Ready(preamble, ending, tuple(asked["tools"]), asked["model"], asked["listed"])
        case "turn":
            return Turn(asked["images"])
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
            text = text_of((event.get("result") or {}).get("content"))
            return ToolEnded(call, text, bool(event.get("isError")))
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
    marked = [part for part in parts if '"final_answer"' in (part.get("textSignature") or "")]
    return Response(
        ending,
        text_of(content),
        text_of(marked or content),
        "\n".join(part["thinking"] for part in parts if part.get("thinking")),
        measured(message.get("usage")),
        stop,
        providers_reason,
        _BUN_EXTRAS.sub("", message.get("errorMessage") or ""),
    )


def measured(reported: Any) -> Usage:
    """pi's usage record, under the host's names."""
    reported = reported or {}
    amounts = {ours: reported.get(theirs) or 0 for theirs, ours in _USAGE_NAMES.items()}
    # pi's own total counts cached tokens too; the host's does not.
    amounts["totalTokens"] = amounts["inputTokens"] + amounts["outputTokens"]
    amounts["cost"] = (reported.get("cost") or {}).get("total") or 0
    return amounts
