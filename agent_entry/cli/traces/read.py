"""Parse any bytes as a trace. What cannot be read becomes a warning, never an error."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from agent_entry.cli.traces.schema import (
    Context,
    ContextLine,
    Event,
    Header,
    LayerRecord,
    NetworkLine,
    Replay,
    Report,
    RequestLine,
    ResponseLine,
    ResultLine,
    RunLine,
    ToolCall,
)
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.record.trace import VERSION
from agent_entry.runtime.text import counted, parse_json

Line = dict[str, Any]
E = TypeVar("E", bound=Event)

_BEGINS_OR_ENDS = re.compile(rb'"event": ?"(run|result)"')
_EVENTS: dict[str, type[Event]] = {
    "run": RunLine,
    "context": ContextLine,
    "request": RequestLine,
    "response": ResponseLine,
    "tool": ToolCall,
    "network": NetworkLine,
    "result": ResultLine,
}


@dataclass
class Trace:
    run: Header = field(default_factory=Header)
    context: Context = field(default_factory=Context)
    events: list[Event] = field(default_factory=list)
    started: datetime | None = None
    # Warnings about the file. The run's own notices are in `report()`.
    warnings: list[Notice] = field(default_factory=list)
    replay: Replay | None = None
    # By kind: the excluded layers that are counted instead of listed.
    unlisted: dict[str, int] = field(default_factory=dict)
    # The start of the message, from the `run` line.
    beginning: str = ""

    def add(self, line: Event) -> None:
        self.started = self.started or line.ts
        if isinstance(line, RunLine):
            self.run = Header(**{name: getattr(line, name) for name in Header.model_fields})
            self.beginning = line.message
        elif isinstance(line, ContextLine):
            self.context = Context(layers=[b for b in line.layers if b.id], notices=line.notices)
            self.replay, self.unlisted = line.replay, line.unlisted
        else:
            self.events.append(line)

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def result(self) -> ResultLine | None:
        """The run's result, or None if the run was killed or has not ended yet."""
        return next(reversed(self.all(ResultLine)), None)

    def seconds_at(self, event: Event) -> float | None:
        return (event.ts - self.started).total_seconds() if event.ts and self.started else None

    @cached_property
    def request(self) -> RequestLine:
        """The request that `layers` describes: the last if it has its own layers, or the first."""
        own = [request for request in self.all(RequestLine) if not request.subagent] or [
            RequestLine()
        ]
        return own[0] if own[-1].layers is None else own[-1]

    @cached_property
    def layers(self) -> list[LayerRecord]:
        """The layers for the model that answered, or that was tried last."""
        return [layer for layer in self.request.layers or self.context.layers if layer.id]

    @property
    def message(self) -> str:
        return next((layer.text for layer in self.layers if layer.id == "message"), self.beginning)

    def report(self) -> Report:
        """Return the run's layers, the prompts built from them, and its notices."""
        request = self.request
        later = (one.notices for one in self.events if isinstance(one, RequestLine | ResultLine))
        notices = self.context.notices + [text for texts in later for text in texts]
        return Report(
            run=self.run,
            system=request.system,
            user=request.user,
            notices=list(dict.fromkeys(notices)),
            layers=self.layers,
        )


def read_trace(path: Path) -> Trace:
    """Read a trace that a user named. Damage is tolerated, but a non-trace file is an error."""
    data = path.read_bytes()
    lines = (parse_line(line) or {} for line in data.split(b"\n"))
    if data.strip() and not any(isinstance(line.get("v"), int) for line in lines):
        raise EntryError(
            f"{path} is not a trace: no line of it is UTF-8 JSON with a version and an event. "
            "See `agent-entry traces list`."
        )
    return parse_trace(data)


def parse_trace(data: bytes) -> Trace:
    # Only LF ends a line: chat text may hold any other character that `splitlines` would take.
    parsed = [parse_line(line) for line in data.split(b"\n") if line.strip()]
    lines = [line for line in parsed if line is not None]
    runs = _runs(lines)
    trace = Trace()
    for line in runs[-1]:
        trace.add(record_of(line))
    trace.warnings = _damage(parsed) + _novelties(lines)
    if len(runs) > 1:
        trace.warnings.append(
            Notice(
                f"{len(runs):,} runs wrote to this file, and this is the last. "
                "Give each run its own CONTAINER_NAME.",
                code="trace_shared",
            )
        )
    return trace


def split_runs(data: bytes) -> list[bytes]:
    """Split a file's content into the lines of each run that wrote to it."""
    if _BEGINS_OR_ENDS.findall(data) in ([], [b"run"], [b"result"], [b"run", b"result"]):
        return [data]
    lines = [line for line in map(parse_line, data.split(b"\n")) if line]
    runs = _runs(lines)
    return [b"\n".join(map(to_json, run)) for run in runs] if runs[1:] else [data]


def parse_line(data: bytes) -> Line | None:
    try:
        line = _parse(data)
    except ValueError:
        return None
    return line if isinstance(line, dict) and isinstance(line.get("event"), str) else None


def _parse(data: bytes) -> Any:
    try:
        return from_json(data)  # Four times as quick, but it repairs nothing.
    except ValueError:
        return parse_json(data.decode(errors="replace").lstrip("\ufeff"))


def record_of(line: Line) -> Event:
    return _EVENTS.get(line["event"], Event).model_validate(line)


def later_version(*lines: Line) -> int | None:
    versions = [line.get("v") for line in lines]
    later = [v for v in versions if isinstance(v, int) and v > VERSION]
    return max(later) if later else None


def _runs(lines: list[Line]) -> list[list[Line]]:
    """Group lines by run. A new run starts at a `run` line, or after a `result` line.

    Runs append to an existing file, and a run that fails early writes only its result.
    """
    runs: list[list[Line]] = [[]]
    seen: set[str] = set()
    for line in lines:
        if line["event"] in _EVENTS:
            if "result" in seen or (seen and line["event"] == "run"):
                runs.append([])
                seen.clear()
            seen.add(line["event"])
        runs[-1].append(line)
    return runs


def _damage(parsed: list[Line | None]) -> list[Notice]:
    if not parsed:
        return [
            Notice(
                "The file is empty: the run ended before writing, or tracing was off.",
                code="trace_empty",
            )
        ]
    warnings = []
    if unreadable := parsed[:-1].count(None):
        warnings.append(
            Notice(
                f"Skipped {counted(unreadable, 'line')} that could not be read.",
                code="trace_damaged",
            )
        )
    if parsed[-1] is None:
        warnings.append(
            Notice("The last line is cut off or damaged, and was skipped.", code="trace_damaged")
        )
    return warnings


def _novelties(lines: list[Line]) -> list[Notice]:
    warnings = []
    if version := later_version(*lines):
        warnings.append(
            Notice(
                f"The trace has format version {version}, and this release knows version "
                f"{VERSION}. Some of it may be missing here. Upgrade agent-entry.",
                code="trace_newer",
            )
        )
    if unknown := Counter(line["event"][:40] for line in lines if line["event"] not in _EVENTS):
        names = ", ".join(name for name, _ in unknown.most_common(5))
        warnings.append(
            Notice(
                f"Skipped {counted(unknown.total(), 'line')} of unknown events: {names}.",
                code="trace_newer",
            )
        )
    return warnings
