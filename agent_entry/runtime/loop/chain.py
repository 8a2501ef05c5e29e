"""Retries and fallbacks: try the models in order until one answers. Nothing else retries."""

import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from agent_entry.runtime.loop import failures, subagents
from agent_entry.runtime.loop.attempt import Attempt
from agent_entry.runtime.loop.failures import KEY_REFUSED, NOT_SET_UP, Failure, FailureKind
from agent_entry.runtime.loop.state import AgentState, RunContext
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.events import Delegation
from agent_entry.runtime.prompt import wording
from agent_entry.runtime.prompt.agents import AgentDefinition
from agent_entry.runtime.prompt.layers import join
from agent_entry.runtime.settings import Model

_FINAL = (FailureKind.DEADLINE, FailureKind.LOST_SESSION, FailureKind.DISK_FULL)
_PASSING = (FailureKind.OUTAGE, FailureKind.RATE_LIMIT)
# A retry needs at least this long to be answered.
_ATTEMPT_SECONDS = 1
FIRST_BACKOFF_SECONDS = 0.3

# The last remaining model gets this many times the retries, and longer waits.
_PATIENCE = 3
_LONGEST_BACKOFF_SECONDS = 16
# The retry cap when rate limits are waited out until the deadline. It is needed because a server
# may ask for a wait of zero.
_MOST_PATIENT_RETRIES = 20
# While a fallback remains, a longer wait is not worth it.
_SHORT_WAIT_SECONDS = 2
_NO_BETTER = Notice(
    "No model gave a better answer, so an earlier, flawed reply (or `Done.`) was sent.",
    code="standby_reply",
)


class ChainResult(NamedTuple):
    """The reply and the model that gave it. If `model` is None, `text` is the error."""

    text: str
    model: Model | None = None


