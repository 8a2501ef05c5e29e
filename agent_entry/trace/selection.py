"""Which runs a person is asking about."""

import posixpath
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from agent_entry.trace.index import TraceFile
from agent_entry.trace.read import Trace, parse_trace
from agent_entry.trace.records import Response, Result, ToolCall

# Runs of characters that JSON spells in one way only.
_PLAIN = re.compile(r"[a-z0-9 ]+")


class Selection(NamedTuple):
    """A run must fit all that is given."""

    space: str | None = None
    caller: str | None = None
    since: datetime | None = None
    failed: bool = False
    grep: str | None = None
    changed: str | None = None

    def takes(self, file: TraceFile) -> bool:
        """The cheapest question comes first."""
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
    """`path` is a file or a folder, inside the workspace or by a path that leads into it."""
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
    """Not the prompts: through the history, one message is in those of many later runs."""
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
