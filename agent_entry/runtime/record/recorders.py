"""Record what happens in a run: attempts and their usage, and connections."""

from collections import Counter
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

import anyio

from agent_entry.runtime.loop.deadline import Clock
from agent_entry.runtime.loop.failures import Failure
from agent_entry.runtime.loop.model_prompt import ModelPrompt
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import events as pi
from agent_entry.runtime.pi.events import measured
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.record.journal import Journal
from agent_entry.runtime.record.trace import notice_fields
from agent_entry.runtime.result import Usage
from agent_entry.runtime.settings import Model
from agent_entry.runtime.text import first_few

if TYPE_CHECKING:
    from agent_entry.runtime.sandbox.network.commands import Connection, NetworkFilter

_NETWORK_POLL_SECONDS = 1
_MOST_NAMED = 5
_DROPPED = Notice(
    "Commands tried too many destinations, so not all of them are recorded.",
    code="network_unrecorded",
)


class UsageMeter:
    """The tokens and cost of a run, summed over every attempt, subagent and compaction."""

    def __init__(self) -> None:
        self.total: Counter[str] = Counter(measured(None))
        # The number of model responses, not counting errors.
        self.turns = 0

    def for_result(self) -> Usage:
        return cast(Usage, dict(self.total))


class AttemptRecorder:
    """Turns what happens in one attempt into usage, log lines and trace lines."""

    def __init__(
        self,
        journal: Journal,
        usage: UsageMeter,
        model: Model,
        attempt: int,
        subagent: str | None,
        parent_call: str | None,
        clock: Clock,
    ) -> None:
        self._journal, self._usage, self._clock = journal, usage, clock
        self._who: dict[str, Any] = {"leg": str(model), "attempt": attempt, "subagent": subagent}
        self._parent_call = parent_call
        self._started = self._asked = self._clock.date()
        self._began: datetime | None = None
        self._tools: dict[str, tuple[datetime, pi.ToolStarted]] = {}
        # Held back until we know whether it ends the attempt, and what is done next.
        self._response: dict[str, Any] | None = None
        journal.record.add("attempt", **self._who)

    def request(self, prompt: ModelPrompt, body: dict[str, Any] | None) -> None:
        """Record a request. Only an attempt's first has a `body`; later ones just add results."""
        self._flush()
        self._asked, self._began = self._clock.date(), None
        if body is not None:
            sent = prompt.captured(body)
            fields = asdict(sent) | notice_fields(prompt.notices)
            fields["attempt_started"] = self._started
            if layers := self._journal.context(prompt):
                fields["blocks"] = layers
            # If the provider's format is unknown, trace the whole body.
            self._write("request", **fields, **({} if sent.system else {"body": body}))

    def began(self) -> None:
        self._began = self._clock.date()

    def record(self, event: pi.Report) -> None:
        match event:
            case pi.Response() as response:
                self._usage.turns += response.ending != "error"
                details = {"error": response.error, "reasoning": response.reasoning}
                given = {name: text for name, text in details.items() if text}
                self._hold(response.text, response.stop_reason, response.usage, **given)
            case pi.Compacted(summary=str(summary), usage=usage):
                self._hold(summary, "compaction", usage)
            case pi.ToolStarted() as call:
                self._flush()
                self._tools[call.id] = self._clock.date(), call
                self._write("tool", phase="start", **vars(call))
            case pi.ToolEnded() as result if self._journal.trace.active:
                started, call = self._tools.pop(result.id)
                self._write(
                    "tool",
                    phase="end",
                    **vars(call),
                    result=self._journal.trace.clip(result.text),
                    is_error=result.failed,
                    **({"code": result.code} if result.code else {}),
                    duration_ms=self._milliseconds_since(started),
                )

    def asked_again(self) -> None:
        self._response = {**(self._response or {}), "action": "ask_again"}

    def end(self, failure: Failure | None = None, action: str = "") -> None:
        outcome: dict[str, Any] = {}
        if self._response is None:
            self._hold("", None, pi.measured(None))
        last = {"attempt_started": self._started, "attempt_ended": self._clock.date()}
        if failure:
            name = failure.kind.name.lower()
            outcome = {"failure": name, "status": failure.status, "action": action}
        error = {"error": failure.detail} if failure else {}
        self._response = {**(self._response or {}), **last, **outcome, **error}
        self._flush()
        self._journal.log("attempt", **self._who, ok=failure is None, **outcome)

    def _hold(self, text: str, stop_reason: str | None, usage: Usage, **details: str) -> None:
        self._flush()
        self._usage.total.update(usage)
        self._response = {
            "text": text,
            "stop_reason": stop_reason,
            "usage": usage,
            "asked": self._asked,
            "began": self._began,
            "duration_ms": self._milliseconds_since(self._asked),
            **details,
        }

    def _flush(self) -> None:
        if self._response is not None:
            self._write("response", **self._response)
        self._response = None

    def _write(self, event: str, **fields: Any) -> None:
        parent = {"parent_call": self._parent_call} if self._parent_call else {}
        self._journal.write(event, **self._who, **parent, **fields)

    def _milliseconds_since(self, moment: datetime) -> int:
        return max(0, round((self._clock.date() - moment).total_seconds() * 1000))


class NetworkRecorder:
    """Reports the connections that the gateway has recorded. Inactive without a gateway."""

    def __init__(
        self, gateway: "NetworkFilter | None" = None, journal: Journal | None = None
    ) -> None:
        self._gateway, self._journal = gateway, journal
        self._logged = 0
        self._untold: list[Connection] = []
        self._running: set[str] = set()

    def before_command(self, call: str, command: str) -> None:
        if self._gateway:
            self._gateway.expect(call, command)
            self._running.add(call)

    def after_command(self, call: str) -> list[str]:
        """Return a note for the model on the command's refused and failed connections.

        The note also covers the background jobs of earlier commands.
        """
        self.flush()
        self._running.discard(call)
        told = [one for one in self._untold if one.call not in self._running]
        self._untold = [one for one in self._untold if one.call in self._running]
        parts = [
            wording.say(
                f"notes/network_{verdict}", destinations=first_few(list(named), _MOST_NAMED)
            )
            for verdict in ("refused", "failed")
            if (named := {_named(one): None for one in told if one.verdict == verdict})
        ]
        return [f"[Mercury: {' '.join(parts)}]"] if parts else []

    async def poll(self) -> None:
        """Flush periodically, so that the connections of a killed run are recorded too."""
        while self._gateway:
            await anyio.sleep(_NETWORK_POLL_SECONDS)
            self.flush()

    def flush(self) -> None:
        if not (self._gateway and self._journal):
            return
        new = self._gateway.records()[self._logged :]
        self._logged += len(new)
        self._untold += [one for one in new if one.verdict != "allowed"]
        for connection in new:
            self._journal.log("network", **connection._asdict())
            self._journal.trace.write("network", **connection._asdict())
        if any(one.verdict == "refused" for one in new):
            self._journal.record.add("notice", notice_codes=["network_refused"])
        if self._gateway.has_dropped_records:
            self._journal.notice(_DROPPED)


def _named(connection: "Connection") -> str:
    return markup.escape(f"{connection.destination} ({connection.reason})")
