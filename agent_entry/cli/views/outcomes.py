"""What trials did and `test` found, in words that all reports share, and as JUnit XML."""

import re
from collections import Counter
from xml.etree import ElementTree

from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.sample import Call, Sample
from agent_entry.cli.trials.suite import CaseResult, Checked
from agent_entry.runtime.text import first_few, inert

_JUNIT_TAGS = {"failed": "failure", "error": "error", "unfinished": "error"}
MARKS = {"passed": "pass", "failed": "FAIL", "error": "ERROR", "unfinished": "STOP"}
_STATUS_WORDS = {
    "passed": "passed",
    "failed": "failed",
    "error": "with an error",
    "unfinished": "unfinished",
}
_HANDLING = {
    "ran": "",
    "recorded": "recorded result",
    "not_run": "not run",
    "refused": "refused: outside the copy",
}


def conditions(spec: RunSpec) -> str:
    """Name the caller, the space, the models and the layers that were left out."""
    payload, without = spec.payload, ", ".join(spec.overrides.without)
    facts = [
        f"{payload['callerId']} ({payload['callerRole']}) in {payload['spaceId']}",
        ", then ".join(spec.models),
        without and f"without {without}",
    ]
    return " · ".join(filter(None, facts))


def actions(sample: Sample) -> list[tuple[str, str]]:
    """List a sample's tool calls and requests to the host, each with a remark or ""."""
    to_the_host = [f"host {call['method']} {call['path']}" for call in sample.host_calls]
    return [*map(_action, sample.tools), *((call, "not carried out") for call in to_the_host)]


def _action(call: Call) -> tuple[str, str]:
    name = f"{call.subagent}: {call.name}" if call.subagent else call.name
    failed = call.is_error and call.handling == "ran"
    return f"{name} {call.subject}", "failed" if failed else _HANDLING[call.handling]


def effects(sample: Sample) -> list[str]:
    """Say which files a sample changed, and which model answered if there was a choice."""
    changed = [f"changes {first_few(sample.files_changed, 8)}"] if sample.files_changed else []
    return changed + ([f"answered by {sample.answered_by}"] if sample.answered_by else [])


def totals(outcomes: list[CaseResult]) -> str:
    counts: Counter[str] = Counter(outcome.status for outcome in outcomes)
    return ", ".join(f"{counts[s]} {words}" for s, words in _STATUS_WORDS.items() if counts[s])


def score(outcome: CaseResult) -> str:
    needs = f", needs {outcome.needed}" if outcome.needed < outcome.planned else ""
    return f"{outcome.passed} of {outcome.planned}{needs}"


def tally(outcome: CaseResult) -> str:
    """Return the words after a case's title. An error has no score, as it was not judged."""
    if outcome.status == "error":
        return ""
    if not outcome.checked:
        return "not run"
    return score(outcome) if outcome.case.needs_model else "no model needed"


def complaints(one: Checked) -> list[str]:
    turn = f"turn {len(one.sample.earlier) + 1}: " if one.sample.earlier else ""
    return [
        f"{turn}expected {assertion}" + (f": {reason}" if reason else "")
        for assertion, (_, reason) in one.broken
    ]


def remarks(outcome: CaseResult) -> list[str]:
    """Say which models answered, and give the judge's reasons for one sample that passed."""
    answered = [f"answered by {', '.join(outcome.answered_by)}"] if outcome.answered_by else []
    rulings = next((one.rulings for one in outcome.checked if one.passed), [])
    return answered + [f"judge: {reason}" for _, (_, reason) in rulings if reason]


def junit(file: str, outcomes: list[CaseResult]) -> str:
    tags = Counter(_JUNIT_TAGS.get(outcome.status) for outcome in outcomes)
    counts = {"tests": len(outcomes), "failures": tags["failure"], "errors": tags["error"]}
    sums = {name: str(count) for name, count in counts.items()} | {"time": _time(*outcomes)}
    suites = ElementTree.Element("testsuites", sums)
    suite = ElementTree.SubElement(suites, "testsuite", sums, name=file)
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


def _details(outcome: CaseResult, one: Checked) -> str:
    reply = [f"reply: {one.sample.reply}"] if outcome.case.needs_model else []
    return "\n".join([*complaints(one), *reply])


def _time(*outcomes: CaseResult) -> str:
    return f"{sum(one.sample.seconds for outcome in outcomes for one in outcome.checked):.3f}"
