"""What a trace says only when its lines are put together: files, skills and tokens."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.recorded import kind_of
from agent_entry.cli.traces.schema import (
    AttemptEvent,
    Digest,
    RequestLine,
    ResponseLine,
    ToolCall,
    UsageRecord,
)
from agent_entry.runtime.prompt.layers import estimate_tokens
from agent_entry.runtime.record.digest import Line, digest
from agent_entry.runtime.record.trace import notice_fields

_FILE_TOOLS = ("read", "edit", "write")
_MOST_RESULTS = 5
# Traces and JSON call a model a leg.
_ModelName = Annotated[str, Field(serialization_alias="leg")]


class Opened(NamedTuple):
    path: str
    tool: str
    failed: bool


@dataclass
class Spent:
    """One attempt. The first two counts are both of its first request, so they compare."""

    request: int
    model: _ModelName
    subagent: str | None
    prompt_estimated: int
    prompt_measured: int | None
    input_measured: int
    output_measured: int
    cost: float


@dataclass
class Turn:
    """One answer of a model, as the provider measured it. `input_measured` includes the cache."""

    turn: int
    model: _ModelName
    subagent: str | None
    input_measured: int
    cache_read_measured: int
    output_measured: int
    cost: float


class HeavyResult(NamedTuple):
    """A tool call, and the size of its result."""

    id: str
    name: str
    subagent: str | None
    arguments: dict[str, Any]
    tokens_estimated: int


def attempts(trace: Trace) -> int:
    """Count the main agent's attempts. One may end before it has sent a request."""
    return len({event.attempt for event in trace.all(AttemptEvent) if not event.subagent})


def subagents(trace: Trace) -> list[str]:
    return list(dict.fromkeys(one.subagent for one in trace.all(AttemptEvent) if one.subagent))


def tool_calls(trace: Trace) -> list[ToolCall]:
    """List each call once, timed from its start. One that never ended has the phase `start`."""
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
    """List the files given to read, edit or write. A trace cannot tell what a command opened."""
    opened = (
        Opened(path, call.name, call.is_error)
        for call in tool_calls(trace)
        if call.name in _FILE_TOOLS and isinstance(path := call.arguments.get("path"), str)
    )
    return list(dict.fromkeys(opened))


def skills_opened(trace: Trace) -> dict[str, bool]:
    """Each skill on offer, and whether its file was read or named in a shell command."""
    return digest_of(trace).skills


def turns(trace: Trace) -> list[Turn]:
    """List the models' answers, but not the refused requests, which cost nothing."""
    measured = [(one, one.usage) for one in trace.all(ResponseLine) if one.usage.tokens]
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


def heaviest_results(trace: Trace) -> list[HeavyResult]:
    results = [
        HeavyResult(call.id, call.name, call.subagent, call.arguments, estimate_tokens(call.result))
        for call in trace.all(ToolCall)
        if call.result
    ]
    return sorted(results, key=lambda result: -result.tokens_estimated)[:_MOST_RESULTS]


def tokens_spent(trace: Trace) -> list[Spent]:
    answers: dict[tuple[str | None, int], list[ResponseLine]] = {}
    for response in trace.all(ResponseLine):
        answers.setdefault((response.subagent, response.attempt), []).append(response)
    return [
        _spent(number, request, answers.get((request.subagent, request.attempt), []))
        for number, request in enumerate(trace.all(RequestLine), 1)
    ]


def _spent(number: int, request: RequestLine, responses: list[ResponseLine]) -> Spent:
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


def digest_of(trace: Trace) -> Digest:
    """Compute the digest that a run writes, for a trace that may have none."""
    layers = [vars(layer) | {"kind": layer.kind or kind_of(layer.id)} for layer in trace.layers]
    lines: list[Line] = [
        {"event": "run", "workspace": trace.run.workspace},
        {"event": "context", "blocks": layers, **notice_fields(trace.context.notices)},
        *(event.model_dump(by_alias=True, exclude={"layers"}) for event in trace.events),
    ]
    fields = digest(lines)
    # Not validated: a sum may pass the limit that one line has.
    usage = {
        model: UsageRecord.model_construct(**total) for model, total in fields["usage"].items()
    }
    return Digest.model_validate(fields | {"usage": usage})


def summed(usages: Collection[UsageRecord]) -> UsageRecord:
    # Not validated: a sum may pass the limit that one line has.
    return UsageRecord.model_construct(
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cache_read_tokens=sum(usage.cache_read_tokens for usage in usages),
        cache_write_tokens=sum(usage.cache_write_tokens for usage in usages),
        cost=sum(usage.cost for usage in usages),
    )
