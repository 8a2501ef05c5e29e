import json
import re
from itertools import permutations
from types import SimpleNamespace

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.cli.traces.schema import UsageRecord
from agent_entry.cli.trials.cases import read_cases
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.scheduler import Bill, Scheduler
from agent_entry.cli.trials.suite import PlannedCase, run_cases
from agent_entry.runtime.prompt import wording
from tests.support.people import words
from tests.support.trials import case, cases

CONTROL, SIDES = wording.table("trial/controls"), ("good", "bad")


def verdict(holds):
    return json.dumps({"reason": "So it reads.", "pass": holds})


def test_another_model_judges_after_its_controls_and_sees_the_history(author, club):
    asked = case("And then?", "llm-rubric", "It is polite.")
    asked["vars"]["history"] = [{"role": "user", "content": "Earlier words."}]
    club.write("behaviour.yaml", cases(asked))
    club.configure("persona.exclusive", "true")

    def script(request):
        if request.model != "first":
            return Step("Thank you.")
        seen = json.loads(request.user)
        false = {(CONTROL[f"{a} reply"], CONTROL[f"{b} rubric"]) for a, b in permutations(SIDES)}
        return Step(f"```json\n{verdict((seen['reply'], seen['rubric']) not in false)}\n```")

    flags = ["--repeat", 1, "--judge-model", "scripted/first", "--html", "test.html"]
    shown = words(author.run("test", *flags, script=script).stdout)
    assert "1 of 1 judge: So it reads." in shown
    assert re.search(r"6 requests, \$[\d.]+\+$", shown)  # The judge has no prices.
    assert "<td>So it reads.</td>" in (club.root / "test.html").read_text()
    _, *controls, judged = author.requests
    assert (len(controls), judged.tools, "House rules" in judged.system) == (4, [], False)
    evidence = json.loads(judged.user)
    assert (evidence["history"][0]["content"], evidence["reply"]) == (
        "Earlier words.",
        "Thank you.",
    )


def judged(author, club, *answers, kind="llm-rubric", repeat=1, cost=0):
    """The outcome when the judge gives these answers, and how many were left over."""
    left = list(answers)

    def run(spec, _may_ask, _abandoned):
        reply = left.pop(0) if spec.overrides.layers else "Hello."
        return Sample(True, reply, usage=UsageRecord(cost=cost))

    (one,) = read_cases(club.write("t.yaml", cases(case("Hi", kind, "It is in French."))))
    scheduler = Scheduler(SimpleNamespace(run=run), Bill(1), jobs=1)
    (outcome,) = run_cases(scheduler, [PlannedCase(one, [author.spec()])], repeat)
    assert left == []
    return outcome


CONTROLS = [verdict(holds) for holds in (False, True, True, False)]


@pytest.mark.parametrize("kind", ["llm-rubric", "not-llm-rubric"])
@pytest.mark.parametrize("wrong", range(4))
def test_a_judge_that_gets_any_control_wrong_is_an_error(author, club, wrong, kind):
    answers = *CONTROLS[:wrong], verdict(not json.loads(CONTROLS[wrong])["pass"])
    outcome = judged(author, club, *answers, kind=kind, repeat=3)
    assert (outcome.status, outcome.passed) == ("error", 0)
    assert "failed a control" in outcome.errors[0]


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        ([f"Here {{it}} is: {verdict(False)} {{}}"], "failed"),
        (["Well...", verdict(True)], "passed"),
        ([f'Not {verdict(True)}, but {{"pass": "false"}}', verdict(False)], "failed"),
        (['{"pass": "false"}', verdict(False)], "failed"),
        ([f"{verdict(True)} or {verdict(False)}", "Well..."], "error"),
    ],
)
def test_an_unreadable_verdict_is_asked_for_once_more(author, club, answers, status):
    assert judged(author, club, *CONTROLS, *answers).status == status


def test_a_case_that_the_money_did_not_reach_is_no_pass(author, club):
    assert judged(author, club, *CONTROLS, cost=0.19).status == "unfinished"
