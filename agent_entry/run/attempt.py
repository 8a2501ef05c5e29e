"""One try of one leg: a pi process, watched until it answers, fails or falls silent."""

import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from agent_entry.context import wording
from agent_entry.pi.events import Event, text_of
from agent_entry.pi.process import PiProcess
from agent_entry.run import failures, reply, subagents
from agent_entry.run.briefing import Briefing
from agent_entry.run.failures import Failure, Kind
from agent_entry.run.job import Job, Run
from agent_entry.run.transcript import Transcript
from agent_entry.sandbox.by_name import denied_program
from agent_entry.settings import Leg

MIN_OUTPUT_TOKENS = 256

# pi prints nothing while it starts or writes a summary, so these are added to the stall limit.
_START_SECONDS = 30
_SUMMARY_SECONDS = 90

Delegate = Callable[[Event], Awaitable[subagents.Output]]


class Attempt:
    """It sends nothing for `wait` seconds. pi boots meanwhile, which hides a short wait."""

    def __init__(self, run: Run, job: Job, leg: Leg, delegate: Delegate, wait: float) -> None:
        job.attempts += 1
        self.transcript = Transcript(run.journal, run.usage, leg, job.attempts, job.subagent)
        self.last_progress = self._not_before = time.monotonic() + wait
        self._run, self._job, self._leg, self._delegate = run, job, leg, delegate
        self._briefing = Briefing(job.snapshot, leg)
        self._pi = PiProcess(run.launcher.processes, self._on_event, self._on_question)
        self._scope = anyio.CancelScope()
        self._grace = wait + _START_SECONDS
        self._last_call = 0.0
        self._running: dict[str, str] = {}
        self._response: Event = {}
        self._last_message: Event = {}
        self._summary_error = ""
        self._verdict: Failure | None = None

    async def finish(self, stall_seconds: float) -> str | Failure:
        job = self._job
        if job.session_lost:
            return Failure(Kind.LOST_SESSION, self._leg)
        options = self._briefing.options(only_tools=job.tools, session=job.session)
        started = self._run.launcher.start(options)
        self._session = started.session
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, stall_seconds)
                await self._pi.run(started, job.prompt())
                self._scope.cancel()
        outcome = self._outcome()
        if isinstance(outcome, Failure) and outcome.kind is Kind.OVERFLOW:
            return failures.summary_failure(self._leg, self._summary_error) or outcome
        return outcome

    def _outcome(self) -> str | Failure:
        leg, message = self._leg, self._last_message
        if reply.is_final(message):
            return reply.judge(leg, message, acted=self._job.acted)
        if self._verdict:
            return self._verdict
        if message.get("stopReason") == "error":
            return failures.provider_failure(
                leg,
                message.get("errorMessage") or "",
                message.get("rawStopReason") or "",
                self._response.get("status"),
                self._response.get("retry_after"),
            )
        return failures.exit_failure(
            leg, self._pi.exit_code, self._pi.stderr.decode(errors="replace")
        )

    def _give_up(self, kind: Kind, detail: str = "") -> None:
        self._verdict = Failure(kind, self._leg, detail)
        self._scope.cancel()

    async def _watch(self, stall_seconds: float) -> None:
        deadline = self._job.deadline
        while deadline.seconds_left > 0:
            if self._silence > stall_seconds + self._grace:
                return self._give_up(Kind.SILENCE, f"nothing came for {stall_seconds:g} s")
            # pi cuts only commands short; a `read` of a FIFO would take the last turn with it.
            if self._running and deadline.tools_overdue and self._last_call < deadline.tools_end:
                return self._give_up(Kind.STUCK_TOOL)
            await anyio.sleep(min(deadline.seconds_left, 0.1))
        if not self._grace and self._silence > deadline.end - deadline.tools_end:
            return self._give_up(Kind.SILENCE, "nothing came before the deadline")
        return self._give_up(Kind.DEADLINE)

    @property
    def _silence(self) -> float:
        return 0 if self._running else anyio.current_time() - self._pi.last_heard

    def _on_event(self, event: Event) -> None:
        self.transcript.record(event)
        match event:
            case {"type": "turn_start"}:
                self._last_message = {}
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._last_message = message
            case {"type": "tool_execution_start", "toolCallId": call, "toolName": name}:
                self._last_call = time.monotonic()
                self._running[call] = f"{name} {json.dumps(event.get('args'), ensure_ascii=False)}"
            case {"type": "tool_execution_end", "toolCallId": call} if call in self._running:
                result = text_of((event.get("result") or {}).get("content"))
                self._job.finished(self._running.pop(call), result)
                self.last_progress = time.monotonic()
            case {"type": "compaction_start"}:
                self._grace = _SUMMARY_SECONDS
            case {"type": "compaction_end"}:
                self._summary_error = event.get("errorMessage") or ""
            case {"type": "agent_settled"}:
                self._scope.cancel()

    async def _on_question(self, question: Event) -> Any:
        deadline = self._job.deadline
        match question["type"]:
            case "load" | "bad_models" | "start":
                await anyio.sleep_until(self._not_before)
                answer = self._briefing.answer(question, capture=self._run.journal.trace.active)
                self._run.journal.notice(*self._briefing.notices)
                return answer
            case "request":
                await self._before_request(question)
            case "response":
                self._response = question
            case "tool_call":
                return self._before_tool(question["tool"], question.get("command", ""))
            case "tool_result" if deadline.should_wrap_up:
                return wording.say("notes/wrap_up", seconds=int(deadline.seconds_left))
            case "compact":
                # After the answer, a summary would only cost time and money.
                return not reply.is_final(self._last_message)
            case "reminder":
                return self._briefing.reminder()
            case "subagent":
                return (await self._delegate(question))._asdict()
        return None

    async def _before_request(self, question: Event) -> None:
        self._grace, self._response, self._last_message = 0, {}, {}
        self._job.unsaved.clear()
        limit = question.get("output_limit")
        if limit is not None and limit < min(MIN_OUTPUT_TOKENS, question["model_output_limit"]):
            self._give_up(Kind.OVERFLOW, f"there was room for only {limit} tokens of answer")
            await anyio.sleep_forever()  # pi sends nothing until we answer.
        self.transcript.request(self._briefing, question.get("payload"))

    def _before_tool(self, tool: str, command: str) -> dict[str, Any]:
        job = self._job
        if not job.deadline.allows_tools:
            return {"refusal": wording.say("notes/out_of_time")}
        if program := denied_program(command, self._run.denied_by_name):
            return {"refusal": wording.say("notes/denied", program=program)}
        job.must_resume(self._session)
        job.acted |= tool != subagents.NAME  # That call has acted only if a child has.
        return {"seconds": round(job.deadline.seconds_for_tools, 1)}
