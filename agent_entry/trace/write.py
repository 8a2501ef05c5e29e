"""Append to a trace. No fault here may fail a run."""

import json
import os
import stat
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_entry.trace.redact import Redactor

if TYPE_CHECKING:  # A run that does not trace has no use for the schema.
    from agent_entry.trace.records import Event

VERSION = 1
RESULT_BYTES = 64 * 1024


class Tracer:
    """Writes nothing until it is opened, and nothing more after a fault."""

    def __init__(self, redactor: Redactor, on_fault: Callable[[str], None]) -> None:
        self._redactor = redactor
        self._on_fault = on_fault
        self._descriptor: int | None = None

    @property
    def active(self) -> bool:
        return self._descriptor is not None

    def open(self, path: Path) -> None:
        # In a workspace the agent may have put a link or a FIFO under this name.
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(path, flags, 0o600)
            status = os.fstat(self._descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(0, "it is not a regular file")
            if status.st_size and os.pread(self._descriptor, 1, status.st_size - 1) != b"\n":
                os.write(self._descriptor, b"\n")  # An earlier run was cut off in mid-line.
        except OSError as error:
            self._give_up(error)

    def add(self, line: "Event") -> None:
        """Only the fields that were set are written."""
        fields = line.model_dump(mode="json", by_alias=True, exclude_unset=True)
        self.write(line.event, **{k: v for k, v in fields.items() if k not in ("event", "ts")})

    def write(self, event: str, **fields: Any) -> None:
        if self._descriptor is None:
            return
        try:
            unwritten = memoryview(self._line(event, fields))
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        except RecursionError:
            self._on_fault(f"A {event} line is nested too deeply for the trace, and was left out.")
        except OSError as error:
            self._give_up(error)

    def clip(self, text: str) -> str:
        """Redact first: a secret that is cut in two can no longer be found."""
        data = self._redactor.text(text).encode()
        marker = f"\n[cut from {len(data):,} bytes]" if len(data) > RESULT_BYTES else ""
        return data[: RESULT_BYTES - len(marker)].decode(errors="ignore") + marker

    def _line(self, event: str, fields: dict[str, Any]) -> bytes:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = {"v": VERSION, "ts": now, "event": event, **self._redactor.value(fields)}
        text = json.dumps(line, ensure_ascii=False, separators=(",", ":"))
        # Chat text stays readable, but not the characters that other readers take for line ends.
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        return f"{text}\n".encode(errors="replace")

    def _give_up(self, error: OSError) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
        self._on_fault(f"The trace cannot be written ({error.strerror}). Check TRACE_DIR.")
