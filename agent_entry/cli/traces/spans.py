"""A trace as spans, under OpenTelemetry's names for generative AI."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from agent_entry.cli.traces import analysis
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.schema import AttemptEvent, RequestLine, ResponseLine, ToolCall
from agent_entry.runtime.record.trace import timestamp

Attributes = dict[str, str | int | float | list[str] | None]

_RUN = "run"
# Where the convention's name is not pi's.
_PROVIDERS = {
    "amazon-bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    **dict.fromkeys(("azure", "azure-openai-responses"), "azure.ai.openai"),
}


class Fault(NamedTuple):
    type: str
    # May quote the chat.
    detail: str = ""


@dataclass
class Span:
    # Identifies the span within its run.
    key: str
    parent: str | None
    operation: str
    subject: str
    start: datetime
    end: datetime
    attributes: Attributes
    # Chat text, which is sent only if asked for.
    content: Attributes = field(default_factory=dict)
    fault: Fault | None = None


def run_id(name: str, trace: Trace) -> str:
    """Identify the run and not its file, so that a copy of the file gives the same spans."""
    return f"{trace.run.name or name} {trace.started and timestamp(trace.started)}"


def number_of(key: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:size])


def spans(name: str, trace: Trace) -> list[Span]:
    """Return the spans, or an empty list if the trace does not say when it ran."""
    if trace.started is None:
        return []
    run = _run(name, trace, trace.started)
    calls = [_call(n, call, run) for n, call in enumerate(analysis.tool_calls(trace))]
    agents = [_subagent(agent, trace, calls, run) for agent in analysis.subagents(trace)]
    return [run, *agents, *_chats(trace, run), *calls]


def _run(name: str, trace: Trace, started: datetime) -> Span:
    run, result = trace.run, trace.result
    fault = (
        Fault("unfinished") if not result else None if result.ok else Fault("failed", result.error)
    )
    attributes: Attributes = {
        "gen_ai.agent.name": run.bot,
        "gen_ai.conversation.id": run.space,
        "user.id": run.caller,
        "agent_entry.run": run.name or name,
    }
    content = _exchange([trace.message], result.reply if result else "")
    end = max([started, *(event.ts for event in trace.events if event.ts)])
    return Span(_RUN, None, "invoke_agent", run.bot, started, end, attributes, content, fault)


def _subagent(name: str, trace: Trace, calls: list[Span], run: Span) -> Span:
    events = [event for event in trace.all(AttemptEvent) if event.subagent == name]
    answers = [event for event in events if isinstance(event, ResponseLine)] or [ResponseLine()]
    moments = [event.ts for event in events if event.ts] or [run.start]
    start = min([*moments, *(one.attempt_started for one in answers if one.attempt_started)])
    starters = [
        call
        for call in calls
        if call.subject == "subagent"
        and call.start <= moments[0]
        # The first release did not say which call, so there it is the last one begun.
        and events[0].parent_call in (None, call.attributes["gen_ai.tool.call.id"])
    ]
    parent, agent = starters[-1].key if starters else _RUN, name.rpartition("#")[0] or name
    attributes: Attributes = {"gen_ai.agent.name": agent}
    task = [event.user for event in events if isinstance(event, RequestLine)][:1]
    content, fault = _exchange(task, answers[-1].text), _fault(answers[-1])
    key = _agent(events[0])
    return Span(key, parent, "invoke_agent", agent, start, max(moments), attributes, content, fault)


def _chats(trace: Trace, run: Span) -> Iterator[Span]:
    """Only an attempt's first turn has its prompts. Later ones add the results of the tools."""
    unanswered = {(one.subagent, one.attempt): one for one in trace.all(RequestLine)}
    for number, response in enumerate(trace.all(ResponseLine)):
        request = unanswered.pop((response.subagent, response.attempt), RequestLine())
        provider, _, model = response.model.partition("/")
        usage, finish = response.usage, response.stop_reason or "error"
        attributes: Attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "gen_ai.conversation.id": trace.run.space,
            "gen_ai.response.finish_reasons": [finish],
            "gen_ai.usage.input_tokens": usage.prompt_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
            # The name under which Phoenix looks for it.
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "http.response.status_code": response.status,
            "agent_entry.attempt": response.attempt,
            "agent_entry.cost_usd": usage.cost,
        }
        content = _exchange([request.user, *request.follow_ups], response.text, finish)
        content["gen_ai.system_instructions"] = request.system and _json(_parts(request.system))
        took = _took(response.duration_ms)
        start = response.asked or max(run.start, (response.ts or run.end) - took)
        key, parent = f"turn {number}", _agent(response)
        end, fault = min(start + took, run.end), _fault(response)
        yield Span(key, parent, "chat", model, start, end, attributes, content, fault)


def _call(number: int, call: ToolCall, run: Span) -> Span:
    start, ended = call.ts or run.start, call.phase == "end"
    return Span(
        f"call {number}",
        _agent(call),
        "execute_tool",
        call.name,
        start,
        min(start + _took(call.duration_ms), run.end) if ended else run.end,
        {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id},
        {
            "gen_ai.tool.call.arguments": _json(call.arguments),
            "gen_ai.tool.call.result": call.result,
        },
        Fault("unfinished") if not ended else Fault("tool_error") if call.is_error else None,
    )


def _agent(event: AttemptEvent) -> str:
    return f"subagent {event.subagent}" if event.subagent else _RUN


def _took(milliseconds: int | None) -> timedelta:
    # No run takes a day, and a damaged figure must not lead out of the calendar.
    return min(timedelta(milliseconds=milliseconds or 0), timedelta(days=1))


def _fault(response: ResponseLine) -> Fault | None:
    failed = response.failure or response.error
    return Fault(response.failure or "error", response.error or "") if failed else None


def _exchange(asked: list[str], answer: str, finish: str = "stop") -> Attributes:
    given = [{"role": "user", "parts": _parts(text)} for text in asked if text]
    said = {"role": "assistant", "parts": _parts(answer), "finish_reason": finish}
    return {
        "gen_ai.input.messages": _json(given) if given else None,
        "gen_ai.output.messages": _json([said]) if answer else None,
    }


def _parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "content": text}]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
