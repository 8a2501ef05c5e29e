"""`agent-entry approve`: record the instructions, skills and agents of a space, or restore them."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.commands.common.report import (
    CommandReport,
    NotInJson,
    ReportPart,
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project import Project, add_project_flag
from agent_entry.cli.project.approving import STORED_TEXTS, approve, choices, restore
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.prompt import approval
from agent_entry.runtime.text import counted, first_few

EXAMPLE = "agent-entry approve --project ~/my-bot --space main"

_LEFT = "Files marked left are global, so other spaces use them too. Undo or approve them yourself."


class FileRow(ReportPart):
    file: str
    change: str
    # Where the replaced file was moved to.
    aside: str = Field("", exclude_if=lambda aside: not aside)


class ApproveReport(CommandReport):
    space: str
    record: str
    files: list[FileRow]
    # How each text in the host's database has changed.
    settings: dict[str, str]
    restoring: NotInJson[bool]

    def count(self, change: str) -> int:
        return sum(row.change == change for row in self.files)

    def draw(self, screen: Screen) -> None:
        for row in self.files:
            screen.pairs({f"{row.change:<9}": row.file}, indent=0)
            if row.aside:
                screen.say((f"The changed file is now in {row.aside}", "dim"), indent=2)
        for name, change in self.settings.items():
            screen.pairs({f"{change:<9}": f"{name}, in the database"}, indent=0)
        if self.restoring:
            done = f"Restored {counted(self.count('restored'), 'file')} for {self.space}"
            screen.say(f"{done}, and moved {counted(self.count('moved'), 'new file')} aside.")
        else:
            kept = counted(len(self.files) - self.count("removed"), "file")
            more = f" and {counted(len(self.settings), 'setting')}," if self.settings else ""
            screen.say(f"Approved {kept} for {self.space},{more} in {self.record}")
        if self.count("left"):
            screen.say(_LEFT)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help=f"approve or restore only this file or folder, or only one of these texts in the "
        f"host's database: {', '.join(STORED_TEXTS)}",
    )
    add_project_flag(parser)
    parser.add_argument("--space", metavar="S", help="the space's id (needed if there are several)")
    parser.add_argument(
        "--restore",
        action="store_true",
        help="restore the approved files; changed ones are moved to .pi/unapproved",
    )
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    space = project.space(arguments.space).id
    restoring = arguments.restore
    only = _chosen(arguments.paths, project, space, restoring)
    if restoring and (stored := sorted({*(only or ())} & {*STORED_TEXTS})):
        raise UsageError(
            f"Nothing was restored: the host's database holds the {stored[0]}, and agent-entry "
            "never writes there. `agent-entry check` shows what to change back."
        )
    changes = (restore if restoring else approve)(project, space, only)
    settings = {one.source: one.change for one in changes if one.source in STORED_TEXTS}
    report = ApproveReport(
        space=space,
        record=project.shorten(str(project.global_dir / approval.record_path(space))),
        files=[
            FileRow(file=project.shorten(source), change=change, aside=project.shorten(aside or ""))
            for source, change, aside in changes
            if source not in settings
        ],
        settings=settings,
        restoring=restoring,
    )
    print_report(report, arguments, environ)
    return 1 if report.count("left") else 0


def _chosen(paths: list[str], project: Project, space: str, restoring: bool) -> set[str] | None:
    """Resolve PATH arguments against the current folder, the workspace and then the project."""
    if not paths:
        return None
    known, chosen = choices(project, space), {*paths} & {*STORED_TEXTS}
    if restoring:  # It writes only what runs read, and so never into an extension.
        known = {
            s: key for s, key in known.items() if project.extensions_dir not in Path(s).parents
        }
    for path in sorted({*paths} - chosen):
        for start in (Path.cwd(), project.workspace(space), project.root):
            place = os.path.join(os.path.normpath(start / path), "")
            if found := {key for source, key in known.items() if f"{source}/".startswith(place)}:
                break
        if not (found and path.strip()):
            done = "restored" if restoring else "approved"
            names = [*map(project.shorten, known), *STORED_TEXTS]
            raise UsageError(f"'{path}' cannot be {done}. Choices: {first_few(names, 30)}.")
        chosen |= found
    return chosen
