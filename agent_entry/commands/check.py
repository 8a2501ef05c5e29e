"""`agent-entry check`: find what will go wrong, with no model call and no pi."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import asdict

from agent_entry.project import Project, add_project_flag
from agent_entry.project.findings import Finding, find_all
from agent_entry.text import counted, first_few
from agent_entry.views.output import add_json_flag, print_json
from agent_entry.views.terminal import open_screen

EXAMPLE = "agent-entry check --project ~/my-bot --space main"

_NAMED_SPACES = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--space", metavar="S", help="check this space (default: all of them)")
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    spaces = project.space_ids() if arguments.space is None else [arguments.space]
    findings = find_all(project, spaces)
    if screen := open_screen(environ, as_json=arguments.json):
        for finding in findings:
            screen.say((finding.file, "bold"))
            screen.pairs(_particulars(finding))
            screen.line()
        total = counted(len(findings), "finding") if findings else "No findings"
        screen.say(f"{total} in {counted(len(spaces), 'space')}.")
    else:
        rows = [asdict(finding) for finding in findings]
        print_json({"project": str(project.root), "spaces": spaces, "findings": rows})
    return 1 if findings else 0


def _particulars(finding: Finding) -> dict[str, str]:
    spaces = {"space": first_few(finding.spaces, _NAMED_SPACES)} if finding.spaces else {}
    return spaces | {"cause": finding.cause, "fix": finding.fix}
