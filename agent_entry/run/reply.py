"""Judge the model's last message."""

import json
import re
from typing import Any

from agent_entry.context import wording
from agent_entry.pi.events import Event, text_of
from agent_entry.run.failures import Failure, Kind
from agent_entry.settings import Leg

DONE = "Done."

_TOOL = "(?:functions\\.|default_api[.:])?(?:read|bash|edit|write|grep|find|ls|subagent)"
_FENCED = re.compile(r"```(\w*)\n(.*)```", re.DOTALL)
_TAGGED = re.compile(
    r"(?:\s*+<\|?(tool_call|tool_use|tool_code|function_calls?|function|invoke)\b[^>]*>"
    r"(?:(?!</?\|?\1\|?>).)*+</?\|?\1\|?>)++",
    re.DOTALL,
)
_MARKED = re.compile(
    rf"\[TOOL_CALLS\].*[}}\]]|<\|python_tag\|>.*[}})]|call:{_TOOL}\{{.*\}}", re.DOTALL
)
_CALLED = re.compile(rf"{_TOOL}\((?:command|path|pattern|agent) ?[=:] ?[\"'].*\)", re.DOTALL)
_NAMED = re.compile(rf"{_TOOL}\W{{0,4}}?(\{{.*\}})\)?", re.DOTALL)


def judge(leg: Leg, message: Event, *, acted: bool) -> str | Failure:
    """The reply, from a message that ended without an error."""
    text = text_of(message.get("content"))
    cut = message.get("stopReason") == "length"
    if not text.strip():
        return DONE if acted and not cut else Failure(Kind.UNUSABLE, leg, "it was empty")
    if is_written_tool_call(text):
        return Failure(Kind.UNUSABLE, leg, "it was a tool call written as text")
    return f"{text}\n\n{wording.say('notes/cut_reply')}" if cut else text


def is_written_tool_call(text: str) -> bool:
    """Whether the text is a call, in some model's syntax, and nothing else."""
    text = text.strip()
    if (fenced := _FENCED.fullmatch(text)) and "```" not in fenced[2]:
        if fenced[1] in ("tool_call", "tool_code"):
            return True
        text = fenced[2].strip()
    if named := _NAMED.fullmatch(text):
        return isinstance(_json(named[1]), dict)
    return any(form.fullmatch(text) for form in (_TAGGED, _MARKED, _CALLED)) or _is_call(
        _json(text)
    )


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_call(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(map(_is_call, value))
    if not isinstance(value, dict):
        return False
    if inner := value.get("tool_calls") or value.get("function"):
        return _is_call(inner)
    named = re.fullmatch(_TOOL, str(value.get("name") or value.get("tool")), re.IGNORECASE)
    return bool(named and value.keys() & {"arguments", "parameters", "input", "args"})
