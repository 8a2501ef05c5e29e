"""What `test` found: each case, its samples, and the rulings on their assertions."""

from collections import Counter
from itertools import islice
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from agent_entry.cli.commands.common.report import NotInJson, ReportPart, dumped_by
from agent_entry.cli.commands.common.screen import Screen, cell, excerpt, lines, text
from agent_entry.cli.commands.common.trial_report import Mask, SampleReport, TrialReport
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.judge import Ruling
from agent_entry.cli.trials.suite import CaseResult, Checked, Status

_MARKS = {"passed": "pass", "failed": "FAIL", "error": "ERROR", "unfinished": "STOP"}
_STATUS_WORDS = {
    "passed": "passed",
    "failed": "failed",
    "error": "with an error",
    "unfinished": "unfinished",
}
_STYLES = {"passed": "green", "failed": "bold red", "error": "bold yellow", "unfinished": "yellow"}
_TITLE_CHARS = 200
_MOST_REPLIES = 2
_INDENT = " " * 6


class AssertionResult(NamedTuple):
    assertion: Assertion
    ruling: Ruling

    def dump(self) -> dict[str, Any]:
        return self.assertion.model_dump() | self.ruling._asdict()

    def masked(self, mask: Mask) -> Self:
        """Mask the value, also where a secret was split into a list at its commas."""
        value = self.assertion.value
        whole = value if isinstance(value, str) else ",".join(value)
        if (masked := mask(whole)) == whole:
            return self
        return self._replace(assertion=self.assertion.model_copy(update={"value": masked}))


class CaseSample(SampleReport):
    """The last turn that a sample reached, with the results of all its turns' assertions."""

    results: list[Annotated[AssertionResult, dumped_by(AssertionResult.dump)]] = Field(
        serialization_alias="assert"
    )
    earlier_turns: list[SampleReport]
    seconds: float
    passed: NotInJson[bool]

    @classmethod
    def of_checked(cls, checked: Checked) -> Self:
        return cls.of(
            checked.sample,
            results=[AssertionResult(*pair) for pair in checked.rulings],
            earlier_turns=list(map(SampleReport.of, checked.sample.earlier)),
            seconds=checked.sample.seconds,
            passed=checked.passed,
        )

    def complaints(self) -> list[str]:
        turn = f"turn {len(self.earlier_turns) + 1}: " if self.earlier_turns else ""
        return [
            f"{turn}expected {assertion}" + (f": {ruling.reason}" if ruling.reason else "")
            for assertion, ruling in self.results
            if not ruling.holds
        ]

    def masked(self, mask: Mask) -> Self:
        return self.model_copy(update={"results": [one.masked(mask) for one in self.results]})


class ReachedTurn(NamedTuple):
    spec: RunSpec
    sample: SampleReport
    results: list[AssertionResult]


class CaseReport(ReportPart):
    description: str
    line: int
    status: Status
    passed: int
    needed: int
    runs: int
    samples: list[CaseSample]
    outcome: NotInJson[CaseResult]

    @classmethod
    def of(cls, outcome: CaseResult) -> Self:
        return cls(
            description=outcome.case.title,
            line=outcome.case.line,
            status=outcome.status,
            passed=outcome.passed,
            needed=outcome.needed,
            runs=outcome.planned,
            samples=list(map(CaseSample.of_checked, outcome.checked)),
            outcome=outcome,
        )

    @property
    def needs_model(self) -> bool:
        return self.outcome.case.needs_model

    def score(self) -> str:
        needs = f", needs {self.needed}" if self.needed < self.runs else ""
        return f"{self.passed} of {self.runs}{needs}"

    def tally(self) -> str:
        """Return the words after the title. An error has no score, as it was not judged."""
        if self.status == "error":
            return ""
        if not self.samples:
            return "not run"
        return self.score() if self.needs_model else "no model needed"

    def remarks(self) -> list[str]:
        """Say which models answered, and give the judge's reasons for one sample that passed."""
        models = ", ".join(self.outcome.answered_by)
        results = next((sample.results for sample in self.samples if sample.passed), [])
        reasons = [f"judge: {ruling.reason}" for _, ruling in results if ruling.reason]
        return [f"answered by {models}", *reasons] if models else reasons

    def turns_of(self, sample: CaseSample) -> list[ReachedTurn]:
        """Split a sample into the turns that it reached."""
        results, replies = iter(sample.results), (*sample.earlier_turns, sample)
        reached = zip(self.outcome.case.turns, self.outcome.specs, replies, strict=False)
        return [
            ReachedTurn(spec, reply, list(islice(results, len(turn.assertions))))
            for turn, spec, reply in reached
        ]


class SuiteReport(TrialReport):
    file: str
    ok: bool
    tests: list[CaseReport]

    def draw(self, screen: Screen) -> None:
        for case in self.tests:
            mark = cell(_MARKS[case.status], len(_INDENT), _STYLES[case.status])
            title = excerpt(case.description, _TITLE_CHARS)
            screen.hanging(mark, text(title, (f"  {case.tally()}", "dim")))
            for remark in case.remarks():
                screen.hanging(text(_INDENT), text((excerpt(remark, _TITLE_CHARS), "dim")))
            if case.status in ("failed", "error"):
                self._draw_details(screen, case)
        if self.tests[-1].status not in ("failed", "error"):
            screen.line()
        screen.say((self.totals(), "bold green" if self.ok else "bold red"))
        self.draw_bill(screen)

    def page(self, scope: str, mask: Mask) -> str:
        return self.render("test.html", scope, mask, marks=_MARKS)

    def totals(self) -> str:
        counts: Counter[str] = Counter(case.status for case in self.tests)
        return ", ".join(f"{counts[s]} {words}" for s, words in _STATUS_WORDS.items() if counts[s])

    def _draw_details(self, screen: Screen, case: CaseReport) -> None:
        screen.say((f"{self.file}:{case.line}", "dim"), indent=len(_INDENT))
        for error in case.outcome.errors:
            screen.hanging(text(_INDENT), lines(error.split("\n"), "yellow"))
        failed = {sample.reply: sample for sample in case.samples if sample.complaints()}
        gutter = text(_INDENT, ("│ ", "dim"))
        for sample in list(failed.values())[:_MOST_REPLIES]:
            screen.hanging(text(_INDENT), lines(sample.complaints(), "red"))
            if case.needs_model:
                screen.hanging(gutter, sample.as_text(), gutter)
        screen.line()
