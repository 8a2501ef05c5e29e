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
    return [
        f'expected {assertion.type} "{assertion.value}"' + f": {reason}" * bool(reason)
        for assertion, (_, reason) in one.broken
    ]


def junit(file: str, outcomes: list[Outcome]) -> str:
    tags = Counter(_JUNIT_TAGS.get(outcome.status) for outcome in outcomes)
    counts = {"tests": len(outcomes), "failures": tags["failure"], "errors": tags["error"]}
    totals = {name: str(count) for name, count in counts.items()}
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(suites, "testsuite", totals, name=file)
    for outcome in outcomes:
        place = {"classname": file, "file": file, "line": str(outcome.case.line)}
        case = ElementTree.SubElement(suite, "testcase", place, name=outcome.case.title)
        if tag := _JUNIT_TAGS.get(outcome.status):
            message = {
                "failed": f"{score(outcome)} passed",
                "unfinished": "--max-cost stopped it",
            }.get(outcome.status, "\n".join(outcome.errors))
            ElementTree.SubElement(case, tag, message=message).text = "\n\n".join(
                "\n".join([*complaints(one), f"reply: {one.sample.reply}"])
                for one in outcome.checked
                if one.broken
            )
    ElementTree.indent(suites)
    # XML has no way to write most control characters, or these two.
    text = re.sub("[\ufffe\uffff]", "\ufffd", inert(ElementTree.tostring(suites, "unicode")))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'
