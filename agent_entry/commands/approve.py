"""`agent-entry approve`: record the instructions and skills that a space now receives."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from datetime import UTC, datetime

from agent_entry.context import approval
from agent_entry.errors import EntryError
from agent_entry.project import Project, add_project_flag
from agent_entry.project.atomic import publish
from agent_entry.text import counted
from agent_entry.views.output import add_json_flag, print_json
from agent_entry.views.terminal import open_screen

EXAMPLE = "agent-entry approve --project ~/my-bot --space main"

_CHANGES = {"approved": "unchanged", "changed": "changed", "missing": "removed"}


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--space", metavar="S", help="the space (needed if there are several)")
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    space = project.space(arguments.space).id
    snapshot = project.snapshot(space)
    if refusals := [reason for reason in snapshot.refusals if reason != snapshot.drift]:
        raise EntryError(f"Nothing was approved, as runs would be refused. {refusals[0]}")

    record = project.global_dir / approval.record_path(space)
    publish(record, approval.record_text(space, snapshot.rules, datetime.now(UTC)))
    files = [
        {"file": project.shorten(block.source), "change": _CHANGES.get(block.approval or "", "new")}
        for block in snapshot.rules
        if (block.stamp and block.sent) or block.approval
    ]
    shown = project.shorten(str(record))
    if not (screen := open_screen(environ, as_json=arguments.json)):
        print_json({"space": space, "record": shown, "files": files})
        return 0
    for file in files:
        screen.pairs({f"{file['change']:<9}": file["file"]}, indent=0)
    kept = sum(file["change"] != "removed" for file in files)
    screen.say(f"Approved {counted(kept, 'file')} for {space}, in {shown}")
    return 0
