"""One try of one leg: a pi process, watched until it answers, fails or falls silent."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from agent_entry.context import wording
from agent_entry.context.block import join
from agent_entry.pi.events import Event
from agent_entry.pi.process import PiProcess
from agent_entry.run import failures, reply, subagents
from agent_entry.run.briefing import Briefing
from agent_entry.run.failures import Failure, Kind
from agent_entry.run.job import Job, Run
from agent_entry.run.transcript import Transcript
from agent_entry.sandbox.by_name import denied_program
from agent_entry.settings import Leg

MIN_OUTPUT_TOKENS = 256

# pi's start is not the model's silence, but it cannot take for ever either.
_START_SECONDS = 30
_ANSWERED = ("stop", "length")


Delegate = Callable[[Event], Awaitable[subagents.Output]]


class Attempt:
    def __init__(self, run: Run, job: Job, leg: Leg, delegate: Delegate) -> None:
        job.attempts += 1
        self.transcript = Transcript(run.journal, run.usage, leg, job.attempts, job.subagent)
        self.last_progress = time.monotonic()
        self._run, self._job, self._leg, self._delegate = run, job, leg, delegate
        self._briefing = Briefing(job.snapshot, leg)
        self._pi = PiProcess(run.launcher.processes, self._on_event, self._on_question)
        self._scope = anyio.CancelScope()
        self._requested = False
        self._tools_running = 0
        self._response: Event = {}
        self._last_message: Event = {}
        self._verdict: Failure | None = None

    async def finish(self, stall_seconds: float) -> str | Failure:
        job = self._job
        if job.session_lost:
            return Failure(Kind.LOST_SESSION, self._leg)
        prompt = wording.say("notes/resume") if job.session else join(job.snapshot.user, "user")
        options = self._briefing.options(only_tools=job.tools, session=job.session)
        started = self._run.launcher.start(options)
        self._session = started.session
        with self._scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, stall_seconds)
                await self._pi.run(started, prompt)
                self._scope.cancel()
        return self._outcome()

    def _outcome(self) -> str | Failure:
        message = self._last_message
        if message.get("stopReason") in _ANSWERED and not _calls_tools(message):
            return reply.judge(self._leg, message, acted=self._job.session is not None)
        if self._verdict:
            return self._verdict
        if message.get("stopReason") == "error":
            return failures.provider_failure(
                self._leg,
                message.get("errorMessage") or "",
                message.get("rawStopReason") or "",
                self._response.get("status"),
                self._response.get("retry_after"),
            )
        return failures.exit_failure(
            self._leg, self._pi.exit_code, self._pi.stderr.decode(errors="replace")
        )

    def _give_up(self, kind: Kind, detail: str = "") -> None:
        self._verdict = Failure(kind, self._leg, detail)
        self._scope.cancel()

    async def _watch(self, stall_seconds: float) -> None:
        deadline = self._job.deadline
        while deadline.seconds_left > 0:
            limit = stall_seconds if self._requested else max(stall_seconds, _START_SECONDS)
            if self._silence > limit:
                return self._give_up(Kind.SILENCE, f"nothing came for {limit:g} s")
            await anyio.sleep(min(deadline.seconds_left, 0.1))
        if self._requested and self._silence > deadline.end - deadline.tools_end:
            return self._give_up(Kind.SILENCE, "nothing came before the deadline")
        return self._give_up(Kind.DEADLINE)

    @property
    def _silence(self) -> float:
        return 0 if self._tools_running else anyio.current_time() - self._pi.last_heard

    def _on_event(self, event: Event) -> None:
        self.transcript.record(event)
        match event:
            case {"type": "turn_start"}:
                self._last_message = {}
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._last_message = message
            case {"type": "tool_execution_start"}:
                self._tools_running += 1
            case {"type": "tool_execution_end"}:
                self._tools_running -= 1
                self.last_progress = time.monotonic()
            case {"type": "agent_settled"}:
                self._scope.cancel()

    async def _on_question(self, question: Event) -> Any:
        deadline = self._job.deadline
        match question["type"]:
            case "load" | "bad_models" | "start":
                answer = self._briefing.answer(question, capture=self._run.journal.trace.active)
                self._run.journal.notice(*self._briefing.notices)
                return answer
            case "request":
                await self._before_request(question)
            case "response":
                self._response = question
            case "tool_call":
                return self._before_tool(question.get("command", ""))
            case "tool_result" if deadline.should_wrap_up:
                return wording.say("notes/wrap_up", seconds=int(deadline.seconds_left))
            case "compact":
                # After the answer, a summary would only cost time and money.
                return self._last_message.get("stopReason") not in _ANSWERED
            case "subagent":
                return (await self._delegate(question))._asdict()
        return None

    async def _before_request(self, question: Event) -> None:
        self._requested, self._response, self._last_message = True, {}, {}
        limit = question.get("output_limit")
        if limit is not None and limit < min(MIN_OUTPUT_TOKENS, question["model_output_limit"]):
            self._give_up(Kind.OVERFLOW, f"there was room for only {limit} tokens of answer")
            await anyio.sleep_forever()  # pi sends nothing until we answer.
        self.transcript.request(self._briefing, question.get("payload"))

    def _before_tool(self, command: str) -> dict[str, Any]:
        deadline = self._job.deadline
        if not deadline.allows_tools:
            return {"refusal": wording.say("notes/out_of_time")}
        if program := denied_program(command, self._run.denied_by_name):
            return {"refusal": wording.say("notes/denied", program=program)}
        self._job.acts_in(self._session)
        return {"seconds": round(deadline.seconds_for_tools, 1)}


def _calls_tools(message: Event) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(part.get("type") == "toolCall" for part in content)
