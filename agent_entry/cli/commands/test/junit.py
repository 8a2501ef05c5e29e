"""The report of `test` as JUnit XML."""

import re
from collections import Counter
from xml.etree import ElementTree

from agent_entry.cli.commands.test.report import CaseReport, CaseSample, SuiteReport
from agent_entry.runtime.text import inert

_TAGS = {"failed": "failure", "error": "error", "unfinished": "error"}


def junit(report: SuiteReport) -> str:
    file, cases = report.file, report.tests
    tags = Counter(_TAGS.get(case.status) for case in cases)
    counts = {"tests": len(cases), "failures": tags["failure"], "errors": tags["error"]}
    sums = {name: str(count) for name, count in counts.items()} | {"time": _time(*cases)}
    suites = ElementTree.Element("testsuites", sums)
    suite = ElementTree.SubElement(suites, "testsuite", sums, name=file)
    titles: Counter[str] = Counter()
    for case in cases:
        # A CI server keeps only one of the cases that share a name.
        name = title = " ".join(inert(case.description).split())
        while titles[name]:
            titles[title] += 1
            name = f"{title} ({titles[title]})"
        titles[name] += 1
        place = {"classname": file, "file": file, "line": str(case.line)}
        element = ElementTree.SubElement(suite, "testcase", place, name=name, time=_time(case))
        if tag := _TAGS.get(case.status):
            message = _message(case)
            details = (_details(case, sample) for sample in case.samples if sample.complaints())
            fault = ElementTree.SubElement(element, tag, message=message)
            fault.text = "\n\n".join([message, *details])
        if remarks := case.remarks():
            ElementTree.SubElement(element, "system-out").text = "\n".join(remarks)
    ElementTree.indent(suites)
    # XML has no way to write most control characters, or these two.
    xml = re.sub("[\ufffe\uffff]", "\ufffd", inert(ElementTree.tostring(suites, "unicode")))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'


def _message(case: CaseReport) -> str:
    if case.status == "failed":
        return f"{case.score()} passed"
    if case.status == "unfinished":
        return "--max-cost stopped it"
    return "\n".join(case.outcome.errors)


def _details(case: CaseReport, sample: CaseSample) -> str:
    reply = [f"reply: {sample.reply}"] if case.needs_model else []
    return "\n".join([*sample.complaints(), *reply])


def _time(*cases: CaseReport) -> str:
    return f"{sum(sample.seconds for case in cases for sample in case.samples):.3f}"
