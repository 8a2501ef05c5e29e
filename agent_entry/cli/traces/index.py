"""List, summarise and filter a folder of traces.

For most files, only the first and last lines are read.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agent_entry.cli.traces.analysis import digest_of, summed
from agent_entry.cli.traces.read import (
    Trace,
    later_version,
    parse_line,
    parse_trace,
    record_of,
    split_runs,
)
from agent_entry.cli.traces.schema import (
    Digest,
    ResponseLine,
    ResultLine,
    RunLine,
    ToolCall,
    UsageRecord,
)
from agent_entry.runtime.record.trace import is_trace
from agent_entry.runtime.text import repair

_MESSAGE_CHARS = 200
_FIRST_READ_BYTES = 4096
_REQUEST = re.compile(rb'\{"v":1,"ts":"[^"]*","event":"request",')
# Sequences of characters that JSON never escapes.
_PLAIN = re.compile(r"[a-z0-9 ]+")

Status = Literal["ok", "failed", "unfinished", "empty", "unreadable"]


@dataclass
class Summary:
    """How a run ended: its `result` line, with the digest that is stored or computed for it."""

    status: Status
    message: str
    # None for a killed or unfinished run.
    result: ResultLine | None
    digest: Digest
    # False if some of the file's lines could not be read.
    is_whole: bool

    @property
    def failed(self) -> bool:
        """Whether the run failed or is unfinished. To the host, a killed run has failed too."""
        return self.status in ("failed", "unfinished")

    @property
    def usage(self) -> UsageRecord:
        """The result's usage, or else the digest's: the first release wrote none for a failure."""
        told = self.result.usage if self.result else None
        return told if told and (told.tokens or told.cost) else summed(self.digest.usage.values())

    @property
    def unpriced(self) -> bool:
        """Whether the run used a model without prices, so that its cost is too low."""
        return any(not usage.cost and usage.tokens for usage in self.digest.usage.values())


class TraceFile:
    # False for a run that has only a record.
    is_traced = True

    def __init__(self, entry: Path | os.DirEntry[str], part: bytes | None = None) -> None:
        """Read a trace's first and last lines. `part` is one run's lines, if there are several."""
        self.path, self.name, self._part = os.fspath(entry), name_of(entry), part
        status = entry.stat()
        first = last = None
        with suppress(PermissionError):
            lines = part.split(b"\n") if part else _end_lines(self.path, status.st_size)
            first, last = parse_line(lines[0]), parse_line(lines[-1])
        self._fault: Status | None = None
        if not (first or last):
            self._fault = "unreadable" if status.st_size else "empty"
        self._last = last
        self.run = RunLine.model_validate(first or {})
        self.started = self.run.ts or datetime.fromtimestamp(status.st_mtime, UTC)
        self.later_version = later_version(first or {}, last or {})

    @property
    def is_run(self) -> bool:
        return self._fault is None

    def runs(self) -> list["TraceFile"]:
        """Return one `TraceFile` for each run in the file.

        A file that ends in a digest has one run, because only the run that began a file writes one.
        """
        if not self.is_run or "digest" in (self._last or {}):
            return [self]
        parts = split_runs(self.read())
        return [TraceFile(Path(self.path), part) for part in parts] if parts[1:] else [self]

    def read(self) -> bytes:
        if self._part:
            return self._part
        with suppress(FileNotFoundError, PermissionError), open(self.path, "rb") as file:
            return file.read()
        return b""

    @cached_property
    def summary(self) -> Summary:
        """How the run ended. Without a digest, as after a kill, all the lines are read."""
        if self._last and "digest" in self._last:
            result = record_of(self._last)
            if isinstance(result, ResultLine) and result.digest:
                status = self._status(result)
                return Summary(status, self.run.message, result, result.digest, is_whole=True)
        data = self.read() if self.is_run else b""
        if self._last and self._last["event"] == "result":
            # Skip requests: they are half the parsing, and their responses have all that is needed.
            data = b"\n".join(line for line in data.split(b"\n") if not _is_plain_request(line))
        trace = parse_trace(data)
        status, message = self._status(trace.result), trace.message[:_MESSAGE_CHARS]
        return Summary(status, message, trace.result, digest_of(trace), is_whole=not trace.warnings)

    @cached_property
    def notices(self) -> dict[str, str]:
        """The text of the first notice with each code. One without a code is its own key."""
        known = self.summary.digest.notices
        return (digest_of(parse_trace(self.read())).notices or {}) if known is None else known

    @property
    def seconds(self) -> float | None:
        result, started = self.summary.result, self.run.ts
        return (result.ts - started).total_seconds() if result and result.ts and started else None

    def _status(self, result: ResultLine | None) -> Status:
        return self._fault or ("unfinished" if not result else "ok" if result.ok else "failed")


def _is_plain_request(line: bytes) -> bool:
    return bool(_REQUEST.match(line)) and b'"notices":["' not in line


def trace_files(folder: Path) -> list[os.DirEntry[str]]:
    """Return the trace files in `folder`, which may not exist before the first traced run."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        return [entry for entry in entries if is_trace(entry) or _is_closed_to_us(entry)]
    return []


