"""Detect a tool call that a model wrote as text, and that the server did not parse as a call."""

import json
import re
from typing import Any

from agent_entry.runtime.loop.reply import outside_code
from agent_entry.runtime.text import lazy_regex

_TOOL = "(?:functions\\.|default_api[.:])?(?:read|bash|edit|write|grep|find|ls|subagent)"
_FENCED = lazy_regex(r"```(\w*)\n(.*)```", re.DOTALL)
_CALL_TAG = r"(?:\w+:)?(?:tool[_▁](?:call|use|code)[\w▁]*|function(?:_calls?)?|invoke)"
_TAGGED = lazy_regex(
    rf"\s*(?:<\|?({_CALL_TAG})\b[^>]*>.*?</?\|?\1\|?>|</{_CALL_TAG}>|<{_CALL_TAG} name=.*?/>)",
    re.DOTALL,
)
_MARKED = lazy_regex(
    rf"(?:\[TOOL_CALLS\]|<tool_call>\s*\{{|<\|python_tag\|>|call:{_TOOL}\{{).*[}})\]]"
    r"|<[|｜]tool[_▁]call.*[|｜]>",
    re.DOTALL,
)
_PARAMETERS = ("command", "path", "pattern", "agent", "tasks", "chain")
_CALLED = lazy_regex(rf"\[?{_TOOL}\((?:{'|'.join(_PARAMETERS)}) ?[=:] ?[\"'].*\)\]?", re.DOTALL)
# With parentheses, `find({...})` is a database query.
_NAMED_CALL = lazy_regex(rf"(?!find\(){_TOOL}\W{{0,4}}?(\{{.*\}})\)?", re.DOTALL)
# The special tokens of DeepSeek, gpt-oss and others, which no prose holds.
_TOKENS = lazy_regex(
    r"<\s?[|｜]+\s?(?:DSML|tool[_▁]call|python_tag)|\[TOOL_CALLS\]"
    r"|(?:<\|\w+\|>|assistant|commentary|analysis) ?to=[\w.]+|\bto=functions\.\w+.{0,60}?\{",
    re.DOTALL,
)
# The positions at which a call may begin.
_START = lazy_regex(rf"(?<=[\s.!?:…。])(?=[<\[{{]|```tool_|call:|{_TOOL}\W)")
# An unfinished sentence that introduces an example of a call, rather than a real call.
_EXPLAINED = lazy_regex(
    r"(?:\b(?:example|format|syntax|like this|such as|e\.g\.)[^.!?\n]*"
    r"|\b(?:is|was|as|by|like|be|use|sen[dt]s?|wr[io]tes?|says|said|prints?|shows?):?)\s*\Z",
    re.IGNORECASE,
)
_MOST_STARTS = 20
# A call in any of these syntaxes ends in one of them, and most replies do not.
_LAST_CHARACTERS = (">", "}", "]", ")", "`")


def ends_in_a_call(text: str) -> bool:
    """Whether the text is or ends with a tool call. A quoted or explained call does not count."""
    if not text.rstrip().endswith(_LAST_CHARACTERS):
        return False
    if is_written_tool_call(text):
        return True
    ends_in_a_token = _TOKENS.search(text) and text.rstrip().endswith((">", "}", "]"))
    if ends_in_a_token and _TOKENS.search(outside_code(text)):
        return True
    starts = [found.end() for found in _START.finditer(text)]
    return any(
        not _EXPLAINED.search(text[max(0, start - 200) : start])
        and is_written_tool_call(text[start:])
        and (text.startswith("```tool_", start) or outside_code(text)[start] != "\0")
        for start in {*starts[:_MOST_STARTS], *starts[-_MOST_STARTS:]}
    )


def is_written_tool_call(text: str) -> bool:
    """Whether the text is a call, in some model's syntax, and nothing else."""
    text = text.strip()
    if (fenced := _FENCED.fullmatch(text)) and "```" not in fenced[2]:
        if fenced[1] in ("tool_call", "tool_code"):
            return True
        # Any other code is a call only as JSON that names a tool exactly as we do.
        return _is_call(_json(fenced[2]), re.NOFLAG) or _is_tagged_calls(fenced[2].strip())
    if named := _NAMED_CALL.fullmatch(text):
        return any(name in (_json(named[1]) or ()) for name in _PARAMETERS)
    whole = _MARKED.fullmatch(text) or _CALLED.fullmatch(text)
    return bool(whole) or _is_tagged_calls(text) or _is_call(_json(text))


def _is_tagged_calls(text: str) -> bool:
    end = 0
    while call := _TAGGED.match(text, end):
        end = call.end()
    return 0 < end == len(text)


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_call(value: Any, flags: re.RegexFlag = re.IGNORECASE) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_call(item, flags) for item in value)
    if not isinstance(value, dict):
        return False
    if inner := value.get("tool_calls") or value.get("function"):
        return _is_call(inner, flags)
    named = re.fullmatch(_TOOL, str(value.get("name") or value.get("tool")), flags)
    return bool(named and value.keys() & {"arguments", "parameters", "input", "args"})
