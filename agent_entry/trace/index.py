"""Summarise a folder of traces from the first and last line of each file."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from agent_entry.text import repair
from agent_entry.trace.expire import is_trace
from agent_entry.trace.read import Line, later_version, parse_line
from agent_entry.trace.records import Event, Result

_FIRST_READ_BYTES = 4096
# A longer line is a prompt, which says nothing that a summary needs.
_LINE_BYTES = 4 * 1024 * 1024

Status = Literal["ok", "failed", "unfinished", "empty", "unreadable"]


class Summary(NamedTuple):
    name: str
    started: datetime
    status: Status
    space: str = ""
    caller: str = ""
    seconds: float | None = None
    tokens_measured: int | None = None
    later_version: int | None = None


class _Opening(Event):
    space: str = ""
    caller: str = ""


def trace_files(folder: Path) -> list[os.DirEntry[str]]:
    """A project has no such folder before its first traced run."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        return [entry for entry in entries if is_trace(entry)]
    return []


def name_of(file: Path | os.DirEntry[str]) -> str:
    return repair(file.name.removesuffix(".jsonl"))


def summaries(folder: Path) -> list[tuple[str, Summary]]:
    """Each trace's path and summary, newest first."""
    found = []
    for entry in trace_files(folder):
        with suppress(FileNotFoundError):  # A run may expire it at this very moment.
            found.append((entry.path, _summarise(entry)))
    return sorted(found, key=lambda item: (item[1].started, item[1].name), reverse=True)


def _summarise(entry: os.DirEntry[str]) -> Summary:
    name, status = name_of(entry), entry.stat()
    modified = datetime.fromtimestamp(status.st_mtime, UTC)
    if not status.st_size:
        return Summary(name, modified, "empty")
    try:
        descriptor = os.open(entry, os.O_RDONLY)
    except PermissionError:
        return Summary(name, modified, "unreadable")
    try:
        first = parse_line(_end_line(descriptor, status.st_size, last=False)) or {}
        last = parse_line(_end_line(descriptor, status.st_size, last=True)) or {}
    finally:
        os.close(descriptor)
    if not first and not last:
        return Summary(name, modified, "unreadable")
    return _from_lines(name, modified, first, last)


def _from_lines(name: str, modified: datetime, first: Line, last: Line) -> Summary:
    opening = _Opening.model_validate(first)
    status: Status = "unfinished"
    seconds = tokens = None
    if last.get("event") == "result":
        result = Result.model_validate(last)
        status = "ok" if result.ok else "failed"
        seconds = (result.ts - opening.ts).total_seconds() if result.ts and opening.ts else None
        tokens = result.usage.prompt_tokens + result.usage.output_tokens if result.ok else None
    started, version = opening.ts or modified, later_version(first, last)
    return Summary(name, started, status, opening.space, opening.caller, seconds, tokens, version)


def _end_line(descriptor: int, size: int, *, last: bool) -> bytes:
    length = _FIRST_READ_BYTES
    while length <= _LINE_BYTES:
        data = os.pread(descriptor, length, max(0, size - length) if last else 0)
        if last:
            _, newline, line = data.rstrip().rpartition(b"\n")
        else:
            line, newline, _ = data.partition(b"\n")
        if newline or length >= size:
            return line
        length *= 4
    return b""
