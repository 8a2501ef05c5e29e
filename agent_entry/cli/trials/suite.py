"""Run test cases."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from agent_entry.cli.project.database import DEFAULT_WINDOW
from agent_entry.cli.project.extension_text import UNKNOWN
from agent_entry.cli.project.mounts import inside
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.cases import Case
from agent_entry.cli.trials.judge import NoRuling, Ruling
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.scheduler import Scheduler
from agent_entry.runtime.matching import contains, spellings
from agent_entry.runtime.text import counted
from agent_entry.runtime.trial.hooks import matches

Status = Literal["passed", "failed", "error", "unfinished"]


class PlannedCase(NamedTuple):
    case: Case
    # One for each turn, before the earlier turns' replies and files are added.
    specs: list[RunSpec]
    # How many earlier turns the host would give a turn.
    window: int = DEFAULT_WINDOW
    # The code of each of the host's extensions, none of which runs in a trial.
    extensions: Mapping[str, str] = {}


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
class CaseResult:
    case: Case
    specs: list[RunSpec]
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


def run_cases(scheduler: Scheduler, cases: list[PlannedCase], repeat: int) -> list[CaseResult]:
    scheduler.stage = f"running {counted(len(cases), 'test')}"
    # The prompt is the same each time, so a case that checks only the prompt runs once.
    planned = [repeat if one.case.needs_model else 1 for one in cases]
    checked: list[list[Checked]] = [[] for _ in cases]
    # A preview reaps this process's children, so it must not overlap with a worker.
    for needs_model in (False, True):
        chosen = [i for i, one in enumerate(cases) if one.case.needs_model == needs_model]
        turns = [index for index in chosen for _ in range(planned[index])]
        for index, one in zip(
            turns, scheduler.each(lambda i: _check(scheduler, cases[i]), turns), strict=True
        ):
            checked[index] += [one] if one else []
    return [CaseResult(one.case, one.specs, planned[i], checked[i]) for i, one in enumerate(cases)]


def _check(scheduler: Scheduler, planned: PlannedCase) -> Checked:
    """Run a case's turns until one fails, and return the last turn's sample with the rulings."""
    started, case, spec = time.monotonic(), planned.case, planned.specs[0]
    samples: list[Sample] = []
    rulings: list[tuple[Assertion, Ruling]] = []
    for turn, own in zip(case.turns, planned.specs, strict=True):
        if samples:
            spec = _next_turn(spec, samples[-1], own, planned.window)
        sample = scheduler.sample(spec) if case.needs_model else scheduler.preview(spec)
        sample = replace(sample, earlier=list(samples))
        try:
            assertions = turn.assertions if sample.ok else []
            for one in assertions:
                ruling = one.check(sample, scheduler, spec)
                if not (ruling.holds or ruling.reason):
                    ruling = Ruling(False, _why_absent(one, sample, planned.extensions))
                rulings.append((one, ruling))
        except NoRuling as error:
            sample = replace(sample, ok=False, error=str(error))
        samples.append(sample)
        if not Checked(sample, rulings).passed:
            break
    last = replace(samples.pop(), seconds=time.monotonic() - started)
    return Checked(last, rulings if last.ok else [])


def _why_absent(assertion: Assertion, sample: Sample, extensions: Mapping[str, str]) -> str:
    """Explain a failed assertion if it looks for text that only a running extension supplies."""
    fix = "Give its text in vars.extensions"
    if assertion.type == "layer-included" and matches(UNKNOWN.id, assertion.values[0]):
        return f"Only a running extension adds this layer. {fix}."
    if not re.fullmatch("equals|prompt-contains|i?contains.*", assertion.type):
        return ""
    report = sample.report
    seen = [*spellings(report.system), *spellings(report.user), *(c.result for c in sample.tools)]
    absent = [value for value in assertion.values if not _is_in(value, seen)]
    for name, code in extensions.items():
        if any(_is_in(value, [code]) for value in absent):
            cause = f"The text is in the extension {name}, which does not run in a test."
            return f"{cause} {fix}, or its answers in vars.commands."
    adding = [name for name, code in extensions.items() if "systemPrompt" in code]
    if adding and assertion.type == "prompt-contains":
        return f"A test lacks what the extension {adding[0]} adds to the prompt. {fix}."
    return ""


def _is_in(phrase: str, texts: list[str]) -> bool:
    return any(contains(text, phrase, any_case=True, word_start=True) for text in texts)


def _next_turn(spec: RunSpec, sample: Sample, following: RunSpec, window: int) -> RunSpec:
    """Return `following` with the history and the files that the turn of `spec` leaves behind."""
    payload, rows = spec.payload, spec.payload["messages"]
    now = round(spec.overrides.now.timestamp() * 1e3)
    at = max([now, *(row["createdAt"] + 2 for row in rows)])
    asked = {"role": "user", "content": payload["prompt"], "createdAt": at}
    rows = [*rows, asked | {"attachments": payload["attachments"]}]
    if sample.reply:
        rows.append({"role": "assistant", "content": sample.reply, "createdAt": at + 1})
    asked_at = [index for index, row in enumerate(rows) if row["role"] == "user"]
    if len(asked_at) > window:
        rows = rows[asked_at[-window] :] if window else []
    speakers = json.loads(spec.environ["HISTORY_SPEAKERS"])
    if "PERSONA_EXCLUSIVE" in spec.environ:  # Only the companion sets it, or names speakers.
        who = {"id": payload["callerId"], "name": payload.get("authorName")}
        speakers.append({"at": at, **who, "task": spec.environ.get("SCHEDULED_TASK")})
    own = inside(following.mounts, following.overrides.paths.workspace)
    return replace(
        following,
        payload=following.payload | {"messages": rows},
        environ=following.environ | {"HISTORY_SPEAKERS": json.dumps(speakers)},
        mounts=spec.with_files(sample.written).mounts,
    ).with_files({path: one for path, one in own.items() if isinstance(one, bytes)})
