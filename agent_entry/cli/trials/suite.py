"""Run test cases."""

import time
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.cases import Case
from agent_entry.cli.trials.judge import NoRuling, Ruling
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.scene import Scene
from agent_entry.cli.trials.scheduler import Lab
from agent_entry.runtime.text import counted

Status = Literal["passed", "failed", "error", "unfinished"]


class Checked(NamedTuple):
    """A sample and the rulings on its assertions. A sample that is not `ok` has no rulings."""

    sample: Sample
    rulings: list[tuple[Assertion, Ruling]]

    @property
    def broken(self) -> list[tuple[Assertion, Ruling]]:
        return [(assertion, ruling) for assertion, ruling in self.rulings if not ruling.holds]

    @property
    def passed(self) -> bool:
        return self.sample.ok and not self.broken


@dataclass(frozen=True)
class Outcome:
    case: Case
    planned: int
    checked: list[Checked]

    @property
    def passed(self) -> int:
        return sum(one.passed for one in self.checked)

    @property
    def needed(self) -> int:
        return self.case.needed(self.planned)

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(one.sample.error for one in self.checked if not one.sample.ok))

    @property
    def answered_by(self) -> list[str]:
        """The models that answered. Empty unless there were several to choose from."""
        samples = (sample for one in self.checked for sample in (*one.sample.earlier, one.sample))
        return list(dict.fromkeys(filter(None, (sample.answered_by for sample in samples))))

    @property
    def status(self) -> Status:
        if self.errors:
            return "error"
        if self.passed >= self.needed:
            return "passed"
        return "failed" if self.passed + self._not_run < self.needed else "unfinished"

    @property
    def _not_run(self) -> int:
        return self.planned - len(self.checked)


def run_cases(lab: Lab, cases: list[tuple[Case, Scene]], repeat: int) -> list[Outcome]:
    lab.stage = f"running {counted(len(cases), 'test')}"
    # The prompt is the same each time, so a case that checks only the prompt runs once.
    planned = [repeat if case.needs_model else 1 for case, _ in cases]
    checked: list[list[Checked]] = [[] for _ in cases]
    # A dry run reaps this process's children, so it must not overlap with a worker.
    for needs_model in (False, True):
        chosen = [i for i, (case, _) in enumerate(cases) if case.needs_model == needs_model]
        turns = [index for index in chosen for _ in range(planned[index])]
        for index, one in zip(
            turns, lab.each(lambda i: _check(lab, *cases[i]), turns), strict=True
        ):
            checked[index] += [one] if one else []
    return [Outcome(case, planned[i], checked[i]) for i, (case, _) in enumerate(cases)]


def _check(lab: Lab, case: Case, scene: Scene) -> Checked:
    """Run a case's turns until one fails, and return the last turn's sample with the rulings."""
    started = time.monotonic()
    samples: list[Sample] = []
    rulings: list[tuple[Assertion, Ruling]] = []
    for turn in case.turns:
        sample = lab.sample(scene) if case.needs_model else lab.preview(scene)
        sample = replace(sample, earlier=list(samples))
        try:
            assertions = turn.assertions if sample.ok else []
            rulings += [(one, one.check(sample, lab, scene)) for one in assertions]
        except NoRuling as error:
            sample = replace(sample, ok=False, error=str(error))
        samples.append(sample)
        if not Checked(sample, rulings).passed:
            break
        scene = scene.next_turn(sample.reply, sample.written) or scene
    last = replace(samples.pop(), seconds=time.monotonic() - started)
    return Checked(last, rulings if last.ok else [])