class ModelChain:
    def __init__(self, run: RunContext, agent: AgentState) -> None:
        self._run, self._agent = run, agent
        # Seconds left for failed attempts and waits. Work that made progress does not count.
        self._budget = run.settings.model_chain_budget_ms / 1000
        self._slots = anyio.Semaphore(subagents.MOST_AT_ONCE)
        self._children: Counter[str] = Counter()
        self._failed: list[Failure] = []
        self._retries: Counter[Model] = Counter()
        # The models that were abandoned as down, each with the wait that it asked for.
        self.down: dict[str, float | None] = {}

    async def answer(self, models: list[Model]) -> ChainResult:
        attempt, wait = None, 0.0
        try:
            while models:
                model, delegate = models[0], partial(self._delegate, models)
                attempt = Attempt(self._run, self._agent, model, delegate, wait, attempt)
                # With nothing else left to try, a slow answer is better than none.
                may_give_up = models[1:] or self._may_repeat(model, FailureKind.SILENCE)
                stall = self._run.settings.stall_seconds(model) if may_give_up else math.inf
                outcome = await attempt.finish(stall, is_last=not models[1:])
                if isinstance(outcome, str):
                    attempt.recorder.end()
                    return ChainResult(outcome, model)
                self._failed.append(outcome)
                self._budget -= wait + max(0, self._run.clock.now() - attempt.last_progress)
                models, wait, action = self._next(attempt, outcome, models)
                attempt.recorder.end(outcome, action)
                if action == "next_leg" and outcome.kind in (*_PASSING, FailureKind.SILENCE):
                    self.down[str(model)] = outcome.retry_after
        finally:
            if attempt:
                attempt.close()
        return self._give_up()

    def _give_up(self) -> ChainResult:
        journal = self._run.journal
        if self._agent.standby:
            model, response = self._agent.standby
            found = self._agent.review(model, response)
            if isinstance(found.verdict, str):
                journal.notice(_NO_BETTER, *found.notices)
                return ChainResult(found.verdict, model)
        chat = join(self._agent.snapshot.user, "user")
        return ChainResult(failures.describe(self._failed, journal.redactor, chat))

    def _next(
        self, attempt: Attempt, failure: Failure, models: list[Model]
    ) -> tuple[list[Model], float, str]:
        """Return the models left to try, the wait before the first, and the action to record."""
        model, *others = models
        if failure.kind in _FINAL or self._agent.deadline.seconds_left <= 0:
            return [], 0, "fail"
        # Neither retry loops: no tool may start after a stuck one, and the adjustments run out.
        if failure.kind is FailureKind.STUCK_TOOL or attempt.adapt(failure):
            return models, 0, "retry"
        if attempt.progressed and failure.kind in _PASSING:
            self._retries[model] = 0
        if (wait := self._wait(failure, is_last=not others)) is not None:
            return models, wait, "retry"
        if failure.kind in KEY_REFUSED:
            others = [other for other in others if other.provider != model.provider]
            if others:
                self._run.journal.notice(
                    Notice(
                        f"{model.provider} refused its key, so its models were skipped.",
                        "Check the key.",
                        code="key_refused",
                    )
                )
        if not others and failure.kind not in _PASSING and (back := self._way_back(failure)):
            return [back[0]], back[1], "next_leg"
        is_odd = failure.kind is FailureKind.UNUSABLE and not attempt.had_second_chance
        by_chance = is_odd or failure.kind is FailureKind.SILENCE
        if not others and by_chance and self._may_repeat(model, failure.kind, times=1):
            return models, 0, "retry"
        return others, 0, "next_leg" if others else "fail"

    def _may_repeat(self, model: Model, kind: FailureKind, times: int = 0) -> bool:
        """Whether to retry the last model: once after a hang, once after an unusable reply."""
        failed = sum((one.model, one.kind) == (model, kind) for one in self._failed)
        has_time = self._agent.deadline.seconds_left > _ATTEMPT_SECONDS
        return failed == times and has_time and self._run.settings.model_retry_max_per_leg > 0

    def _way_back(self, failure: Failure) -> tuple[Model, float] | None:
        """Pick an earlier model to retry, once every fallback has failed."""
        latest = {one.model: one for one in self._failed}.values()
        refused = {one.model.provider for one in latest if one.kind in KEY_REFUSED}
        never_there = failure.kind in NOT_SET_UP
        for one in latest:
            if one.model.provider in refused:
                continue
            if never_there and one.kind is FailureKind.SILENCE:
                return one.model, 0
            worth_it = never_there or one.kind is FailureKind.RATE_LIMIT
            if worth_it and (wait := self._wait(one, is_last=True)) is not None:
                return one.model, wait
        return None

    def _wait(self, failure: Failure, *, is_last: bool) -> float | None:
        most, retries = self._run.settings.model_retry_max_per_leg, self._retries[failure.model]
        budget = self._budget
        if failure.kind is FailureKind.RATE_LIMIT and self._run.hooks.waits_out_rate_limits:
            most, budget = _MOST_PATIENT_RETRIES, math.inf
        wait = wait_before_retry(failure, retries, most, is_last=is_last)
        room = min(budget, self._agent.deadline.seconds_left - _ATTEMPT_SECONDS)
        if wait is None or wait >= room:
            return None
        self._retries[failure.model] += 1
        return wait

    async def _delegate(self, models: list[Model], call: Delegation) -> subagents.SubagentResult:
        snapshot = self._agent.snapshot

        async def run_agent(
            definition: AgentDefinition, task: str, cwd: Path | None
        ) -> subagents.SubagentResult:
            async with self._slots:
                agent = self._subagent_state(definition, task, cwd, call.id)
                own_models = subagents.models_for(definition, models, call.models)
                try:
                    outcome = await ModelChain(self._run, agent).answer(own_models)
                finally:
                    self._agent.child_ended(agent)
            if outcome.model:
                return subagents.SubagentResult(outcome.text)
            warning = wording.say("notes/subagent_acted") if agent.acted else ""
            return subagents.SubagentResult(f"{outcome.text} {warning}".strip(), failed=True)

        workspace = snapshot.inputs.workspace
        return await subagents.call(call.parameters, snapshot.agents, run_agent, workspace)

    def _subagent_state(
        self, definition: AgentDefinition, task: str, cwd: Path | None, call: str
    ) -> AgentState:
        self._children[definition.name] += 1
        name = f"{definition.name}#{self._children[definition.name]}"
        deadline = self._agent.deadline.for_subagent()
        clock = self._run.hooks.clock(self._run.clock.date(), deadline.seconds_left)
        snapshot = self._agent.snapshot.for_subagent(definition, task, *clock)
        return AgentState(
            snapshot, deadline, definition.tools or [], name, cwd=cwd, parent_call=call
        )


def wait_before_retry(failure: Failure, retries: int, most: int, *, is_last: bool) -> float | None:
    """Return the seconds to wait before a retry, or None if the model gets no retry.

    `retries` is how many this model has had, and `most` is MODEL_RETRY_MAX_PER_LEG.
    """
    asked = failure.retry_after
    if is_last and failure.kind in (FailureKind.OUTAGE, FailureKind.RATE_LIMIT):
        backoff = float(min(2**retries, _LONGEST_BACKOFF_SECONDS))
        return None if retries >= _PATIENCE * most else backoff if asked is None else asked
    if failure.kind not in (FailureKind.OUTAGE, FailureKind.CRASH) or retries >= most:
        return None
    backoff = FIRST_BACKOFF_SECONDS * 2**retries
    return max(backoff, asked or 0) if (asked or 0) <= _SHORT_WAIT_SECONDS else None
