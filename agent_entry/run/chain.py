"""The one retry layer: go through the legs until one answers."""

import itertools
import math
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import anyio

from agent_entry.context import wording
from agent_entry.context.agents import Agent
from agent_entry.context.block import join
from agent_entry.pi.events import Event
from agent_entry.run import error_text, subagents
from agent_entry.run.attempt import Attempt
from agent_entry.run.failures import Failure, Kind
from agent_entry.run.job import Job, Run
from agent_entry.settings import Leg

FIRST_BACKOFF_SECONDS = 0.3

_TRANSIENT = (Kind.OUTAGE, Kind.CRASH)
_FINAL = (Kind.AUTHENTICATION, Kind.DEADLINE, Kind.LOST_SESSION)
# A retry needs at least this long to start pi and be answered.
_ATTEMPT_SECONDS = 1


@dataclass(frozen=True)
class Outcome:
    """The reply and the leg that gave it or, without a leg, the error."""

    text: str
    leg: Leg | None = None


class Chain:
    def __init__(self, run: Run, job: Job) -> None:
        self._run, self._job = run, job
        # Spent by failed tries and by waits, but not by work that got somewhere.
        self._budget = run.settings.model_chain_budget_ms / 1000
        self._slots = anyio.Semaphore(subagents.MOST_AT_ONCE)
        self._children: Counter[str] = Counter()

    async def answer(self, legs: list[Leg]) -> Outcome:
        failed: list[Failure] = []
        for index, leg in enumerate(legs):
            is_last = index == len(legs) - 1
            delegate = partial(self._delegate, legs[index:])
            wait: float | None = None
            for retries in itertools.count():
                attempt = Attempt(self._run, self._job, leg, delegate, wait or 0)
                outcome = await self._finish(attempt, is_last=is_last)
                if isinstance(outcome, str):
                    attempt.transcript.end()
                    return Outcome(outcome, leg)
                failed.append(outcome)
                if (wait := self._wait_before_retry(outcome, retries, is_last=is_last)) is None:
                    break
                attempt.transcript.end(outcome, "retry")
            give_up = is_last or failed[-1].kind in _FINAL or self._job.deadline.seconds_left <= 0
            attempt.transcript.end(failed[-1], "fail" if give_up else "next_leg")
            if give_up:
                break
        chat = join(self._job.snapshot.user, "user")
        return Outcome(error_text.describe(failed, self._run.journal.redactor, chat))

    async def _finish(self, attempt: Attempt, *, is_last: bool) -> str | Failure:
        # With no other leg to turn to, a slow answer is better than none.
        outcome = await attempt.finish(math.inf if is_last else self._run.settings.stall_seconds)
        if self._job.subagent is None:
            self._run.launcher.processes.end_all()
        self._budget -= time.monotonic() - attempt.last_progress
        return outcome

    def _wait_before_retry(self, failure: Failure, retries: int, *, is_last: bool) -> float | None:
        """How long to wait before trying the same leg again; None if it should not be."""
        if failure.kind is Kind.STUCK_TOOL:
            return 0  # For the last turn. It happens only once, as no tool may start after it.
        if failure.kind in _TRANSIENT:
            wait: float = FIRST_BACKOFF_SECONDS * 2**retries
        elif failure.kind is Kind.RATE_LIMIT and is_last and failure.retry_after is not None:
            wait = failure.retry_after
        else:
            return None
        room = min(self._budget, self._job.deadline.seconds_left - _ATTEMPT_SECONDS)
        if retries >= self._run.settings.model_retry_max_per_leg or wait >= room:
            return None
        self._budget -= wait
        return wait

    async def _delegate(self, legs: list[Leg], question: Event) -> subagents.Output:
        async def run_agent(agent: Agent, task: str) -> subagents.Output:
            async with self._slots:
                job = self._child_job(agent, task)
                own_legs = subagents.legs_for(agent, legs, question["models"])
                outcome = await Chain(self._run, job).answer(own_legs)
            self._job.acted |= job.acted or outcome.leg is not None
            if outcome.leg:
                return subagents.Output(outcome.text)
            warning = wording.say("notes/subagent_acted") if job.acted else ""
            return subagents.Output(f"{outcome.text} {warning}".strip(), failed=True)

        return await subagents.call(question["parameters"], self._job.snapshot.agents, run_agent)

    def _child_job(self, agent: Agent, task: str) -> Job:
        self._children[agent.name] += 1
        deadline = self._job.deadline.for_subagent()
        snapshot = self._job.snapshot.for_subagent(
            agent, task, datetime.now(UTC), deadline.seconds_left
        )
        return Job(
            snapshot, deadline, agent.tools or [], f"{agent.name}#{self._children[agent.name]}"
        )
