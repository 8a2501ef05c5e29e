"""A trace as a list of steps, for `traces show` and `demo`."""

import json
import re
from itertools import chain
from typing import Any, Literal, NamedTuple

from rich.text import Text

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.screen import WIDTH, Screen, cell, excerpt, text
from agent_entry.cli.traces import analysis
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.schema import (
    AttemptEvent,
    Event,
    NetworkLine,
    RequestLine,
    ResponseLine,
    ResultLine,
    ToolCall,
)
from agent_entry.runtime.text import escape_line

Tone = Literal["request", "model", "tool", "good", "bad"]

NO_RESULT = "The run was killed, or is still going."

_TONES = {"request": "blue", "model": "", "tool": "magenta", "good": "green", "bad": "red"}
_BRIEF_CHARS = 48
_SUMMARY_CHARS = 100
_RESULT_CHARS = 600
# A provider's error is often a JSON object, of which this is the part for people.
_PROVIDERS_MESSAGE = re.compile(r'"message": ?"((?:[^"\\]|\\.)+)"')
_ACTIONS = {"retry": "will retry", "next_leg": "on to the next model", "fail": "giving up"}


class TimelineStep(NamedTuple):
    seconds: float | None
    subagent: str | None
    tone: Tone
    kind: str
    summary: str
    duration_ms: int | None = None
    # The whole texts behind the summary, by name.
    texts: tuple[tuple[str, str], ...] = ()


def steps(trace: Trace) -> list[TimelineStep]:
    """Return what happened, in the order in which it was recorded."""
    return [step for _, step in _steps(trace)]


def nested_steps(trace: Trace) -> list[TimelineStep]:
    """Return the steps timed from their starts, with each subagent's under the call that ran it."""
    own: list[tuple[TimelineStep, dict[str, list[TimelineStep]]]] = []
    calls: dict[str | None, int] = {}
    agents: dict[str, list[TimelineStep]] = {}
    requested: dict[str | None, float] = {}
    agent_of_call: dict[str, str | None] = {}
    for event, recorded in _steps(trace):
        step = recorded
        if isinstance(event, ResponseLine) and step.seconds is not None:  # Recorded when it ended.
            start = step.seconds - (step.duration_ms or 0) / 1000
            step = step._replace(seconds=max(start, requested.get(step.subagent, 0)))
        elif isinstance(event, RequestLine):  # Recorded a moment after it was sent.
            requested[step.subagent] = step.seconds or 0
        elif isinstance(event, NetworkLine):
            step = step._replace(subagent=agent_of_call.get(event.call))
        elif isinstance(event, ToolCall):
            agent_of_call[event.id] = step.subagent
            if event.name == "subagent" and not step.subagent:
                # The first release recorded no parent call, so None stands for the latest.
                calls[event.id] = calls[None] = len(own)
        parent = calls.get(getattr(event, "parent_call", None))
        if step.subagent and step.subagent not in agents and parent is not None:
            own[parent][1][step.subagent] = agents[step.subagent] = []
        if step.subagent in agents:
            agents[step.subagent].append(step)
        else:
            own.append((step, {}))
    return [one for step, below in own for one in chain([step], *below.values())]


def _steps(trace: Trace) -> list[tuple[Event, TimelineStep]]:
    calls = iter(analysis.tool_calls(trace))
    upcoming = next(calls, None)
    told, requests = list[tuple[Event, TimelineStep]](), 0
    for event in trace.events:
        if isinstance(event, RequestLine):
            requests += 1
            step = _request(event, requests)
        elif isinstance(event, ToolCall) and upcoming and _identity(event) == _identity(upcoming):
            step, upcoming = _tool(upcoming), next(calls, None)
        elif isinstance(event, ResponseLine):
            step = _response(event)
        elif isinstance(event, NetworkLine):
            summary = f"{event.destination} {event.verdict} ({event.reason})"
            step = _step("tool" if event.verdict == "allowed" else "bad", "network", summary)
        elif isinstance(event, ResultLine):
            step = _result(event)
        else:
            continue
        subagent = event.subagent if isinstance(event, AttemptEvent) else None
        told.append((event, step._replace(seconds=trace.seconds_at(event), subagent=subagent)))
    if trace.result is None:
        told.append((Event(), _step("bad", "no result", NO_RESULT)))
    return told


