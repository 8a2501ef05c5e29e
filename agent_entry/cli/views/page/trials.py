"""The pages for `test` and `blame`.

A trial's layers are not redacted, and a page is made to be passed on. So every text that may
come from the project goes through `mask`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from agent_entry.cli.commands.common.outline import NO_REPLY
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.blame import Blame, Remedy
from agent_entry.cli.trials.judge import Ruling
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.suite import CaseResult, Checked
from agent_entry.cli.views import causes, outcomes
from agent_entry.cli.views.page.elements import (
    Html,
    bar,
    document,
    gist,
    join,
    notice_box,
    prompt_text,
    said,
    section,
    table,
    tag,
)
from agent_entry.cli.views.page.layer_chart import definitions
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import counted

_TONES = {"passed": "good", "failed": "bad", "error": "bad", "unfinished": "warn"}
_MOST_LINES = 20


@dataclass
class TrialPages:
    mask: Callable[[str], str]
    # What was run and what it cost, in words.
    about: str
    notices: Sequence[Notice]

    def test(self, file: str, results: list[CaseResult]) -> str:
        totals = outcomes.totals(results)
        # What needs attention comes first.
        ordered = sorted(results, key=lambda outcome: outcome.status == "passed")
        cases = (self._case(file, outcome) for outcome in ordered)
        return document(f"Test of {file}", totals, self.about, *cases, self._notices())

    def blame(
        self,
        title: str,
        spec: RunSpec,
        blame: Blame,
        layers: Sequence[LayerRecord],
        remedies: Mapping[str, Remedy],
    ) -> str:
        """`layers` are the causes, each with the file to edit as its source."""
        example = self._reply(blame.example) if blame.example else ""
        elsewhere = (tag("p", "remark", self.mask(one)) for one in causes.other_sources(blame))
        return document(
            "Blame",
            self.mask(title),
            f"{outcomes.conditions(spec)} · {self.about}",
            tag("section", "card exchange", self._message(spec), example),
            self._verdict(blame),
            *(self._cause(blame, layer, remedies.get(layer.id, Remedy())) for layer in layers),
            *elsewhere,
            self._notices(),
        )

    def _case(self, file: str, outcome: CaseResult) -> Html:
        case, mark = outcome.case, _mark(outcome.status)
        title = tag("span", "", mark, tag("bdi", "", self.mask(case.title)))
        about = f"{file}:{case.line} · {outcomes.conditions(outcome.specs[0])}"
        if (ran := len(outcome.checked)) < outcome.planned:
            about += f" · {ran} of {outcome.planned} samples were run"
        first_bad = next((one for one in outcome.checked if not one.passed), None)
        samples = (
            self._sample(number, self._masked(one), outcome, is_open=one is first_bad)
            for number, one in enumerate(outcome.checked, 1)
        )
        return tag(
            "section",
            "case",
            tag("h2", "", title, tag("small", "", outcomes.tally(outcome))),
            tag("div", "card rows", tag("p", "heads", about), *samples),
        )

    def _masked(self, one: Checked) -> Checked:
        """Mask the assertions' values, also where a secret was split into a list at its commas."""
        rulings = []
        for assertion, ruling in one.rulings:
            value = assertion.value
            whole = value if isinstance(value, str) else ",".join(value)
            masked = self.mask(whole)
            update = {} if masked == whole else {"value": masked}
            rulings.append((assertion.model_copy(update=update), ruling))
        return one._replace(rulings=rulings)

    def _sample(self, number: int, one: Checked, outcome: CaseResult, *, is_open: bool) -> Html:
        sample, case = one.sample, outcome.case
        status = "passed" if one.passed else "failed" if sample.ok else "error"
        summary = tag(
            "summary",
            "",
            tag("span", "name", f"sample {number}"),
            gist(self.mask("; ".join(outcomes.complaints(one)) or sample.error or sample.reply)),
            tag("span", "state", status),
        )
        parts: list[str] = []
        rulings, replies = iter(one.rulings), (*sample.earlier, sample)
        for turn, spec, reply in zip(case.turns, outcome.specs, replies, strict=False):
            parts.append(self._message(spec))
            parts.append(self._reply(reply) if case.needs_model or not reply.ok else "")
            parts.append(self._rulings(list(islice(rulings, len(turn.assertions)))))
        if unreached := len(case.turns) - len(replies):
            parts.append(tag("p", "remark", f"Not reached: {counted(unreached, 'later turn')}."))
        state = {"open": "open"} if is_open else {}
        inside = tag("div", "inside", *parts)
        return tag("details", f"sample {_TONES[status]}", summary, inside, **state)

    def _rulings(self, rulings: list[tuple[Assertion, Ruling]]) -> Html:
        rows = [
            (
                _flat(str(assertion)),
                _flat(self.mask(reason)),
                _mark("passed" if holds else "failed"),
            )
            for assertion, (holds, reason) in rulings
        ]
        heads = ("assertion", "reason" if any(reason for _, reason, _ in rows) else "", "result")
        return table(heads, rows) if rows else join()

    def _message(self, spec: RunSpec) -> Html:
        who = spec.payload.get("authorName") or spec.payload["callerId"]
        return said(f"Message from {who}", self.mask(spec.payload["prompt"]), "message")

    def _reply(self, sample: Sample) -> Html:
        done = [
            f"{what} ({remark})" if remark else what for what, remark in outcomes.actions(sample)
        ]
        items = [tag("li", "", self.mask(one)) for one in done + outcomes.effects(sample)]
        reply = said("Reply", self.mask(sample.reply) or NO_REPLY)
        return join(
            reply if sample.reply or sample.ok else "",
            "" if sample.ok else said("Error", self.mask(sample.error), "bad"),
            tag("ul", "remark", *items) if items else "",
        )

    def _verdict(self, blame: Blame) -> Html:
        headline, explanation = causes.verdict(blame)
        rows = [
            (label, bar(0, count.share) if count.shown else tag("span", "bar"), str(count))
            for label, count in causes.counts(blame).items()
        ]
        return section(
            headline,
            "failure" if blame.error else "counts",
            tag("p", "", self.mask(explanation)) if explanation else "",
            table(("layers sent", "share", "samples that show it"), rows) if rows else "",
            tag("p", "remark", causes.remark_on_counts(blame)),
        )

    def _cause(self, blame: Blame, layer: LayerRecord, remedy: Remedy) -> Html:
        layer = layer.model_copy(update={"text": self.mask(layer.text)})
        facts = {name: "\n".join(lines) for name, lines in causes.facts(layer, remedy).items()}
        whole = tag("details", "", tag("summary", "", "The whole layer"), prompt_text(layer.text))
        return section(
            f"{layer.id}, in the {layer.prompt} prompt",
            "cause",
            prompt_text("\n".join(causes.quoted_lines(blame, layer)[:_MOST_LINES])),
            definitions(facts, lines=True),
            tag("p", "remark", remedy.remark) if remedy.remark else "",
            *(tag("p", "", tag("code", "", command)) for command in remedy.commands),
            whole,
        )

    def _notices(self) -> Html:
        return notice_box([notice.map_text(self.mask) for notice in self.notices])


def _mark(status: str) -> Html:
    return tag("span", f"mark {_TONES[status]}", outcomes.MARKS[status])


def _flat(text: str) -> str:
    return " ".join(text.split())