def _is_closed_to_us(entry: os.DirEntry[str]) -> bool:
    is_file = entry.name.endswith(".jsonl") and entry.is_file(follow_symlinks=False)
    return is_file and not os.access(entry, os.R_OK)


def name_of(file: Path | os.DirEntry[str]) -> str:
    return repair(file.name.removesuffix(".jsonl"))


def newest_first(folder: Path, *, every_run: bool = False) -> list[TraceFile]:
    """Return the traces, newest first. With `every_run`, return one for each run in a file."""
    found = []
    for entry in trace_files(folder):
        try:
            found += TraceFile(entry).runs() if every_run else [TraceFile(entry)]
        except FileNotFoundError:  # A run has just expired it.
            continue
    return sorted(found, key=lambda file: (file.started, file.name), reverse=True)


def _end_lines(path: str, size: int) -> tuple[bytes, bytes]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return _end_line(descriptor, size, last=False), _end_line(descriptor, size, last=True)
    finally:
        os.close(descriptor)


def _end_line(descriptor: int, size: int, *, last: bool) -> bytes:
    length = _FIRST_READ_BYTES
    while True:
        data = os.pread(descriptor, length, max(0, size - length) if last else 0)
        if last:
            _, newline, line = data.rstrip().rpartition(b"\n")
        else:
            line, newline, _ = data.partition(b"\n")
        if newline or length >= size:
            return line
        length *= 4


class Selection(NamedTuple):
    """A filter on runs. A run must match every field that is set."""

    space: str | None = None
    caller: str | None = None
    since: datetime | None = None
    failed: bool = False
    grep: str | None = None
    changed: str | None = None

    def takes(self, file: TraceFile) -> bool:
        """Whether the run matches. The cheapest conditions are tested first."""
        run = file.run
        return (
            self.space in (None, run.space)
            and self.caller in (None, run.caller, run.caller_name)
            and (self.since is None or file.started >= self.since)
            and (not self.failed or file.summary.failed)
            and (self.changed is None or _changed(file, self.changed))
            and (self.grep is None or _mentions(file.read(), self.grep.lower()))
        )


def knows_its_changes(file: TraceFile) -> bool:
    result = file.summary.result
    return bool(result and result.changed is not None and result.changed_complete)


def _changed(file: TraceFile, path: str) -> bool:
    """Whether the run changed the file or folder at `path`.

    `path` is relative to the workspace, or is a longer path that leads into the workspace.
    """
    inside = f"/{posixpath.normpath(path)}/"
    inside = inside.rpartition(f"/spaces/{posixpath.basename(file.run.workspace)}/")[2]
    start = inside.removeprefix("/").removeprefix("./")
    result = file.summary.result
    return any(f"{name}/".startswith(start) for name in (result and result.changed) or ())


def _mentions(data: bytes, phrase: str) -> bool:
    # Most traces are ruled out without being parsed.
    if max(_PLAIN.findall(phrase), key=len, default="").encode() not in data.lower():
        return False
    return any(phrase in text.lower() for text in _said(parse_trace(data)))


def _said(trace: Trace) -> Iterator[str]:
    """Yield the texts to search: the message, responses, tool calls and result.

    Prompts are left out, because the history puts one message into those of many later runs.
    """
    yield trace.message
    for event in trace.events:
        if isinstance(event, ResponseLine):
            yield from (event.text, event.error or "")
        elif isinstance(event, ToolCall):
            yield from (*_strings(event.arguments), event.result)
        elif isinstance(event, ResultLine):
            yield from (event.reply, event.error)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
