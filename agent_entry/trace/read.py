"""From any bytes to a trace. What cannot be read becomes a warning, never an error."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from agent_entry.text import counted, parse_json
from agent_entry.trace.records import (
    Context,
    Event,
    Header,
    Report,
    Request,
    Response,
    Result,
    ToolCall,
)
from agent_entry.trace.write import VERSION

Line = dict[str, Any]
E = TypeVar("E", bound=Event)

_EVENTS: dict[str, type[Event]] = {
    "request": Request,
    "response": Response,
    "tool": ToolCall,
    "result": Result,
}
_KNOWN = ("run", "context", *_EVENTS)


@dataclass
class Trace:
    run: Header = field(default_factory=Header)
    context: Context = field(default_factory=Context)
    events: list[Event] = field(default_factory=list)
    started: datetime | None = None
    # About the file; the run's own notices are in `report()`.
    warnings: list[str] = field(default_factory=list)

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def result(self) -> Result | None:
        """None for a run that was killed, or has yet to end."""
        return next(reversed(self.all(Result)), None)

    def seconds_at(self, event: Event) -> float | None:
        return (event.ts - self.started).total_seconds() if event.ts and self.started else None

    def report(self) -> Report:
        """The layers, with the prompts of the first request."""
        requests = self.all(Request) or [Request()]
        notices = self.context.notices + [text for one in requests for text in one.notices]
        return Report(
            run=self.run,
            system=requests[0].system,
            user=requests[0].user,
            notices=list(dict.fromkeys(notices)),
            blocks=self.context.blocks,
        )


def parse_trace(data: bytes) -> Trace:
    # Only LF ends a line: chat text may hold any other character that `splitlines` would take.
    parsed = [parse_line(line) for line in data.split(b"\n") if line.strip()]
    lines = [line for line in parsed if line is not None]
    runs = _runs(lines)
    trace = _assemble(runs[-1])
    trace.warnings = _damage(parsed) + _novelties(lines)
    if len(runs) > 1:
        trace.warnings.append(
            f"{len(runs):,} runs wrote to this file, and this is the last. "
            "Give each run its own CONTAINER_NAME."
        )
    return trace


def parse_line(data: bytes) -> Line | None:
    try:
        line = parse_json(data.decode(errors="replace").lstrip("\ufeff"))
    except ValueError:
        return None
    return line if isinstance(line, dict) and isinstance(line.get("event"), str) else None


def later_version(*lines: Line) -> int | None:
    versions = (line.get("v") for line in lines)
    return max((v for v in versions if isinstance(v, int) and v > VERSION), default=None)


def _runs(lines: list[Line]) -> list[list[Line]]:
    """A run appends to a file that exists, and one that fails early writes only its result."""
    runs: list[list[Line]] = [[]]
    seen: set[str] = set()
    for line in lines:
        if line["event"] in _KNOWN:
            if "result" in seen or (seen and line["event"] == "run"):
                runs.append([])
                seen.clear()
            seen.add(line["event"])
        runs[-1].append(line)
    return runs


def _assemble(lines: list[Line]) -> Trace:
    trace = Trace()
    for line in lines:
        event = _EVENTS.get(line["event"], Event).model_validate(line)
        trace.started = trace.started or event.ts
        if event.event == "run":
            trace.run = Header.model_validate(line)
        elif event.event == "context":
            trace.context = Context.model_validate(line)
            trace.context.blocks = [block for block in trace.context.blocks if block.id]
        else:
            trace.events.append(event)
    return trace


def _damage(parsed: list[Line | None]) -> list[str]:
    if not parsed:
        return ["The file is empty: the run ended before it wrote, or does not trace."]
    warnings = []
    if unreadable := parsed[:-1].count(None):
        warnings.append(f"Skipped {counted(unreadable, 'line')} that could not be read.")
    if parsed[-1] is None:
        warnings.append("The last line is cut off or damaged, and was skipped.")
    return warnings


def _novelties(lines: list[Line]) -> list[str]:
    warnings = []
    if version := later_version(*lines):
        warnings.append(
            f"The trace has format version {version}, and this release knows version {VERSION}. "
            "Some of it may be missing here. Upgrade agent-entry."
        )
    if unknown := Counter(line["event"][:40] for line in lines if line["event"] not in _KNOWN):
        names = ", ".join(name for name, _ in unknown.most_common(5))
        warnings.append(f"Skipped {counted(unknown.total(), 'line')} of unknown events: {names}.")
    return warnings
