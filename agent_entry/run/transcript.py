"""Turn one attempt's events into usage, log lines and trace lines."""

import time
from dataclasses import asdict
from typing import Any

from agent_entry.pi.events import Event, text_of
from agent_entry.run.briefing import Briefing
from agent_entry.run.failures import Failure
from agent_entry.run.journal import Journal
from agent_entry.run.usage import Usage
from agent_entry.settings import Leg


class Transcript:
    def __init__(
        self, journal: Journal, usage: Usage, leg: Leg, attempt: int, subagent: str | None
    ) -> None:
        self._journal = journal
        self._trace = journal.trace
        self._usage = usage
        self._who = {"leg": str(leg), "attempt": attempt, "subagent": subagent}
        self._asked_at = time.monotonic()
        self._tools: dict[str, tuple[float, Any]] = {}
        # Held back until we know whether it ends the attempt, and what is done next.
        self._response: dict[str, Any] | None = None

    def request(self, briefing: Briefing, body: dict[str, Any] | None) -> None:
        """Only an attempt's first request comes with its body; later ones add the tool results."""
        self._flush()
        self._asked_at = time.monotonic()
        if body is not None:
            sent = briefing.captured(body)
            self._journal.context(briefing)
            # Rather the whole body than nothing, from a provider whose format we do not know.
            unknown = {} if sent.system else {"body": body}
            self._trace.write(
                "request", **self._who, **asdict(sent), notices=briefing.notices, **unknown
            )

    def record(self, event: Event) -> None:
        match event:
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._hold(
                    text_of(message.get("content")),
                    message.get("stopReason"),
                    message.get("usage"),
                    message.get("errorMessage"),
                )
            case {"type": "compaction_end", "result": dict(result)}:
                self._hold(result.get("summary", ""), "compaction", result.get("usage"))
            case {"type": "tool_execution_start", "toolCallId": call, "toolName": name}:
                self._flush()
                self._tools[call] = (time.monotonic(), event.get("args"))
                self._trace.write(
                    "tool",
                    **self._who,
                    phase="start",
                    id=call,
                    name=name,
                    arguments=event.get("args"),
                )
            case {"type": "tool_execution_end", "toolCallId": call} if call in self._tools:
                self._tool_ended(event, *self._tools.pop(call))

    def end(self, failure: Failure | None = None, action: str = "") -> None:
        outcome: dict[str, Any] = {}
        if failure:
            outcome = {
                "failure": failure.kind.name.lower(),
                "status": failure.status,
                "action": action,
            }
            if self._response is None:
                self._hold("", None, None)
            self._response = {**(self._response or {}), **outcome, "error": failure.detail}
        self._flush()
        self._journal.log("attempt", **self._who, ok=failure is None, **outcome)

    def _hold(
        self, text: str, stop_reason: str | None, usage: Any, error: str | None = None
    ) -> None:
        self._flush()
        self._response = {
            "text": text,
            "stop_reason": stop_reason,
            "usage": self._usage.add(usage),
            "duration_ms": _milliseconds_since(self._asked_at),
            **({"error": error} if error else {}),
        }

    def _flush(self) -> None:
        if self._response is not None:
            self._trace.write("response", **self._who, **self._response)
        self._response = None

    def _tool_ended(self, event: Event, started: float, arguments: Any) -> None:
        if self._trace.active:
            self._trace.write(
                "tool",
                **self._who,
                phase="end",
                id=event["toolCallId"],
                name=event.get("toolName"),
                arguments=arguments,
                result=self._trace.clip(text_of((event.get("result") or {}).get("content"))),
                is_error=bool(event.get("isError")),
                duration_ms=_milliseconds_since(started),
            )


def _milliseconds_since(moment: float) -> int:
    return round((time.monotonic() - moment) * 1000)
