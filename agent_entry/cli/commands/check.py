"""`agent-entry check`: find what will go wrong, with no model call and no pi."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import asdict

from agent_entry.cli.commands.common.console import add_json_flag, complain
from agent_entry.cli.project import add_profile_flag, add_project_flag
from agent_entry.cli.project.advice import advise
from agent_entry.cli.project.dumping import differences
from agent_entry.cli.project.findings import find_all
from agent_entry.cli.project.profile_folder import ProfileProject, open_project
from agent_entry.cli.views.terminal import open_screen
from agent_entry.runtime.text import print_json

EXAMPLE = "agent-entry check --project ~/my-bot --space main"


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_profile_flag(parser)
    parser.add_argument("--space", metavar="S", help="check only this space (default: all)")
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = open_project(arguments.project, getattr(arguments, "profile", None))
    spaces = project.space_ids() if arguments.space is None else [arguments.space]
    findings = find_all(project, spaces)
    if isinstance(project, ProfileProject):
        findings += differences(project, spaces)
    # Advice is about a host, which a profile's folder alone does not have.
    advice = advise(project, spaces) if project.hosted else []
    for caveat in project.caveats():
        complain(str(caveat))
    if screen := open_screen(environ, as_json=arguments.json):
        from agent_entry.cli.views.terminal.finding_list import draw_findings

        draw_findings(screen, findings, advice, len(spaces))
    else:
        found = {"findings": list(map(asdict, findings)), "advice": list(map(asdict, advice))}
        print_json({"project": str(project.root), "spaces": spaces} | found)
    return 1 if findings else 0
