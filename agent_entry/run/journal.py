"""Everything that a run says about itself: the log on stderr and, if asked for, the trace."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import structlog

from agent_entry.host.channel import Result
from agent_entry.host.payload import Payload
from agent_entry.run.briefing import Briefing
from agent_entry.settings import Settings
from agent_entry.trace.expire import expire
from agent_entry.trace.place import run_name, trace_place
from agent_entry.trace.redact import Redactor
from agent_entry.trace.write import Tracer


class Journal:
    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self.name = ""
        self.redactor = Redactor(environ)
        self.trace = Tracer(self.redactor, on_fault=self.notice)
        self._settings = settings
        self._notices: list[str] = []
        self._foreseen: Briefing | None = None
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
        """No chat text goes here."""
        with suppress(OSError):  # A closed or full stderr must not cost the answer.
            getattr(self._logger, level)(event, **fields)

    def notice(self, *texts: str) -> None:
        for text in texts:
            self._notices.append(text)
            self.log("notice", "warning", text=text)

    def open(self, payload: Payload | None) -> None:
        """Without a payload, for a run that fails before it has one."""
        self.name = run_name(self._settings, payload.nonce if payload else "", time.time())
        self.redactor.learn(payload.extra_env if payload else {})
        workspace = Path(payload.space_workspace).absolute() if payload else None
        place = trace_place(
            self._settings, self.name, workspace if workspace and workspace.is_dir() else None
        )
        self.notice(*place.notices)
        if place.file:
            self.trace.open(place.file)
        if place.folder:
            expire(place.folder, self._settings.trace_ttl_days, time.time())

    def begin(self, header: dict[str, Any], foreseen: Briefing) -> None:
        self.log(
            "run", **{key: header[key] for key in ("name", "space", "role", "sandbox", "build")}
        )
        self.trace.write("run", **header)
        self._foreseen = foreseen

    def context(self, briefing: Briefing | None = None) -> None:
        """Trace the blocks once: at the first request or, if there was none, as foreseen."""
        if self._foreseen and self.trace.active:
            records = [block.record() for block in (briefing or self._foreseen).blocks]
            # What was not sent has no place in a trace.
            blocks = [r | {"text": ""} if r["decision"] == "excluded" else r for r in records]
            self.trace.write("context", blocks=blocks, notices=self._notices)
        self._foreseen = None

    def end(self, result: Result) -> None:
        if not self.name:
            self.open(None)
        self.context()
        self.trace.write("result", **result)
        self.log("result", **{key: value for key, value in result.items() if key != "reply"})
