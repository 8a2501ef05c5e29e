"""The worker process for one sample: the real entrypoint, run with a trial's hooks.

Its argument is the root of the scratch copy. It reads OVERRIDES beside `input.json`, and writes
everything that the run did to SAMPLE in the same folder.
"""

import base64
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_entry.runtime.atomic import replace_file
from agent_entry.runtime.main import main as run_message
from agent_entry.runtime.matching import SlowRegex
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.prompt.layers import join
from agent_entry.runtime.record import history_db
from agent_entry.runtime.record.changes import scan
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.text import repair
from agent_entry.runtime.trial.hooks import NOT_RUN, OUTSIDE, Overrides, TrialHooks
from agent_entry.runtime.trial.supervision import Supervisor

OVERRIDES, SAMPLE = "overrides.json", "sample.json"
MOST_FILE_MB = 25
# The most that is read back from a container.
MOST_SAMPLE_BYTES = 256 * MEGABYTE

_HANDLING = {NOT_RUN: "not_run", OUTSIDE: "refused"}
_TOO_MUCH = "The files that the trial wrote could not be read back. Have it write less."


class _WorkerHooks(TrialHooks):
    """A trial's hooks that also ask before each request, and note what the run does."""

    def __init__(self, overrides: Overrides, root: str) -> None:
        pi = os.environ.get("PI_BIN")
        super().__init__(overrides, root, Path(pi) if pi and root else None)
        self.observer = self._observe
        self._supervisor = Supervisor()
        self._header: dict[str, Any] = {}
        self._tool_layers: list[dict[str, Any]] = []
        self._notices: dict[tuple[str, str], None] = {}
        self._calls: list[dict[str, Any]] = []
        self._running: dict[object, dict[str, Any]] = {}
        self._commands: list[str] = []
        self._requests = 0

    def before_request(self, cost: float) -> None:
        self._supervisor.ask(cost)

    def observed(self) -> dict[str, Any]:
        """Return what the run did. Secrets stay in the prompts and `commands`, for assertions."""
        report = {
            "run": self._header,
            "system": join(self.sent, "system"),
            "user": join(self.sent, "user"),
            "notices": [text for text, _ in self._notices],
            "notice_codes": [code for _, code in self._notices],
            "blocks": self._tool_layers + [layer.record() for layer in self.sent],
        }
        return {
            "report": report,
            "tools": self._calls,
            "commands": self._commands,
            "requests": self._requests,
        }

    def _observe(self, event: str, fields: dict[str, Any], redactor: Redactor) -> None:
        texts = map(redactor.text, fields.get("notices", ()))
        self._notices |= dict.fromkeys(zip(texts, fields.get("notice_codes", ()), strict=True))
        if fields.get("blocks") and not fields.get("subagent"):
            self._tool_layers = [one for one in fields["blocks"] if one["kind"] == kinds.TOOL.name]
        if event == "run":
            self._header = redactor.value(fields)
        elif event == "response":
            self._requests += 1
        elif event == "tool":
            self._observe_call(fields, redactor)

    def _observe_call(self, fields: dict[str, Any], redactor: Redactor) -> None:
        key = (fields["subagent"], fields["attempt"], fields["id"])
        if fields["phase"] == "end":
            call = self._running.pop(key)
            call.update(result=fields["result"], is_error=fields["is_error"])
            call["handling"] = _HANDLING.get(fields.get("code", ""), call["handling"])
            return
        is_recorded = False
        if fields["name"] == "bash":
            self._commands.append(command := str(fields["arguments"].get("command", "")).strip())
            with suppress(SlowRegex):  # The hook for the call itself fails the run.
                is_recorded = self._overrides.output_of(command) is not None
        call = redactor.value({name: fields[name] for name in ("name", "arguments", "subagent")})
        call.update(result="", is_error=False, handling="recorded" if is_recorded else "ran")
        self._running[key] = call
        self._calls.append(call)


def main() -> int:
    io_dir, root = Path(os.environ["IO_DIR"]), sys.argv[1]
    overrides = Overrides.model_validate(json.loads((io_dir / OVERRIDES).read_bytes()))
    hooks, workspace = _WorkerHooks(overrides, root), root + overrides.paths.workspace
    before, host_calls = _files(workspace), []
    if overrides.shell:
        from agent_entry.runtime.trial.stub_host import StubHost

        with StubHost() as host:
            status = run_message({**os.environ, **host.variables}, hooks)
        host_calls = host.calls
    else:
        status = run_message(os.environ, hooks)
    sample = json.loads((io_dir / "result.json").read_bytes()) | hooks.observed()
    sample["host_calls"] = host_calls
    written = _written(Mount("space", Path(workspace), workspace), before)
    data = _encoded(sample | {"written": written})
    if overrides.shell and len(data) > MOST_SAMPLE_BYTES:
        data = _encoded(sample | {"ok": False, "error": _TOO_MUCH, "written": {}})
    replace_file(str(io_dir / SAMPLE), data, durable=False)
    return status


def _encoded(sample: dict[str, Any]) -> bytes:
    return repair(json.dumps(sample, ensure_ascii=False)).encode()


def _files(folder: str) -> dict[str, tuple[int, int, int]]:
    """Return the inode, size and mtime of each file, to detect writes.

    The ctime is not used, because it changes when another job hard-links a shared file.
    """
    files, _ = scan(folder, skipped=[history_db.FOLDER])
    return {
        path: (status.st_ino, status.st_size, status.st_mtime_ns)
        for path, status in files.items()
        if not os.path.isdir(f"{folder}/{path}")  # A link to a folder has no content.
    }


def _written(workspace: Mount, before: Mapping[str, object]) -> dict[str, str | None]:
    """Return the base64 content of each file changed since `before`, or None if it was deleted."""
    after = _files(workspace.shown)
    written: dict[str, str | None] = dict.fromkeys(before.keys() - after.keys())
    for path in (path for path, state in after.items() if state != before.get(path)):
        written[path] = ""
        with suppress(Unreadable):
            data = workspace.read(path, MOST_FILE_MB * MEGABYTE).data
            written[path] = base64.b64encode(data).decode()
    return written


if __name__ == "__main__":
    raise SystemExit(main())
