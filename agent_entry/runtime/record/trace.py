"""Write a run's trace, choose where it goes, and delete old traces.

An error here must never fail the run. The lines are plain JSON objects; their schema is with their
reader, in `cli/traces/schema.py`, and a test checks real traces against it.
"""

import errno
import json
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.record.digest import Line, digest
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.settings import Settings
from agent_entry.runtime.text import lazy_regex

VERSION = 1
RESULT_BYTES = 64 * 1024
MOST_EXCLUDED = 200

# Room is freed and taken in whole blocks of the file system.
_SPARE_BYTES = 8192
_DAY_SECONDS = 86_400
_CONTAINER_NAME = lazy_regex(r"mercury-(?:[\w.-]+-)?\d+-\d+")
_TRACE_NAME = lazy_regex(r"mercury-(?:.+-)?\d{13}-\d+\.jsonl")
_FIRST_LINE = lazy_regex(r'\{(?=[^\n]*"v":\s*\d)(?=[^\n]*"ts":)(?=[^\n]*"event":)')

# Takes an event's name, its fields before redaction, and the run's redactor.
Observer = Callable[[str, dict[str, Any], Redactor], None]


class Tracer:
    """Writes a run's trace. It writes nothing before `open`, and nothing after an I/O error."""

    def __init__(self, redactor: Redactor, on_fault: Callable[[Notice], None]) -> None:
        self.observer: Observer | None = None
        self._redactor = redactor
        self._on_fault = on_fault
        self._descriptor: int | None = None
        self._stopped = False
        # The offset at which this run's lines begin, and the lines so far, for the digest.
        self._start = 0
        self._lines: list[Line] = []

    @property
    def active(self) -> bool:
        """Whether the run's events are wanted, by a trace or by an observer."""
        return bool(self.observer) or (self._descriptor is not None and not self._stopped)

    def open(self, path: Path) -> None:
        # In a workspace the agent may have put a symlink or a FIFO under this name.
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(path, flags, 0o600)
            status = os.fstat(self._descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(0, "it is not a regular file")
            self._start = status.st_size
            if status.st_size and os.pread(self._descriptor, 1, status.st_size - 1) != b"\n":
                os.write(self._descriptor, b"\n")  # An earlier run was cut off in mid-line.
        except OSError as error:
            self._give_up(error)

    def write(self, event: str, **fields: Any) -> None:
        """Append one line. A result also gets the run's digest."""
        try:
            if self.observer:
                self.observer(event, fields, self._redactor)
            if self._descriptor is None or self._stopped:
                return
            self._lines.append({"event": event, **fields})
            # A digest describes the whole file, so omit it if the file also holds an earlier run.
            if event == "result" and not self._start:
                fields["digest"] = digest(self._lines)
            unwritten = memoryview(self._encode(event, fields))
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
        except OSError as error:
            self._give_up(error)
        except RecursionError:
            self._report(f"A {event} line is nested too deeply for the trace, and was left out.")
        except Exception as error:  # The exception's message may quote chat text.
            cause = f"A {event} line was left out of the trace ({type(error).__name__})."
            self._report(cause, "Please report this.")

    def make_room(self, folder: Path, size: int) -> None:
        """Truncate the trace to free `size` bytes, if that many no longer fit in `folder`."""
        if self._descriptor is None:
            return
        with suppress(OSError):
            status = os.fstat(self._descriptor)
            if status.st_dev == folder.stat().st_dev and not _fits(folder, size):
                kept = max(self._start, status.st_size - size - _SPARE_BYTES)
                os.ftruncate(self._descriptor, kept)
                self._report("The disk is full. The trace was cut short to fit the result in.")

    def clip(self, text: str) -> str:
        """Redact the text, then clip it to RESULT_BYTES. A secret cut in two could not be found."""
        data = self._redactor.text(text).encode()
        marker = f"\n[cut from {len(data):,} bytes]" if len(data) > RESULT_BYTES else ""
        return data[: RESULT_BYTES - len(marker)].decode(errors="ignore") + marker

    def _encode(self, event: str, fields: dict[str, Any]) -> bytes:
        line = {"v": VERSION, "ts": datetime.now(UTC), "event": event}
        line |= self._redactor.value(fields)
        text = json.dumps(line, ensure_ascii=False, separators=(",", ":"), default=timestamp)
        # Chat text stays readable, but not the characters that other readers take for line ends.
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        return f"{text}\n".encode(errors="replace")

    def _give_up(self, error: OSError) -> None:
        self._stopped = True
        cause = f"The trace cannot be written ({error.strerror})."
        self._report(cause, "Check its folder and disk.")

    def _report(self, cause: str, fix: str = "") -> None:
        self._on_fault(Notice(cause, fix, code="trace_incomplete"))


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")


def notice_fields(notices: Sequence[Notice]) -> dict[str, list[str]]:
    """Return notices as a line stores them: their texts, and their codes in a parallel list."""
    return {"notices": list(map(str, notices)), "notice_codes": [one.code for one in notices]}


def layer_records(layers: Iterable[Layer]) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """Return the layer records to trace, and a count by kind of the excluded layers left out."""
    listed = []
    excluded: Counter[str] = Counter()
    for layer in layers:
        if layer.sent:
            listed.append(layer.record())
            continue
        excluded[layer.kind.name] += 1
        if excluded[layer.kind.name] <= MOST_EXCLUDED:
            # Text that was not sent is kept out of the trace.
            listed.append(layer.record() | {"text": ""})
    return listed, {kind: n - MOST_EXCLUDED for kind, n in excluded.items() if n > MOST_EXCLUDED}


def _fits(folder: Path, size: int) -> bool:
    """Whether `size` bytes fit in `folder`. It writes them, as free-block counts ignore quotas."""
    try:
        with TemporaryFile(dir=folder) as trial:
            trial.write(bytes(size))
    except OSError as error:
        return error.errno not in (errno.ENOSPC, errno.EDQUOT)
    return True


class TracePlace(NamedTuple):
    """Where a trace goes. Old traces expire from `folder`; `file` is None for an untraced run."""

    folder: Path | None = None
    file: Path | None = None
    notices: tuple[Notice, ...] = ()


def run_name(settings: Settings, nonce: str, now: float) -> str:
    name = settings.container_name or _name_from_mounts(settings.io_dir)
    name = name or f"run-{int(now * 1000)}-{nonce or os.urandom(8).hex()}"
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip(".")[:200] or "run"


def _name_from_mounts(io_dir: Path | None) -> str:
    """Return the container's name from the source of the IO directory's mount, or "".

    The host names that directory after the container, and passes the name in no other way.
    """
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            source, mount_point = line.split(" ")[3:5]
            if mount_point == str(io_dir) and _CONTAINER_NAME.fullmatch(Path(source).name):
                return Path(source).name
    return ""


def trace_place(settings: Settings, name: str, workspace: Path | None) -> TracePlace:
    io_dir, folder, tracing = (
        settings.io_dir,
        settings.trace_dir,
        settings.trace_runs,
    )
    if folder is None:
        if tracing and io_dir is None:
            return TracePlace(
                notices=(
                    Notice(
                        "TRACE_RUNS is on, but has nowhere to write.",
                        "Set TRACE_DIR.",
                        code="trace_nowhere",
                    ),
                )
            )
        return TracePlace(file=io_dir / "trace.jsonl" if tracing and io_dir else None)
    notices: tuple[Notice, ...] = ()
    if workspace and (workspace / folder).is_relative_to(workspace):
        # Otherwise the agent could symlink the folder elsewhere, and have us write and delete
        # there.
        folder = Path(os.path.realpath(workspace / folder))
        if not folder.is_relative_to(workspace.resolve()):
            return TracePlace(
                notices=(
                    Notice(
                        "TRACE_DIR leads out of the workspace and is not used.",
                        "Make it absolute.",
                        code="trace_nowhere",
                    ),
                )
            )
        if tracing:
            notices = (
                Notice(
                    "TRACE_DIR is in the workspace, where later runs for any caller can read it.",
                    code="trace_in_workspace",
                ),
            )
    elif not folder.is_absolute():
        return TracePlace()
    return TracePlace(folder, folder / f"{name}.jsonl" if tracing else None, notices)


def is_trace(entry: os.DirEntry[str]) -> bool:
    """Whether a file is a trace, judging by the host's naming scheme or else by its first line.

    The name alone is enough, because a killed run may leave the file empty.
    """
    if not entry.name.endswith(".jsonl") or not entry.is_file(follow_symlinks=False):
        return False
    if _TRACE_NAME.fullmatch(entry.name):
        return True
    with suppress(OSError), open(entry, "rb") as file:
        return bool(_FIRST_LINE.match(file.read(200).decode(errors="replace")))
    return False


def expire(folder: Path, ttl_days: float, now: float) -> list[str]:
    """Delete traces older than `ttl_days`, and return their names. Concurrent calls are safe."""
    removed = []
    oldest = now - ttl_days * _DAY_SECONDS
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.stat(follow_symlinks=False).st_mtime < oldest and is_trace(entry):
                    os.unlink(entry)
                    removed.append(entry.name)
    return sorted(removed)
