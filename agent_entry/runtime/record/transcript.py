"""Turn what happens in one attempt into usage, log lines and trace lines."""

from collections import Counter
from dataclasses import asdict
from datetime import datetime
from typing import Any, cast

from agent_entry.runtime import result
from agent_entry.runtime.loop.deadline import Clock
from agent_entry.runtime.loop.failures import Failure
from agent_entry.runtime.loop.model_prompt import ModelPrompt
from agent_entry.runtime.pi import events as pi
from agent_entry.runtime.pi.events import Event, measured
from agent_entry.runtime.record.journal import Journal
from agent_entry.runtime.record.trace import notice_fields
from agent_entry.runtime.settings import Model


class UsageMeter:
    """The tokens and cost of a run, summed over every attempt, subagent and compaction."""

    def __init__(self) -> None:
        self.total: Counter[str] = Counter(measured(None))
        # The number of model responses, not counting errors.
        self.turns = 0

    def add(self, reported: Any) -> result.Usage:
        """Add a usage record in pi's format to the total, and return it in the host's format."""
        amounts = measured(reported)
        self.total.update(amounts)
        return amounts

    def for_result(self) -> result.Usage:
        return cast(result.Usage, dict(self.total))


class AttemptRecorder:
    def __init__(
        self,
        journal: Journal,
        usage: UsageMeter,
        model: Model,
        attempt: int,
        subagent: str | None,
        parent_call: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._journal, self._usage, self._clock = journal, usage, clock or Clock()
        self._who: dict[str, Any] = {"leg": str(model), "attempt": attempt, "subagent": subagent}
        self._parent_call = parent_call
        self._started = self._asked = self._clock.date()
        self._began: datetime | None = None
        self._tools: dict[str, tuple[datetime, pi.ToolStarted]] = {}
        # Held back until we know whether it ends the attempt, and what is done next.
        self._response: dict[str, Any] | None = None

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

    def record(self, event: pi.Report | Event) -> None:
        match pi.report_of(event) if isinstance(event, dict) else event:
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

    def _hold(
        self, text: str, stop_reason: str | None, usage: result.Usage, **details: str
    ) -> None:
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
        self._journal.trace.write(event, **self._who, **parent, **fields)

    def _milliseconds_since(self, moment: datetime) -> int:
        return max(0, round((self._clock.date() - moment).total_seconds() * 1000))
