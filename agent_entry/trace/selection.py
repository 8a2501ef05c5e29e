"""Filter traces by space, caller, time, failure, text or changed file."""

import posixpath
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from agent_entry.trace.index import TraceFile
from agent_entry.trace.read import Trace, parse_trace
from agent_entry.trace.records import Response, Result, ToolCall

# Sequences of characters that JSON never escapes.
_PLAIN = re.compile(r"[a-z0-9 ]+")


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
            and (not self.failed or file.failed)
            and (self.changed is None or _changed(file, self.changed))
            and (self.grep is None or _mentions(file.read(), self.grep.lower()))
        )


def knows_its_changes(file: TraceFile) -> bool:
    result = file.gist.result
    return bool(result and result.changed is not None and result.changed_complete)


def _changed(file: TraceFile, path: str) -> bool:
    """Whether the run changed the file or folder at `path`.

    `path` is relative to the workspace, or is a longer path that leads into the workspace.
    """
    inside = f"/{posixpath.normpath(path)}/"
    inside = inside.rpartition(f"/spaces/{posixpath.basename(file.run.workspace)}/")[2]
    start = inside.removeprefix("/").removeprefix("./")
    result = file.gist.result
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
        if isinstance(event, Response):
            yield from (event.text, event.error or "")
        elif isinstance(event, ToolCall):
            yield from (*_strings(event.arguments), event.result)
        elif isinstance(event, Result):
            yield from (event.reply, event.error)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
