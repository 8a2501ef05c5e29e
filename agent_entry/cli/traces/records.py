"""Read the records that the companion keeps of all runs, traced or not. They hold no chat text."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from agent_entry.cli.traces.index import Status, Summary, TraceFile
from agent_entry.cli.traces.read import Line, later_version, parse_line
from agent_entry.cli.traces.schema import RecordLine, RunLine

# In the data folder, which no container sees.
FOLDER = "agent-entry/runs"


class RecordedRun(TraceFile):
    """A run that has only a record. It answers as a trace with no text would."""

    is_traced = False

    def __init__(self, path: Path, fields: Line) -> None:
        self.run, self.line = RunLine.model_validate(fields), RecordLine.model_validate(fields)
        self.path, self.name, self._fault = str(path), self.run.name, None
        self.started = self.run.ts or datetime.fromtimestamp(path.stat().st_mtime, UTC)
        self.later_version = later_version(fields)

    def read(self) -> bytes:
        return b""

    @cached_property
    def summary(self) -> Summary:
        line = self.line
        status: Status = "ok" if line.ok else "unfinished" if line.failure == "killed" else "failed"
        return Summary(status, "", None, line, is_whole=True)

    @cached_property
    def notices(self) -> dict[str, str]:
        return {code: f"The run raised {code}." for code in self.line.notice_codes}

    @property
    def seconds(self) -> float:
        return self.line.duration_ms / 1000


def with_records(traces: list[TraceFile], folder: Path, since: datetime | None) -> list[TraceFile]:
    """Return the traces, and the records of the other runs, newest first."""
    traced = {file.name for file in traces if file.is_run}
    runs = {run.name: run for run in _recorded(folder, since) if run.name not in traced}
    # A record says more than an empty or unreadable trace of the same run.
    found = [*(file for file in traces if file.name not in runs), *runs.values()]
    return sorted(found, key=lambda file: (file.started, file.name), reverse=True)


def _recorded(folder: Path, since: datetime | None) -> Iterator[RecordedRun]:
    first_day = since.astimezone(UTC).date().isoformat() if since else ""
    # Not `glob`, which would take a folder that we may not read for an empty one.
    for path in folder.iterdir() if folder.is_dir() else ():
        if path.suffix == ".jsonl" and path.stem >= first_day:
            for fields in filter(None, map(parse_line, path.read_bytes().split(b"\n"))):
                yield RecordedRun(path, fields)
