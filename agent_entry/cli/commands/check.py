"""`agent-entry check`: find what will go wrong, with no model call and no pi."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Annotated, Any

from agent_entry.cli.commands.common.console import add_json_flag, complain
from agent_entry.cli.commands.common.report import CommandReport, dumped_by, print_report
from agent_entry.cli.commands.common.screen import Screen, text
from agent_entry.cli.project import add_profile_flag, add_project_flag, health
from agent_entry.cli.project.advice import advise
from agent_entry.cli.project.comparing import differences
from agent_entry.cli.project.findings import Finding, find_all
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.profile_folder import ProfileProject, open_project
from agent_entry.cli.traces import records
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import counted, first_few

EXAMPLE = "agent-entry check --project ~/my-bot --space main"

_NAMED_SPACES = 10


def _finding_json(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "file": finding.notice.source,
        "cause": finding.notice.cause,
        "fix": finding.notice.fix,
        "spaces": list(finding.spaces),
        "diff": list(finding.diff),
    }


FindingRow = Annotated[Finding, dumped_by(_finding_json)]
AdviceRow = Annotated[Finding, dumped_by(lambda one: _finding_json(one) | {"line": one.line})]


class CheckReport(CommandReport):
    project: str
    spaces: list[str]
    findings: list[FindingRow]
    advice: list[AdviceRow]

    def draw(self, screen: Screen) -> None:
        draw_findings(screen, self.findings, "cause")
        draw_findings(screen, self.advice, "advice")
        total = counted(len(self.findings), "finding") if self.findings else "No findings"
        screen.say(f"{total} in {counted(len(self.spaces), 'space')}.")


def draw_findings(screen: Screen, findings: list[Finding], label: str) -> None:
    for finding in findings:
        notice = finding.notice
        screen.say((notice.source, "bold"))
        spaces = {"space": first_few([*finding.spaces], _NAMED_SPACES)} if finding.spaces else {}
        is_compared = finding.diff and finding.kind == "difference"
        sides = {"diff": "- is the profile's folder, and + is the bot"} if is_compared else {}
        screen.pairs(spaces | {label: notice.cause, "fix": notice.fix} | sides)
        if finding.line:  # Never wrapped, so that it can be pasted.
            screen.line(text("    ", (finding.line, "bold")))
        screen.diff(finding.diff)
        screen.line()


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_profile_flag(parser)
    parser.add_argument("--space", metavar="S", help="check only this space (default: all)")
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = open_project(arguments.project, arguments.profile)
    spaces = project.space_ids() if arguments.space is None else [arguments.space]
    findings = find_all(project, spaces)
    if isinstance(project, ProfileProject):
        findings += differences(project, spaces)
    advice = advise(project, spaces) + (_failing(project.hosted) if project.hosted else [])
    for caveat in project.caveats():
        complain(str(caveat))
    report = CheckReport(project=str(project.root), spaces=spaces, findings=findings, advice=advice)
    print_report(report, arguments, environ)
    return 1 if findings else 0


def _failing(folder: Folder) -> list[Finding]:
    """Report what `status` finds failing. It is advice, as only a later run can clear it."""
    source = folder.shorten(str(folder.data_dir / records.FOLDER))
    try:
        known = health.read(folder)
    except EntryError as error:
        return [Finding.at("runs", source, "Failed runs are not shown.", str(error))]
    problems = known.reported if known else []
    return [Finding.at("runs", source, one.cause, one.fix) for one in problems if one.failing]
