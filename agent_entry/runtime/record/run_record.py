"""Give the companion a run's record: a summary of the trace's lines that holds no text.

The companion puts an empty file into the IO directory, and keeps a link to it. Without that file,
nothing is written. Each change appends the whole summary, so a killed run leaves its latest one.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from agent_entry.runtime.record.digest import Line, outline

FILE = "record.jsonl"
VERSION = 1

# The only fields that are taken from a line. None of them is text from a chat, a tool or a file.
_FIELDS = ("leg", "subagent", "failure", "status", "usage", "ok", "chain", "notice_codes")
_EVENTS = ("start", "attempt", "response", "notice", "result")


class RunRecord:
    """An error here must never fail the run. The companion then reports the run as unfinished."""

    def __init__(self, io_dir: Path | None) -> None:
        self._path = io_dir and io_dir / FILE
        self._descriptor: int | None = None
        self._lines: list[Line] = []
        self._written = ""

    def add(self, event: str, **fields: object) -> None:
        if event not in _EVENTS:
            return
        self._lines.append({"event": event} | {n: fields[n] for n in _FIELDS if n in fields})
        with suppress(Exception):
            # The companion may be late, so each line looks for the file again.
            if self._descriptor is None and self._path:
                self._open(self._path)
            if self._descriptor is not None:
                self._write(self._descriptor)
                if event == "result":
                    os.close(self._descriptor)
                    self._descriptor = self._path = None

    def _open(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK)
        # The file now has no name in the container, so even an unconfined tool cannot open it.
        path.unlink()

    def _write(self, descriptor: int) -> None:
        line = json.dumps({"v": VERSION, **outline(self._lines)}, separators=(",", ":"))
        if line != self._written:
            # The newline comes first, as a full disk may have cut the last line short.
            os.write(descriptor, f"\n{line}".encode())
            self._written = line
