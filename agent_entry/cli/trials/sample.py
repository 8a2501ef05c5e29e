"""What one run of a trial did, or what a traced run did."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from agent_entry.cli.traces.analysis import tool_calls
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.schema import Report, ResponseLine, UsageRecord
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.prompt.layers import Layer

Handling = Literal["ran", "recorded", "not_run", "refused"]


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
        """The call's most telling argument: its command, pattern, path or agent."""
        named = (self.arguments.get(key) for key in ("command", "pattern", "path", "agent"))
        return str(next(filter(None, named), ""))


@dataclass(frozen=True)
class Sample:
    ok: bool
    reply: str = ""
    error: str = ""
    tools: list[Call] = field(default_factory=list)
    # Paths in the copy of the workspace. The project's own files are untouched.
    files_changed: list[str] = field(default_factory=list)
    host_calls: list[dict[str, str]] = field(default_factory=list)
    usage: UsageRecord = field(default_factory=UsageRecord)
    requests: int = 0
    # In a trial, this holds the prompts as they were sent, secrets included.
    report: Report = field(default_factory=Report, repr=False)
    # Dry runs only: the report's layers, including the skill bodies that records omit.
    layers: list[Layer] = field(default_factory=list, repr=False)
    # Each shell command, with no secret masked.
    commands: list[str] = field(default_factory=list, repr=False)
    # The content of each file that was written, or None for one that was removed.
    written: dict[str, bytes | None] = field(default_factory=dict, repr=False)
    # The workspace as the run left it.
    workspace: Mount | None = field(default=None, repr=False)
    seconds: float = 0
    # The samples of a case's turns before this one.
    earlier: list["Sample"] = field(default_factory=list)

    @property
    def answered_by(self) -> str:
        """The model that answered. Empty if the run failed or had only one model."""
        had_a_choice = self.ok and self.usage.model and self.report.run.model_chain[1:]
        return f"{self.usage.provider}/{self.usage.model}" if had_a_choice else ""


def from_worker(data: bytes) -> Sample:
    """Parse the record that `runtime.trial.worker` writes."""
    fields = json.loads(data)
    return Sample(
        ok=fields["ok"],
        reply=fields.get("reply", ""),
        error=fields.get("error", ""),
        tools=[Call(**call) for call in fields["tools"]],
        host_calls=fields["host_calls"],
        usage=UsageRecord.model_validate(fields.get("usage")),
        requests=fields["requests"],
        report=Report.model_validate(fields["report"]),
        commands=fields["commands"],
        written={
            path: None if content is None else base64.b64decode(content)
            for path, content in fields["written"].items()
        },
    )


def from_trace(trace: Trace) -> Sample:
    result = trace.result
    return Sample(
        ok=bool(result and result.ok),
        reply=result.reply if result else "",
        error=result.error if result else "The run ended without a result.",
        tools=[
            Call(call.name, call.arguments, call.result, call.is_error, call.subagent, "ran")
            for call in tool_calls(trace)
        ],
        files_changed=(result and result.changed) or [],
        usage=result.usage if result else UsageRecord(),
        requests=sum(bool(one.asked or one.stop_reason) for one in trace.all(ResponseLine)),
        report=trace.report(),
    )