def _identity(call: ToolCall) -> tuple[object, ...]:
    return call.subagent, call.attempt, call.id, call.ts


def _step(
    tone: Tone, kind: str, summary: str, took: int | None = None, /, **texts: str
) -> TimelineStep:
    named = tuple((name.replace("_", " "), whole) for name, whole in texts.items() if whole)
    return TimelineStep(None, None, tone, kind, summary, took, named)


def _request(request: RequestLine, number: int) -> TimelineStep:
    again = f", attempt {request.attempt}" if request.attempt > 1 else ""
    resumed = ", resumed" if request.follow_ups else ""
    return _step(
        "request",
        f"request {number}",
        f"{request.model}{again}{resumed}",
        system_prompt=request.system,
        user_prompt=request.user,
        follow_ups="\n\n".join(request.follow_ups),
    )


def _response(response: ResponseLine) -> TimelineStep:
    took, answer, error = response.duration_ms, response.text, response.error or ""
    texts = {"reasoning": response.reasoning, "text": answer, "error": error}
    if response.failure:
        status = f" ({response.status})" if response.status else ""
        action = _ACTIONS.get(response.action or "", response.action)
        what = ", ".join(filter(None, (response.failure.replace("_", " ") + status, action)))
        said = found[1] if (found := _PROVIDERS_MESSAGE.search(error)) else error
        summary = f"{what}: {said}" if said else what
        return _step("bad", "failure", summary, took, **texts)
    if response.stop_reason == "compaction":
        return _step("model", "compaction", answer, took, summary=answer)
    silent = "asks for a tool" if response.stop_reason == "toolUse" else "says nothing"
    cut = "(cut at the output limit) " if response.stop_reason == "length" else ""
    summary = cut + (error or answer or f"({silent})")
    return _step("bad" if error else "model", "model", summary, took, **texts)


def subject(tool: str, given: dict[str, Any]) -> str:
    """Summarise a tool call's arguments."""
    tasks = given.get("tasks") or given.get("chain") or [given]
    if tool == "subagent" and isinstance(tasks, list):
        named = [task for task in tasks if isinstance(task, dict) and "agent" in task]
        if named:
            return "; ".join(f"{task['agent']}: {task.get('task')}" for task in named)
    about = given.get("command") or escape_line(str(given.get("path") or ""))
    return str(about or json.dumps(given, ensure_ascii=False))


def _tool(call: ToolCall) -> TimelineStep:
    mark = "(never ended) " if call.phase == "start" else "(failed) " if call.is_error else ""
    return _step(
        "bad" if mark else "tool",
        call.name or "tool",
        mark + subject(call.name, call.arguments),
        call.duration_ms,
        arguments=json.dumps(call.arguments, ensure_ascii=False, indent=2),
        result=call.result,
    )


def _result(result: ResultLine) -> TimelineStep:
    if result.ok:
        return _step("good", "reply", result.reply or outline.NO_REPLY, reply=result.reply)
    return _step("bad", "error", result.error, error=result.error)


def duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def draw_steps(screen: Screen, steps: list[TimelineStep], *, brief: bool) -> None:
    for step in steps:
        at = "" if step.seconds is None else f"{step.seconds:.2f} s"
        bar = "│ " if step.subagent else ""
        lead = Text.assemble(
            cell(f"{at:>9}", 11, "dim"), (bar, "dim"), cell(step.kind, 11, _TONES[step.tone]), " "
        )
        limit = _RESULT_CHARS if step.kind in ("reply", "error") else _SUMMARY_CHARS
        limit = _BRIEF_CHARS if brief else limit
        body = text(
            (f"{excerpt(step.subagent, 30)}  " if step.subagent else "", "cyan"),
            excerpt(step.summary, limit + max(0, screen.width - WIDTH)),
            # As "12ms", which no line break can split.
            ("  " + duration(step.duration_ms).replace(" ", ""), "dim"),
        )
        screen.hanging(lead, body, text((f"{'':11}{bar}{'':12}", "dim")))
