"""Run samples in parallel, within a cost budget."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.search import BudgetSpent
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.settings import Model
from agent_entry.runtime.trial.supervision import CUT_SHORT

T = TypeVar("T")
R = TypeVar("R")

# How many samples may run at once until the first ends and its cost is known.
_FIRST_AT_ONCE = 2
_POLL_SECONDS = 0.1
_NOT_RUN = Notice(
    "The model asked for a shell command, which was not run. Add --shell to run it in the image, "
    "or give its output in a test's `commands`.",
    code="command_not_run",
)


@dataclass
class Bill:
    max_cost: float
    samples: int = 0
    requests: int = 0
    cost: float = 0
    # Whether `max_cost` has kept a sample from running, or from ending as it would have.
    stopped: bool = False
    # Whether a model without prices has answered, so that `cost` is too low.
    unpriced: bool = False


class SampleSource(Protocol):
    """A `Sampler`, or a stand-in that calls no model."""

    def preview(self, spec: RunSpec) -> Sample: ...

    def run(
        self, spec: RunSpec, may_ask: Callable[[float], bool], abandoned: threading.Event
    ) -> Sample: ...


class Scheduler:
    def __init__(self, sampler: SampleSource, bill: Bill, jobs: int) -> None:
        """Run up to `jobs` samples at once."""
        self.bill = bill
        # What is being done, for a display of progress.
        self.stage = "starting"
        self.notices: dict[Notice, None] = {}
        # The model that rules on rubrics, if not each spec's own.
        self.judge: Model | None = None
        self._sampler, self._jobs = sampler, jobs
        self._turn = threading.Condition()
        # What each sample that is under way has spent.
        self._running: dict[object, float] = {}
        self._dearest = 0.0
        self._done: dict[object, str] = {}
        self._one_at_a_time = threading.Lock()
        self._abandoned = threading.Event()
        # Work for the main thread while it waits. A finished item is announced with its future.
        self._errands: SimpleQueue[Callable[[], object] | Future[Any]] = SimpleQueue()

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R | None]:
        """Run `work` on the items in parallel, and return the results in order.

        A result is None if the budget ran out first. Any other error aborts all the work.
        """

        def attempt(item: T) -> R | None:
            try:
                return work(item)
            except BudgetSpent:
                return None

        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                futures = [pool.submit(attempt, item) for item in items]
                for future in futures:
                    future.add_done_callback(self._errands.put)
                for _ in futures:
                    while not isinstance(errand := self._errands.get(), Future):
                        errand()
                    errand.result()
            except BaseException:
                self._abandoned.set()
                raise
        return [future.result() for future in futures]

    def in_main_thread(self, work: Callable[[], R]) -> R:
        """Have the main thread do part of an item's work, as only there can a signal stop it."""
        if threading.current_thread() is threading.main_thread():
            return work()
        outcome: Future[R] = Future()

        def errand() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        self._errands.put(errand)
        while not wait([outcome], _POLL_SECONDS).done:
            if self._abandoned.is_set():
                raise BudgetSpent
        return outcome.result()

    def preview(self, spec: RunSpec) -> Sample:
        """Build the spec's prompts without calling a model."""
        if self._abandoned.is_set():
            raise BudgetSpent
        return self._noted(spec, self._sampler.preview(spec))

    def sample(self, spec: RunSpec) -> Sample:
        with self._turn:
            self._turn.wait_for(lambda: self._has_room() or not self._running)
            if self._abandoned.is_set():
                raise BudgetSpent
            if not self._has_room():
                self.bill.stopped = True
                raise BudgetSpent
            self._running[key := object()] = 0
        sample, was_stopped = Sample(ok=False), False

        def may_ask(cost: float) -> bool:
            nonlocal was_stopped
            with self._turn:
                self._running[key] = cost
                was_stopped |= self.bill.cost + sum(self._running.values()) >= self.bill.max_cost
            return not was_stopped

        try:
            sample = self._noted(spec, self._sampler.run(spec, may_ask, self._abandoned))
        finally:
            self._pay(key, sample)
        if was_stopped:
            self.bill.stopped = True
            raise BudgetSpent(replace(sample, ok=False, error=CUT_SHORT))
        return sample

    def once(self, key: object, work: Callable[[], str]) -> str:
        """Run `work` once per key, and return the cached result to later callers."""
        with self._one_at_a_time:
            if key not in self._done:
                self._done[key] = work()
            return self._done[key]

    def repeat(self, spec: RunSpec, times: int) -> list[Sample]:
        """Run the spec `times` times, or as often as the budget allows.

        The result has at least one sample, and includes any that the budget cut short.
        """

        def one(_: int) -> Sample | None:
            try:
                return self.sample(spec)
            except BudgetSpent as spent:
                return next(iter(spent.args), None)

        self.stage = "waiting for the model"
        return [sample for sample in self.each(one, range(times)) if sample]

    def _has_room(self) -> bool:
        if not self.bill.samples:
            return len(self._running) < _FIRST_AT_ONCE
        return self.bill.cost + (len(self._running) + 1) * self._dearest <= self.bill.max_cost

    def _pay(self, key: object, sample: Sample) -> None:
        with self._turn:
            # A killed worker returns no usage, but has reported all but its last request.
            cost = max(sample.usage.cost, self._running.pop(key))
            self._dearest = max(self._dearest, cost)
            self.bill.samples += 1
            self.bill.requests += sample.requests
            self.bill.cost += cost
            self.bill.unpriced |= not cost and bool(sample.usage.tokens or sample.ok)
            self._turn.notify_all()

    def _noted(self, spec: RunSpec, sample: Sample) -> Sample:
        """Collect the sample's notices, and return it."""
        notices = [*spec.notices, *sample.report.notices]
        if any(call.handling == "not_run" for call in sample.tools):
            notices.append(_NOT_RUN)
        if sample.answered_by not in ("", first := spec.models[0]):
            text = f"{sample.answered_by} answered in place of {first}."
            notices.append(Notice(text, code="fallback_answered"))
        self.notices |= dict.fromkeys(notices)
        return sample
