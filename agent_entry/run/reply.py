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
_CALL_TAG = r"(?:\w+:)?(?:tool[_▁](?:call|use|code)[\w▁]*|function(?:_calls?)?|invoke)"
_TAGGED = re.compile(rf"\s*(?:<\|?({_CALL_TAG})\b[^>]*>.*?</?\|?\1\|?>|</{_CALL_TAG}>)", re.DOTALL)
_MARKED = re.compile(
    rf"(?:\[TOOL_CALLS\]|<tool_call>\s*\{{|<\|python_tag\|>|call:{_TOOL}\{{).*[}})\]]"
    r"|<[|｜]tool[_▁]call.*[|｜]>",
    re.DOTALL,
)
_PARAMETERS = ("command", "path", "pattern", "agent", "tasks", "chain")
_CALLED = re.compile(rf"\[?{_TOOL}\((?:{'|'.join(_PARAMETERS)}) ?[=:] ?[\"'].*\)\]?", re.DOTALL)
_NAMED = re.compile(rf"{_TOOL}\W{{0,4}}?(\{{.*\}})\)?", re.DOTALL)


def is_final(message: Event) -> bool:
    """Whether the model has ended its turn, with no error and no tool left to run."""
    ended = message.get("stopReason") in ("stop", "length", "toolUse")
    return ended and not any(part.get("type") == "toolCall" for part in _parts(message))


def judge(leg: Leg, message: Event, *, acted: bool) -> str | Failure:
    """The reply, from a final message."""
    if message["stopReason"] == "toolUse" or message.get("rawStopReason") == "pause_turn":
        return Failure(Kind.UNUSABLE, leg, "it stopped half-way")
    # OpenAI's Responses API marks which parts are the answer, and which are remarks on the way.
    marked = [p for p in _parts(message) if '"final_answer"' in (p.get("textSignature") or "")]
    text = text_of(marked or message.get("content"))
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
        return any(name in (_json(named[1]) or ()) for name in _PARAMETERS)
    whole = _MARKED.fullmatch(text) or _CALLED.fullmatch(text)
    return bool(whole) or _is_tagged_calls(text) or _is_call(_json(text))


def _is_tagged_calls(text: str) -> bool:
    end = 0
    while call := _TAGGED.match(text, end):
        end = call.end()
    return 0 < end == len(text)


def _parts(message: Event) -> list[Event]:
    content = message.get("content")
    return content if isinstance(content, list) else []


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
