"""One attempt with one model: handle pi's events until the model answers or fails."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import anyio
from anyio.abc import TaskGroup

from agent_entry.runtime.loop import deadline, failures, review, subagents
from agent_entry.runtime.loop.failures import Failure, FailureKind
from agent_entry.runtime.loop.gate import ToolGate
from agent_entry.runtime.loop.model_prompt import ModelPrompt, RequestAdapter
from agent_entry.runtime.loop.reply import without_reasoning
from agent_entry.runtime.loop.state import AgentState, RunContext
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import events as pi
from agent_entry.runtime.pi.session import Session
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.prompt.layers import estimate_tokens
from agent_entry.runtime.record.recorders import AttemptRecorder
from agent_entry.runtime.settings import Model

MIN_OUTPUT_TOKENS = 256

# If a model still calls a tool in its last turn, the call is refused and it gets one more turn.
_LAST_TURNS = 2
# An answer that is cut off with less room than this is taken to have filled the context window.
_FULL_WINDOW_TOKENS = 4096
_DRAFT_CHARS = 8_000
# The stand-in response for a model that changed something and then said nothing.
_DONE = pi.Response("answer", review.DONE, review.DONE)

Delegate = Callable[[pi.Delegation], Awaitable[subagents.SubagentResult]]
Verdict = str | Failure | None


@dataclass
class _ModelState:
    """The state shared by all retries of one model."""

    prompt: ModelPrompt
    adapter: RequestAdapter
    asked_again: bool = False


class Attempt:
    """One attempt with one model, begun after `wait` seconds.

    It reuses the pi process of the `previous` attempt where possible.
    """

    def __init__(
        self,
        run: RunContext,
        agent: AgentState,
        model: Model,
        delegate: Delegate,
        wait: float,
        previous: "Attempt | None",
    ) -> None:
        agent.attempts += 1
        self.recorder = AttemptRecorder(
            run.journal,
            run.usage,
            model,
            agent.attempts,
            agent.subagent,
            agent.parent_call,
            run.clock,
        )
        self.last_progress = run.clock.now() + wait
        self.progressed = False
        self._run, self._agent, self._model = run, agent, model
        self._delegate, self._wait = delegate, wait
        self._session: Session | None = previous._session if previous else None
        self._gate: ToolGate = previous._gate if previous else ToolGate(run, agent)
        self._is_retry = previous is not None and previous._model == model
        if previous and self._is_retry:
            self._per_model: _ModelState = previous._per_model
        else:
            prompt = ModelPrompt(agent.snapshot, model, run.hooks, agent.subagent)
            self._per_model = _ModelState(prompt, RequestAdapter(prompt))
        self._last_turns = 0
        self._tools_ended = ""
        self._turns = 0
        self._room: int | None = None
        self._failure: Failure | None = None
        # The feedback to give the model on its last message, and the text of that message.
        self._correction: tuple[str, str] | None = None

    @property
    def had_second_chance(self) -> bool:
        return self._per_model.asked_again or self._last_turns > _LAST_TURNS

    async def finish(self, stall_seconds: float, *, is_last: bool) -> str | Failure:
        """Run the attempt, and return the reply or the failure.

        After a failure pi may still be running, until the next attempt reuses it or `close` is
        called.
        """
        self._watchdog = deadline.Watchdog(self._agent.deadline, stall_seconds, is_last=is_last)
        options = self._per_model.prompt.options(only_tools=self._agent.tools, cwd=self._agent.cwd)
        if (session := self._session) and session.can_switch(options):
            await self._run.clock.sleep(self._wait)
            session.switch(options, same_model=self._is_retry)
            if (outcome := await self._follow(session)) is not None:
                return outcome
            self._wait = 0
        self.close()
        if self._agent.session_lost:
            return Failure(FailureKind.LOST_SESSION, self._model)
        self._session = session = self._agent.start(self._run, self._per_model.prompt)
        await self._run.clock.sleep(self._wait)  # pi boots meanwhile.
        self._watchdog.grace += self._wait
        outcome = await self._follow(session)
        return Failure(FailureKind.CRASH, self._model) if outcome is None else outcome

    def adapt(self, failure: Failure) -> bool:
        """Adjust later requests to avoid this failure. Return False if no adjustment is left."""
        return self._per_model.adapter.adapt(failure)

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._gate.forget_running()
            if self._agent.subagent is None:
                self._run.launcher.processes.end_all()
        self._session = None

    async def _follow(self, session: Session) -> Verdict:
        """Handle pi's events until there is an outcome. None if pi could not switch models."""
        async with anyio.create_task_group() as subagent_calls:
            while True:
                event = await session.next()
                outcome = self._handle(session, event, subagent_calls) if event else None
                if outcome is None and not isinstance(event, pi.Exited):
                    outcome = self._overdue(session)
                if outcome is not None or isinstance(event, pi.Exited):
                    break
            subagent_calls.cancel_scope.cancel()
        if isinstance(outcome, str) or not isinstance(event, pi.Settled):
            self.close()
        return outcome

    def _overdue(self, session: Session) -> Failure | None:
        verdict = self._watchdog.verdict(
            session.quiet_seconds, reasoning=session.reasoning, tool_since=self._gate.running_since
        )
        return verdict and Failure(verdict[0], self._model, verdict[1])

    def _handle(self, session: Session, event: pi.PiEvent, tasks: TaskGroup) -> Verdict:
        match event:
            case pi.TurnStarted():
                return self._plan_turn(session, event)
            case pi.Sending():
                return self._send(session, event)
            case pi.Response():
                return self._judge(event)
            case pi.Settled():
                return self._settle(session)
            case pi.Exited(code=int(code)):
                return self._failure or failures.exit_failure(self._model, code, event.stderr)
            case pi.Delegation():
                tasks.start_soon(self._hand_over, session, event)
            case pi.ToolStarted() | pi.ToolRequest() | pi.ToolEnded():
                self._follow_tool(session, event)
            case _:
                self._note(session, event)
        return None

    def _note(self, session: Session, event: pi.PiEvent) -> None:
        overflowed = self._failure and self._failure.kind is FailureKind.OVERFLOW
        match event:
            case pi.Ready():
                session.answer(event, self._per_model.prompt.system(event))
                self._run.journal.notice(
                    *self._per_model.prompt.notices, *self._per_model.prompt.unmet_needs
                )
            case pi.Began():
                self.recorder.began()
            case pi.Compacting():
                # A summary fixes only an overflow, and costs more than dropping an image.
                images = (
                    self._failure and self._failure.too_large and self._per_model.adapter.images
                )
                self._watchdog.grace = deadline.SUMMARY_SECONDS
                wanted = overflowed and not images if self._failure else not self._correction
                session.answer(event, bool(wanted))
            case pi.Compacted():
                self.recorder.record(event)
                if overflowed:
                    cause = failures.summary_failure(self._model, event.error)
                    self._failure = cause or self._failure

    def _plan_turn(self, session: Session, turn: pi.TurnStarted) -> Failure | None:
        self._failure = self._correction = None
        self._gate.begin_turn()
        self._tools_ended = self._gate.ended_because
        self._last_turns += bool(self._tools_ended)
        if self._last_turns > _LAST_TURNS + self._per_model.asked_again:
            return Failure(
                FailureKind.UNUSABLE, self._model, "it kept calling tools after they had ended"
            )
        self._turns += 1
        capture = self._turns == 1 and self._run.journal.trace.active
        closing = self._tools_ended and wording.say("notes/tools_ended", reason=self._tools_ended)
        if self._last_turns == 1:
            self._run.journal.notice(
                Notice(f"Tools ended, because {self._tools_ended}.", code="tools_ended")
            )
        plan = self._per_model.adapter.plan(turn)
        session.answer(turn, plan | {"capture": capture, "closing": closing})
        self._run.journal.notice(*self._per_model.adapter.notices, *self._per_model.prompt.cuts)
        return None

    def _send(self, session: Session, sending: pi.Sending) -> Failure | None:
        self._watchdog.grace, self._room = 0, sending.room
        self._agent.saved()
        if sending.room is not None and sending.room < MIN_OUTPUT_TOKENS:
            return failures.cramped(
                self._model, sending.window, sending.room, self._per_model.prompt.texts
            )
        self._run.hooks.before_request(self._run.usage.total["cost"])
        self.recorder.request(self._per_model.prompt, sending.body)
        session.answer(sending)
        return None

    def _judge(self, response: pi.Response) -> str | None:
        """Record a response, and return the reply if the response is an acceptable answer.

        The answer is accepted at once, because pi's later steps, such as saving it, may still fail.
        """
        self.recorder.record(response)
        if self._turns == 1 and response.ending != "error":
            self._run.journal.notice(*self._per_model.prompt.truncation(response.usage))
        if response.ending == "error":
            self._failure = failures.response_failure(self._model, response)
        elif response.ending == "cut" and self._needs_room(response):
            self._failure = Failure(
                FailureKind.OVERFLOW, self._model, "the answer did not fit the window"
            )
            if response.answer:
                self._agent.stand_by(self._model, response)
        elif response.ending != "tools":
            return self._review(response)
        return None

    def _needs_room(self, response: pi.Response) -> bool:
        """Whether a full window cut the response off, and a shorter request would help.

        A server whose window is smaller than pi assumes shows this by stopping almost at once.
        """
        # Not every server counts tokens.
        written = response.usage["outputTokens"] or estimate_tokens(
            response.reasoning + response.text
        )
        if written < min(MIN_OUTPUT_TOKENS, response.output_limit or math.inf):
            return self._per_model.adapter.can_shrink
        is_cramped = self._room is not None and self._room < _FULL_WINDOW_TOKENS
        return is_cramped and self._per_model.adapter.can_clip

    def _review(self, response: pi.Response) -> str | None:
        found = self._agent.review(self._model, response)
        if found.verdict == "" and (standby := self._agent.standby) and standby[1] is not _DONE:
            earlier = self._agent.review(*standby)
            # Silence retracts an earlier answer only if the model was asked to choose between that
            # answer and NO_REPLY.
            if isinstance(earlier.verdict, str) and not earlier.has("reply_no_reply"):
                found = replace(earlier, complaints=[])
        usable = isinstance(found.verdict, str)
        # Once a limit has ended the tools, a usable answer is accepted without asking again.
        may_ask = not self._per_model.asked_again and not (usable and self._gate.ended_because)
        if found.complaints and may_ask:
            note = wording.say("notes/ask_again", complaints=" ".join(found.complaints))
            draft = markup.clip(without_reasoning(response.answer), _DRAFT_CHARS) if usable else ""
            self._correction = note, draft
            if usable:
                self._agent.stand_by(
                    self._model, response, waits_for_a_file=found.has("file_not_sent")
                )
        elif isinstance(found.verdict, str):
            self._run.journal.notice(*found.notices)
            return found.verdict
        if isinstance(found.verdict, Failure):
            self._failure = found.verdict
        return None

    def _settle(self, session: Session) -> Verdict:
        if self._correction:
            self._per_model.asked_again = True
            self.recorder.asked_again()
            session.carry_on(*self._correction)
            return None
        failure = self._failure or Failure(FailureKind.CRASH, self._model)
        # A model that was stopped half-way has not done what it set out to do.
        is_done = failure.code == "empty" and self._agent.changed and not self._tools_ended
        if is_done and not self._agent.standby and not self._agent.uncertain:
            self._agent.stand_by(self._model, _DONE)
        return failure

    def _follow_tool(
        self, session: Session, step: pi.ToolStarted | pi.ToolRequest | pi.ToolEnded
    ) -> None:
        if isinstance(step, pi.ToolStarted):
            self._gate.started(step)
            self.recorder.record(step)
        elif isinstance(step, pi.ToolRequest):
            permit = self._gate.permit(step, self._tools_ended)
            if permit.seconds is not None:
                self._agent.about_to_run(step.name, session.file)
            session.answer(step, permit)
            self._run.watcher.prepare()
        else:
            if (told := self._gate.ended(step)) != step:
                session.tell(told)
            self.recorder.record(told)
            self.last_progress, self.progressed = self._run.clock.now(), True

    async def _hand_over(self, session: Session, call: pi.Delegation) -> None:
        session.answer(call, await self._delegate(call))
