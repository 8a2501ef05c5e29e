"""What `test` found, in words that the terminal and JUnit share, and as JUnit."""

import re
from collections import Counter
from xml.etree import ElementTree

from agent_entry.trial.suite import Checked, Outcome
from agent_entry.views.output import inert

_JUNIT_TAGS = {"failed": "failure", "error": "error", "unfinished": "error"}


def score(outcome: Outcome) -> str:
    needs = f", needs {outcome.needed}" if outcome.needed < outcome.planned else ""
    return f"{outcome.passed} of {outcome.planned}{needs}"


def complaints(one: Checked) -> list[str]:
    turn = f"turn {len(one.sample.earlier) + 1}: " if one.sample.earlier else ""
    return [
        f"{turn}expected {assertion}" + (f": {reason}" if reason else "")
        for assertion, (_, reason) in one.broken
    ]


def remarks(outcome: Outcome) -> list[str]:
    """What a pass rests on: who answered, and a judge's reason for each rubric."""
    answered = [f"answered by {', '.join(outcome.answered_by)}"] if outcome.answered_by else []
    rulings = next((one.rulings for one in outcome.checked if one.passed), [])
    return answered + [f"judge: {reason}" for _, (_, reason) in rulings if reason]


def junit(file: str, outcomes: list[Outcome]) -> str:
    tags = Counter(_JUNIT_TAGS.get(outcome.status) for outcome in outcomes)
    counts = {"tests": len(outcomes), "failures": tags["failure"], "errors": tags["error"]}
    totals = {name: str(count) for name, count in counts.items()} | {"time": _time(*outcomes)}
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(suites, "testsuite", totals, name=file)
    titles: Counter[str] = Counter()
    for outcome in outcomes:
        # A CI server keeps only one of the cases that share a name.
        name = title = " ".join(inert(outcome.case.title).split())
        while titles[name]:
            titles[title] += 1
            name = f"{title} ({titles[title]})"
        titles[name] += 1
        place = {"classname": file, "file": file, "line": str(outcome.case.line)}
        case = ElementTree.SubElement(suite, "testcase", place, name=name, time=_time(outcome))
        if tag := _JUNIT_TAGS.get(outcome.status):
            message = {
                "failed": f"{score(outcome)} passed",
                "unfinished": "--max-cost stopped it",
            }.get(outcome.status, "\n".join(outcome.errors))
            details = (_details(outcome, one) for one in outcome.checked if one.broken)
            ElementTree.SubElement(case, tag, message=message).text = "\n\n".join(
                [message, *details]
            )
        if said := remarks(outcome):
            ElementTree.SubElement(case, "system-out").text = "\n".join(said)
    ElementTree.indent(suites)
    # XML has no way to write most control characters, or these two.
    text = re.sub("[\ufffe\uffff]", "\ufffd", inert(ElementTree.tostring(suites, "unicode")))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _details(outcome: Outcome, one: Checked) -> str:
    reply = [f"reply: {one.sample.reply}"] if outcome.case.needs_model else []
    return "\n".join([*complaints(one), *reply])


def _time(*outcomes: Outcome) -> str:
    return f"{sum(one.sample.seconds for outcome in outcomes for one in outcome.checked):.3f}"
