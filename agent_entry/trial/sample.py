"""What one run of a trial did, read from what it left in its IO directory."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agent_entry.notices import reworded
from agent_entry.trace.analysis import tool_calls
from agent_entry.trace.read import Trace, parse_trace
from agent_entry.trace.records import Report, Response, ToolCall, Usage
from agent_entry.trial import worker
from agent_entry.trial.hooks import Orders

RESULT, TRACE = "result.json", "trace.jsonl"
LEFT_BEHIND = (RESULT, TRACE, worker.PREVIEW, worker.HOST_CALLS)

Handling = Literal["ran", "recorded", "not_run", "refused"]
# By the code of the result that `TrialHooks` gave in place of the tool's.
_UNRUN: dict[str, Handling] = {"trial_not_run": "not_run", "trial_outside": "refused"}


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]
    result: str
    is_error: bool
    subagent: str | None
    handling: Handling

    @property
    def command(self) -> str:
        return str(self.arguments.get("command", "")).strip() if self.name == "bash" else ""

    @property
    def subject(self) -> str:
        """The argument that says most about the call."""
        named = (self.arguments.get(key) for key in ("command", "pattern", "path", "agent"))
        return str(next(filter(None, named), ""))


@dataclass(frozen=True)
class Sample:
    ok: bool
    reply: str = ""
    error: str = ""
    tools: list[Call] = field(default_factory=list)
    # In the workspace. The project's own are as they were.
    files_changed: list[str] = field(default_factory=list)
    host_calls: list[dict[str, str]] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    requests: int = 0
    report: Report = field(default_factory=Report)


def from_trace(trace: Trace, orders: Orders | None = None) -> Sample:
    """Without `orders`, of a real run."""
    result = trace.result
    return Sample(
        ok=bool(result and result.ok),
        reply=result.reply if result else "",
        error=result.error if result else "The run ended without a result.",
        tools=[
            Call(c.name, c.arguments, c.result, c.is_error, c.subagent, _handling(c, orders))
            for c in tool_calls(trace)
        ],
        files_changed=(result and result.changed) or [],
        usage=result.usage if result else Usage(),
        requests=sum(bool(one.asked or one.stop_reason) for one in trace.all(Response)),
        report=trace.report(),
    )


def read_sample(io_dir: Path, orders: Orders, log: str, originals: Callable[[str], str]) -> Sample:
    """`originals` turns the copy's paths into the project's."""

    def read(name: str, default: bytes) -> bytes:
        return (io_dir / name).read_bytes() if (io_dir / name).exists() else default

    traced = from_trace(parse_trace(read(TRACE, b"")), orders)
    lost = {"error": f"The trial's process gave no result. It said: {log.strip()[-500:]}"}
    result = json.loads(read(RESULT, json.dumps(lost).encode()))
    report = (
        Report.model_validate_json(read(worker.PREVIEW, b"{}")) if orders.dry else traced.report
    )
    report.notices = [reworded(one, originals(one)) for one in report.notices]
    for block in report.blocks:
        block.source = originals(block.source)
    return Sample(
        result.get("ok", False),
        result.get("reply", ""),
        originals(result.get("error", "")),
        traced.tools,
        traced.files_changed,
        json.loads(read(worker.HOST_CALLS, b"[]")),
        Usage.model_validate(result.get("usage")),
        traced.requests,
        report,
    )


def _handling(call: ToolCall, orders: Orders | None) -> Handling:
    if orders is None:
        return "ran"
    if call.name == "bash" and str(call.arguments.get("command")).strip() in orders.commands:
        return "recorded"
    return _UNRUN.get(call.code, "ran")
