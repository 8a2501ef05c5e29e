"""`agent-entry check`: find what will go wrong, with no model call and no pi."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import asdict

from agent_entry.ops.output import add_json_flag, print_json
from agent_entry.ops.project import Project, add_project_flag
from agent_entry.ops.project.findings import Finding, find_all
from agent_entry.ops.project.prose import say
from agent_entry.text import counted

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
    if arguments.json:
        rows = [asdict(finding) for finding in findings]
        print_json({"project": str(project.root), "spaces": spaces, "findings": rows})
    else:
        for finding in findings:
            _print(finding)
        total = counted(len(findings), "finding") if findings else "No findings"
        say(f"{total} in {counted(len(spaces), 'space')}.")
    return 1 if findings else 0


def _print(finding: Finding) -> None:
    say(finding.file)
    if finding.spaces:
        others = len(finding.spaces[_NAMED_SPACES:])
        named = ", ".join(finding.spaces[:_NAMED_SPACES])
        say(f"{named} and {others:,} more" if others else named, "  space  ")
    say(finding.cause, "  cause  ")
    say(finding.fix, "  fix    ")
    print()
