"""One try of one leg: follow pi until the model has answered, or has failed."""

from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup

from agent_entry.context import wording
from agent_entry.notices import Notice
from agent_entry.pi import events as pi
from agent_entry.pi.session import Plan, Session
from agent_entry.run import deadline
from agent_entry.run.leg_prompt import LegPrompt
from agent_entry.run.loop import subagents
from agent_entry.run.loop.gate import ToolGate
from agent_entry.run.loop.job import Job, Run
from agent_entry.run.record.transcript import Transcript
from agent_entry.run.reply import failures, review
from agent_entry.run.reply.failures import Failure, Kind
from agent_entry.settings import Leg

MIN_OUTPUT_TOKENS = 256

# A model that calls a tool in its last turn all the same is refused, and asked once more.
_LAST_TURNS = 2

Delegate = Callable[[pi.Delegation], Awaitable[subagents.Output]]
Verdict = str | Failure | None


class Attempt:
    """It takes over the pi of the `previous` one where it can, and first waits `wait` seconds."""

    def __init__(
        self,
        run: Run,
        job: Job,
        leg: Leg,
        delegate: Delegate,
        wait: float,
        previous: "Attempt | None" = None,
    ) -> None:
        job.attempts += 1
        self.transcript = Transcript(
            run.journal, run.usage, leg, job.attempts, job.subagent, job.parent_call, run.clock
        )
        self.last_progress = run.clock.now() + wait
        self.progressed = False
        self._run, self._job, self._leg, self._delegate, self._wait = run, job, leg, delegate, wait
        self._session: Session | None = previous._session if previous else None
        self._gate: ToolGate = previous._gate if previous else ToolGate(run, job)
        retried = previous if previous and previous._leg == leg else None
        self._is_retry = retried is not None
        self._prompt: LegPrompt = (
            retried._prompt if retried else LegPrompt(job.snapshot, leg, run.hooks, job.subagent)
        )
        self._dropped_images: int = retried._dropped_images if retried else 0
        self._images = self._last_turns = 0
        self._plan: Plan | None = None
        self._tools_ended = ""
        self._asked_again = False
        self._failure: Failure | None = None

    async def finish(self, stall_seconds: float) -> str | Failure:
        """After a failure pi may be left waiting, for the next attempt or for `close`."""
        self._watchdog = deadline.Watchdog(self._job.deadline, stall_seconds)
        options = self._prompt.options(only_tools=self._job.tools, cwd=self._job.cwd)
        if (session := self._session) and session.can_switch(options):
            await self._run.clock.sleep(self._wait)
            session.switch(options, same_model=self._is_retry)
            if (outcome := await self._follow(session)) is not None:
                return outcome
            self._wait = 0
        self.close()
        if self._job.session_lost:
            return Failure(Kind.LOST_SESSION, self._leg)
        self._session = session = self._job.start(self._run, self._prompt)
        await self._run.clock.sleep(self._wait)  # pi boots meanwhile.
        self._watchdog.grace += self._wait
        outcome = await self._follow(session)
        return Failure(Kind.CRASH, self._leg) if outcome is None else outcome

    def drop_images(self) -> bool:
        """Leave the older half of those that remain out of later requests, if any remain."""
        remaining = self._images - self._dropped_images
        self._dropped_images += max(1, remaining // 2)
        return remaining > 0

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._gate.forget_running()
            if self._job.subagent is None:
                self._run.launcher.processes.end_all()
        self._session = None

    async def _follow(self, session: Session) -> Verdict:
        """None if pi could not change to this leg."""
        async with anyio.create_task_group() as subagent_calls:
            while True:
                happening = await session.next()
                outcome = self._handle(session, happening, subagent_calls) if happening else None
                if outcome is None and not isinstance(happening, pi.Exited):
                    outcome = self._overdue(session)
                if outcome is not None or isinstance(happening, pi.Exited):
                    break
            subagent_calls.cancel_scope.cancel()
        if isinstance(outcome, str) or not isinstance(happening, pi.Settled):
            self.close()
        return outcome

    def _overdue(self, session: Session) -> Failure | None:
        verdict = self._watchdog.verdict(
            session.quiet_seconds, reasoning=session.reasoning, tool_since=self._gate.running_since
        )
        return verdict and Failure(verdict[0], self._leg, verdict[1])

    def _handle(self, session: Session, happening: pi.Happening, tasks: TaskGroup) -> Verdict:
        match happening:
            case pi.Turn():
                return self._plan_turn(session, happening)
            case pi.Sending():
                return self._send(session, happening)
            case pi.Response():
                return self._judge(happening)
            case pi.Settled():
                return self._settle(session)
            case pi.Exited(code=int(code)):
                return self._failure or failures.exit_failure(self._leg, code, happening.stderr)
            case pi.Delegation():
                tasks.start_soon(self._hand_over, session, happening)
            case pi.ToolStarted() | pi.ToolRequest() | pi.ToolEnded():
                self._follow_tool(session, happening)
            case _:
                self._note(session, happening)
        return None

    def _note(self, session: Session, happening: pi.Happening) -> None:
        overflowed = self._failure and self._failure.kind is Kind.OVERFLOW
        match happening:
            case pi.Ready():
                session.answer(happening, self._prompt.system(happening))
                self._run.journal.notice(*self._prompt.notices)
            case pi.Began():
                self.transcript.began()
            case pi.Compacting():
                # A summary mends no other failure, and costs more than leaving out an image.
                images = self._failure and self._failure.too_large and self._images
                self._watchdog.grace = deadline.SUMMARY_SECONDS
                session.answer(happening, bool(overflowed and not images) or not self._failure)
            case pi.Compacted():
                self.transcript.record(happening)
                if overflowed:
                    cause = failures.summary_failure(self._leg, happening.error)
                    self._failure = cause or self._failure

    def _plan_turn(self, session: Session, turn: pi.Turn) -> Failure | None:
        self._images, self._failure = turn.images, None
        self._tools_ended = self._gate.ended_because
        self._last_turns += bool(self._tools_ended)
        if self._last_turns > _LAST_TURNS + self._asked_again:
            return Failure(Kind.UNUSABLE, self._leg, "it kept calling tools after they had ended")
        capture = self._plan is None and self._run.journal.trace.active
        self._plan = self._plan or self._prompt.plan()
        closing = self._tools_ended and wording.say("notes/tools_ended", reason=self._tools_ended)
        if self._last_turns == 1:
            self._run.journal.notice(
                Notice("tools_ended", f"Tools ended, because {self._tools_ended}.")
            )
        plan = self._plan._replace(capture=capture, closing=closing)
        session.answer(turn, plan._replace(drop_images=self._dropped_images))
        return None

    def _send(self, session: Session, sending: pi.Sending) -> Failure | None:
        self._watchdog.grace = 0
        self._job.saved()
        if sending.room is not None and sending.room < MIN_OUTPUT_TOKENS:
            return failures.cramped(self._leg, sending.window, sending.room, self._prompt.texts)
        self.transcript.request(self._prompt, sending.body)
        session.answer(sending)
        return None

    def _judge(self, response: pi.Response) -> str | None:
        """An answer is taken at once. What else pi does, such as saving it, may yet fail."""
        self.transcript.record(response)
        if response.ending == "error":
            self._failure = failures.response_failure(self._leg, response)
        elif response.ending != "tools":
            if isinstance(verdict := review.verdict(self._leg, response), str):
                return verdict
            self._failure = verdict
        return None

    def _settle(self, session: Session) -> Verdict:
        if self._failure is None or self._failure.code != "empty":
            return self._failure or Failure(Kind.CRASH, self._leg)
        if self._asked_again:
            # A model that was stopped half-way has not done what it set out to do.
            return review.DONE if self._job.changed and not self._tools_ended else self._failure
        self._asked_again = True
        self.transcript.asked_again()
        session.carry_on(wording.say("notes/empty"))
        return None

    def _follow_tool(
        self, session: Session, step: pi.ToolStarted | pi.ToolRequest | pi.ToolEnded
    ) -> None:
        if isinstance(step, pi.ToolStarted):
            self._gate.started(step)
            self.transcript.record(step)
        elif isinstance(step, pi.ToolRequest):
            permit = self._gate.permit(step, self._tools_ended)
            if permit.seconds is not None:
                self._job.about_to_run(step.name, session.file)
            session.answer(step, permit)
        else:
            if (told := self._gate.ended(step)) != step:
                session.tell(told)
            self.transcript.record(told)
            self.last_progress, self.progressed = self._run.clock.now(), True

    async def _hand_over(self, session: Session, call: pi.Delegation) -> None:
        session.answer(call, await self._delegate(call))
