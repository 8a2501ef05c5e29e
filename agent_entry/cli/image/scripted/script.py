"""The `Request` that a script receives, and the `Step` that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """One response: an answer, tool calls, or a fault."""

    text: str = ""
    tools: Sequence[tuple[str, Json]] = ()
    # Any other status makes `text` the error's message, and `error_type` its type.
    status: int = 200
    error_type: str = "api_error"
    headers: dict[str, str] = field(default_factory=dict)
    # "cut" drops the connection after the text; "error" sends an error event there instead.
    ending: Literal["stop", "length", "refusal", "cut", "error"] = "stop"
    # Seconds before the first byte, and between events.
    delay: float = 0
    pace: float = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    # Only Anthropic's format reports these.
    cache_write_tokens: int = 0
    reasoning: str = ""
    # Seconds of silence while the reasoning is still open.
    pause: float = 0
    # The whole reply, in place of one that is made from the other fields.
    body: str | None = None
    # Only the Responses API has this: interim remarks that come before the text.
    commentary: str = ""
    # What OpenRouter says that it billed.
    cost: float | None = None


@dataclass
class Request:
    body: Json
    headers: dict[str, str]
    received: float
    input_tokens: int = 0
    output_tokens: int = 0
    path: str = ""
    # Set if the server rejected the request as a real provider would. The script never saw it.
    refused: str = ""

    @property
    def model(self) -> str:
        return str(self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0])

    @property
    def system(self) -> str:
        apart = self.body.get("system") or self.body.get("systemInstruction", {}).get("parts")
        return _text(apart) or "".join(self._said("system", "developer"))

    @property
    def user(self) -> str:
        return self.user_messages[0]

    @property
    def user_messages(self) -> list[str]:
        return [text for text in self._said("user") if text]

    @property
    def tools(self) -> list[str]:
        holders = [self.body, *self.body.get("input", [])]
        tools = [tool for holder in holders for tool in holder.get("tools", [])]
        groups = (tool.get("functionDeclarations", [tool]) for tool in tools)
        return [tool.get("function", tool)["name"] for group in groups for tool in group]

    @property
    def tool_results(self) -> list[str]:
        contents = [content for _, content in self._messages() if isinstance(content, list)]
        parts = [part for content in contents for part in content]
        return [
            *self._said("tool"),
            *(_text(item["output"]) for item in self.body.get("input", []) if "output" in item),
            *(_text(part["content"]) for part in parts if part.get("type") == "tool_result"),
            *(
                "".join(part["functionResponse"]["response"].values())
                for part in parts
                if "functionResponse" in part
            ),
        ]

    def _messages(self) -> list[tuple[str, Any]]:
        body = self.body
        messages = body.get("messages") or body.get("contents") or body.get("input", [])
        return [(one.get("role"), one.get("content") or one.get("parts")) for one in messages]

    def _said(self, *roles: str) -> list[str]:
        return [_text(content) for role, content in self._messages() if role in roles]


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    # A text that was split at a cache marker is rejoined without a newline.
    parts = [part for part in content or () if "text" in part]
    markers = {"cache_control", "prompt_cache_breakpoint"}
    pieces = (piece for p in parts for piece in (p["text"], "" if markers & p.keys() else "\n"))
    return "".join([*pieces][:-1])


Script = Callable[[Request], Step]


def in_order(*steps: Step) -> Script:
    """Return a script that gives these steps one by one, and then repeats the last."""
    remaining = list(steps)
    return lambda _request: remaining.pop(0) if len(remaining) > 1 else remaining[0]
