"""A run's records: the log on stderr, the record for the companion and, if enabled, the trace."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import structlog

from agent_entry import __version__
from agent_entry.runtime.loop import cooldown
from agent_entry.runtime.loop.model_prompt import ModelPrompt
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Payload
from agent_entry.runtime.pi.environment import in_force
from agent_entry.runtime.pi.locate import installed_version
from agent_entry.runtime.prompt.snapshot import Inputs
from agent_entry.runtime.record.changes import ChangeTracker
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.record.run_record import RunRecord
from agent_entry.runtime.record.trace import (
    Tracer,
    expire,
    layer_records,
    notice_fields,
    run_name,
    trace_place,
)
from agent_entry.runtime.result import Result
from agent_entry.runtime.settings import Settings

_MESSAGE_CHARS = 200


class Journal:
    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self.name = ""
        self.redactor = Redactor(environ)
        self.trace = Tracer(self.redactor, on_fault=self.notice)
        self.record = RunRecord(settings.io_dir)
        self._settings = settings
        self._notices: dict[Notice, None] = {}
        self._notices_traced = 0
        self._expected: ModelPrompt | None = None
        self._replay: dict[str, Any] | None = None
        self._layers: Sequence[object] = []
        self._changes: ChangeTracker | None = None
        self._logger = structlog.wrap_logger(
            structlog.WriteLogger(sys.stderr),
            processors=[
                lambda _logger, _level, fields: self.redactor.value(fields),
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso", key="ts"),
                structlog.processors.JSONRenderer(),
            ],
        )

    def log(self, event: str, level: str = "info", /, **fields: Any) -> None:
        """Write one JSON log line to stderr. Never pass chat text."""
        with suppress(OSError):  # A closed or full stderr must not cost the answer.
            getattr(self._logger, level)(event, **fields)

    def notice(self, *notices: Notice) -> None:
        for notice in notices:
            if notice not in self._notices:
                self._notices[notice] = None
                self.log("notice", "warning", code=notice.code, text=str(notice))
                self.record.add("notice", notice_codes=[notice.code])

    def write(self, event: str, **fields: Any) -> None:
        """Add a line to the trace, and what it says without text to the record."""
        self.record.add(event, **fields)
        self.trace.write(event, **fields)

    def open(self, payload: Payload | None) -> None:
        """Name the run, open its trace if tracing is on, and delete expired traces.

        `payload` is None for a run that failed before its payload was parsed.
        """
        self.name = run_name(self._settings, payload.nonce if payload else "", time.time())
        self.record.add("start", chain=list(map(str, self._settings.chain)))
        self.redactor.learn(payload.extra_env if payload else {})
        workspace = Path(payload.space_workspace).absolute() if payload else None
        place = trace_place(
            self._settings, self.name, workspace if workspace and workspace.is_dir() else None
        )
        self.notice(*place.notices)
        if place.file:
            self.trace.open(place.file)
        if place.file and self.trace.active and workspace:
            self._changes = ChangeTracker(workspace, place.file)
        if place.folder:
            expire(place.folder, self._settings.trace_ttl_days, time.time())

    def begin(
        self, header: dict[str, Any], expected: ModelPrompt, replay: dict[str, Any] | None
    ) -> None:
        self.log(
            "run", **{key: header[key] for key in ("name", "space", "role", "sandbox", "build")}
        )
        if self.trace.active:
            message = self.trace.clip(expected.snapshot.inputs.payload.prompt)[:_MESSAGE_CHARS]
            self.trace.write("run", **header, message=message)
            self._expected, self._replay = expected, replay

    def context(self, sent: ModelPrompt | None = None) -> Sequence[object] | None:
        """Write the trace's `context` line: the first request's layers, or else the expected ones.

        For a later request, write nothing, and return its layers if they differ from those traced.
        """
        if not (self.trace.active and (prompt := sent or self._expected)):
            return None
        layers, unlisted = layer_records(prompt.layers)
        if not self._expected:
            return None if layers == self._layers else layers
        self._expected, self._layers, self._notices_traced = None, layers, len(self._notices)
        about = {"unlisted": unlisted, "replay": self._replay}
        self.trace.write("context", blocks=layers, **notice_fields(list(self._notices)), **about)
        return None

    def end(self, result: Result) -> None:
        if not self.name:
            self.open(None)
        self.record.add("result", **result)
        self.context()
        if self.trace.active:
            more: dict[str, Any] = notice_fields(list(self._notices)[self._notices_traced :])
            if self._changes:
                changed, more["changed_complete"] = self._changes.changed()
                more["changed"] = [name for name in changed if name != cooldown.FILE]
            self.trace.write("result", **result, **more)
        self.log("result", **{key: value for key, value in result.items() if key != "reply"})
        if io_dir := self._settings.io_dir:
            self.trace.make_room(io_dir, len(json.dumps(result)))


def header(inputs: Inputs, name: str, sandbox: str, pi: Path) -> dict[str, Any]:
    settings, caller = inputs.settings, inputs.caller
    commit = settings.agent_entry_commit
    return {
        "name": name,
        "bot": settings.bot_username,
        "project": None,
        "space": caller.space,
        "workspace": inputs.workspace.shown,
        "caller": caller.id,
        "caller_name": caller.name,
        "role": caller.role,
        "task": inputs.task,
        "permissions": list(caller.permissions),
        "permissions_source": caller.permissions_source,
        "mode": "override" if settings.override_pi_system_prompt else "append",
        "pi_version": installed_version(pi),
        "model_chain": [
            model.model_dump(include={"provider", "model", "tools"}) for model in settings.chain
        ],
        "sandbox": sandbox,
        "secrets": in_force(settings),
        "network": _network(settings, caller.role),
        "build": f"{__version__}+{commit}" if commit else __version__,
    }


def replay(inputs: Inputs, now: datetime, seconds_left: float) -> dict[str, Any]:
    """Return the per-message inputs that a replay needs and the project's files cannot supply."""
    settings = inputs.settings
    variables = {
        "CALLER_PERMISSIONS": ",".join(inputs.caller.permissions),
        "MERCURY_DENIED_CLIS": ",".join(settings.denied),
        "HISTORY_SPEAKERS": json.dumps(settings.history_speakers or []),
        **({"SCHEDULED_TASK": settings.scheduled_task} if inputs.task else {}),
    }
    kept = set(Payload.model_fields) - {"extra_env", "claimed_env_sources"}
    payload = inputs.payload.model_dump(mode="json", by_alias=True, include=kept, exclude_none=True)
    seconds = max(0, int(seconds_left))
    return {"payload": payload, "variables": variables, "now": now, "seconds_left": seconds}


def _network(settings: Settings, role: str) -> str:
    policy = settings.network_for(role)
    return ",".join(rule.text for rule in policy.rules) or "off" if policy else "open"
