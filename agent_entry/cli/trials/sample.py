"""What one run of a trial did, read from what it left in its IO directory."""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agent_entry.cli.traces.analysis import tool_calls
from agent_entry.cli.traces.read import Trace, parse_trace
from agent_entry.cli.traces.schema import LayerRecord, Report, Response, ToolCall, Usage
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.text import repair
from agent_entry.runtime.trial import worker
from agent_entry.runtime.trial.hooks import Orders

RESULT, TRACE = "result.json", "trace.jsonl"
LEFT_BEHIND = (RESULT, TRACE, worker.PREVIEW, worker.HOST_CALLS, worker.UNMASKED)

Handling = Literal["ran", "recorded", "not_run", "refused"]
# Keyed by the code of the result that `TrialHooks` gave in place of running the tool.
_UNRUN: dict[str, Handling] = {"trial_not_run": "not_run", "trial_outside": "refused"}
_TOO_MUCH = "The files that the trial wrote could not be read back. Have it write less."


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
    usage: Usage = field(default_factory=Usage)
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
    trace: bytes = field(default=b"", repr=False)
    seconds: float = 0
    # The samples of a case's turns before this one.
    earlier: list["Sample"] = field(default_factory=list)

    @property
    def answered_by(self) -> str:
        """The model that answered. Empty if the run failed or had only one model."""
        had_a_choice = self.ok and self.usage.model and self.report.run.model_chain[1:]
        return f"{self.usage.provider}/{self.usage.model}" if had_a_choice else ""


def from_trace(trace: Trace, orders: Orders | None = None) -> Sample:
    """Build a sample from a trace. Omit `orders` for a real run, as opposed to a trial."""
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
    """Build a sample from the files in `io_dir`.

    `originals` rewrites the scratch copy's paths in a text to the project's paths.
    """

    def read(name: str, default: bytes) -> bytes:
        return (io_dir / name).read_bytes() if (io_dir / name).exists() else default

    traced = from_trace(parse_trace(trace := read(TRACE, b"")), orders)
    unmasked = json.loads(read(worker.UNMASKED, b"{}"))
    lost = {"error": f"The trial's process gave no result. It said: {log.strip()[-500:]}"}
    result = json.loads(read(RESULT, json.dumps(lost).encode()))
    if result.get("ok") and not (unmasked or orders.dry):
        result |= {"ok": False, "error": _TOO_MUCH}
    report = (
        Report.model_validate_json(read(worker.PREVIEW, b"{}")) if orders.dry else traced.report
    )
    if unmasked and report.user:
        report.system, report.user = unmasked["system"], unmasked["user"]
        tools = [layer for layer in report.layers if layer.prompt == "tools"]
        report.layers = tools + [LayerRecord(**layer) for layer in unmasked["blocks"]]
    report.notices = [one.map_text(originals) for one in report.notices]
    for layer in report.layers:
        layer.source = originals(layer.source)
    written = {
        repair(path): content if content is None else base64.b64decode(content)
        for path, content in unmasked.get("written", {}).items()
    }
    return Sample(
        result.get("ok", False),
        result.get("reply", ""),
        originals(result.get("error", "")),
        traced.tools,
        sorted(written, key=lambda path: (path.count("/"), path)),
        json.loads(read(worker.HOST_CALLS, b"[]")),
        Usage.model_validate(result.get("usage")),
        traced.requests,
        report,
        commands=unmasked.get("commands", []),
        written=written,
        trace=_with_paths(trace, orders),
    )


def _with_paths(trace: bytes, orders: Orders) -> bytes:
    """Rewrite the trace's paths to those the model saw, as the scratch copy will be deleted."""
    return trace.replace(json.dumps(orders.root, ensure_ascii=False)[1:-1].encode(), b"")


def _handling(call: ToolCall, orders: Orders | None) -> Handling:
    if orders is None:
        return "ran"
    if call.name == "bash" and str(call.arguments.get("command")).strip() in orders.commands:
        return "recorded"
    return _UNRUN.get(call.code, "ran")
