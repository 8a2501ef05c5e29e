"""What a trace says only when its lines are put together: files, skills and tokens."""

import html
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.recorded import kind_of
from agent_entry.runtime.prompt.kinds import SKILL
from agent_entry.runtime.prompt.layers import estimate_tokens
from agent_entry.runtime.record.schema import (
    AttemptEvent,
    Digest,
    Request,
    Response,
    ToolCall,
    Usage,
)

_FILE_TOOLS = ("read", "edit", "write")
_SKILL = re.compile(r"<name>([^<]+)</name>.*<location>([^<]+)</location>", re.DOTALL)
_MOST_RESULTS = 5


class Opened(NamedTuple):
    path: str
    tool: str
    failed: bool


class Spent(NamedTuple):
    """One attempt. The first two counts are both of its first request, so they compare."""

    request: int
    model: str
    subagent: str | None
    prompt_estimated: int
    prompt_measured: int | None
    input_measured: int
    output_measured: int
    cost: float


class Turn(NamedTuple):
    """One answer of a model, as the provider measured it. `input_measured` includes the cache."""

    turn: int
    model: str
    subagent: str | None
    input_measured: int
    cache_read_measured: int
    output_measured: int
    cost: float


def attempts(trace: Trace) -> int:
    """The run's own. One may end before its first request, so any of its lines counts."""
    return len({event.attempt for event in trace.all(AttemptEvent) if not event.subagent})


def subagents(trace: Trace) -> list[str]:
    return list(dict.fromkeys(one.subagent for one in trace.all(AttemptEvent) if one.subagent))


def tool_calls(trace: Trace) -> list[ToolCall]:
    """Each call once, timed from its start. One that never ended stays in that phase."""
    calls: list[ToolCall] = []
    running: dict[tuple[str | None, int, str], int] = {}
    for call in trace.all(ToolCall):
        key = (call.subagent, call.attempt, call.id)
        if call.phase == "end" and key in running:
            index = running.pop(key)
            calls[index] = call.model_copy(update={"ts": calls[index].ts})
        else:
            running[key] = len(calls)
            calls.append(call)
    return calls


def files_opened(trace: Trace) -> list[Opened]:
    """By the file tools. What a shell command opens, no trace can tell."""
    opened = (
        Opened(path, call.name, call.is_error)
        for call in tool_calls(trace)
        if call.name in _FILE_TOOLS and isinstance(path := call.arguments.get("path"), str)
    )
    return list(dict.fromkeys(opened))


def skills_opened(trace: Trace) -> dict[str, bool]:
    """Each skill on offer, and whether its file was read or named in a shell command."""
    calls = trace.all(ToolCall)
    read = {
        posixpath.normpath(posixpath.join(trace.run.workspace, str(call.arguments.get("path"))))
        for call in calls
        if (call.name, call.phase, call.is_error) == ("read", "end", False)
    }
    commands = "\n".join(
        str(call.arguments.get("command")) for call in calls if call.name == "bash"
    )
    skills = {}
    for layer in trace.layers:
        is_skill = "<location>" in layer.text and (layer.kind or kind_of(layer.id)) == SKILL.name
        if is_skill and layer.sent and (found := _SKILL.search(layer.text)):
            name, location = map(html.unescape, found.groups())
            # A command may reach the file through a variable or from the workspace.
            tail = "/".join(location.split("/")[-2:])
            skills[name] = location in read or f"/{tail}" in commands
    return skills


def turns(trace: Trace) -> list[Turn]:
    """Without those that a provider refused, which cost nothing."""
    measured = [(one, one.usage) for one in trace.all(Response) if one.usage.tokens]
    return [
        Turn(
            n,
            one.model,
            one.subagent,
            u.prompt_tokens,
            u.cache_read_tokens,
            u.output_tokens,
            u.cost,
        )
        for n, (one, u) in enumerate(measured, 1)
    ]


def heaviest_results(trace: Trace) -> list[tuple[ToolCall, int]]:
    """The calls whose results were longest, each with its estimated tokens."""
    weighed = [(call, estimate_tokens(call.result)) for call in trace.all(ToolCall) if call.result]
    return sorted(weighed, key=lambda pair: -pair[1])[:_MOST_RESULTS]


def tokens_spent(trace: Trace) -> list[Spent]:
    answers: dict[tuple[str | None, int], list[Response]] = {}
    for response in trace.all(Response):
        answers.setdefault((response.subagent, response.attempt), []).append(response)
    return [
        _spent(number, request, answers.get((request.subagent, request.attempt), []))
        for number, request in enumerate(trace.all(Request), 1)
    ]


def _spent(number: int, request: Request, responses: list[Response]) -> Spent:
    schemas = (json.dumps(t, ensure_ascii=False, separators=(",", ":")) for t in request.tools)
    usages = [response.usage for response in responses]
    return Spent(
        number,
        request.model,
        request.subagent,
        sum(map(estimate_tokens, (request.system, request.user, *request.follow_ups, *schemas))),
        (usages[0].prompt_tokens or None) if usages else None,
        sum(usage.prompt_tokens for usage in usages),
        sum(usage.output_tokens for usage in usages),
        sum(usage.cost for usage in usages),
    )


# JOINED: Summarise a run. The writer puts the digest in the last line, where it is quick to find.


def digest_of(trace: Trace) -> Digest:
    usages = defaultdict(list)
    for response in trace.all(Response):
        if response.usage.tokens or response.usage.cost:
            usages[response.model].append(response.usage)
    own = [event for event in trace.all(AttemptEvent) if not event.subagent]
    return Digest(
        model=own[-1].model if own else "",
        usage={model: summed(each) for model, each in usages.items()},
        layers={layer.id: layer.tokens_estimated for layer in trace.layers if layer.sent},
        skills=skills_opened(trace),
        # In an earlier release's trace a notice has no code, so its text serves as the key.
        notices={one.code or str(one): str(one) for one in reversed(trace.report().notices)},
    )


def summed(usages: Collection[Usage]) -> Usage:
    # Not validated: a sum may pass the limit that one line has.
    return Usage.model_construct(
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cache_read_tokens=sum(usage.cache_read_tokens for usage in usages),
        cache_write_tokens=sum(usage.cache_write_tokens for usage in usages),
        cost=sum(usage.cost for usage in usages),
    )
