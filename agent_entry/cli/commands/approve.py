"""`agent-entry approve`: record the instructions, skills and agents of a space, or restore them."""

import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.project import Project, add_project_flag, approving
from agent_entry.cli.project.approving import approve, choices, restore
from agent_entry.cli.views.terminal import open_screen
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.prompt import approval
from agent_entry.runtime.text import counted, first_few, print_json

EXAMPLE = "agent-entry approve --project ~/my-bot --space main"

_LEFT = "Files marked left are global, so other spaces use them too. Undo or approve them yourself."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help=f"approve or restore only this file or folder, or only one of these texts in the "
        f"host's database: {', '.join(approving.STORED_TEXTS)}",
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
    restoring = getattr(arguments, "restore", False)
    only = _chosen(getattr(arguments, "paths", []), project, space, restoring)
    if restoring and (stored := sorted({*(only or ())} & {*approving.STORED_TEXTS})):
        raise UsageError(
            f"Nothing was restored: the host's database holds the {stored[0]}, and agent-entry "
            "never writes there. `agent-entry check` shows what to change back."
        )
    changes = (restore if restoring else approve)(project, space, only)
    settings = {one.source: one.change for one in changes if one.source in approving.STORED_TEXTS}
    files = [
        {"file": project.shorten(source), "change": change}
        | ({"aside": project.shorten(aside)} if aside else {})
        for source, change, aside in changes
        if source not in settings
    ]
    counts = Counter(file["change"] for file in files)
    record = project.shorten(str(project.global_dir / approval.record_path(space)))
    if not (screen := open_screen(environ, as_json=arguments.json)):
        print_json({"space": space, "record": record, "files": files, "settings": settings})
        return 1 if counts["left"] else 0
    for file in files:
        screen.pairs({f"{file['change']:<9}": file["file"]}, indent=0)
        if "aside" in file:
            screen.say((f"The changed file is now in {file['aside']}", "dim"), indent=2)
    for name, change in settings.items():
        screen.pairs({f"{change:<9}": f"{name}, in the database"}, indent=0)
    if restoring:
        done = f"Restored {counted(counts['restored'], 'file')} for {space}"
        screen.say(f"{done}, and moved {counted(counts['moved'], 'new file')} aside.")
    else:
        kept = counted(len(files) - counts["removed"], "file")
        more = f" and {counted(len(settings), 'setting')}," if settings else ""
        screen.say(f"Approved {kept} for {space},{more} in {record}")
    if counts["left"]:
        screen.say(_LEFT)
    return 1 if counts["left"] else 0


def _chosen(paths: list[str], project: Project, space: str, restoring: bool) -> set[str] | None:
    """Resolve PATH arguments against the current folder, the workspace and then the project."""
    if not paths:
        return None
    known, chosen = choices(project, space), {*paths} & {*approving.STORED_TEXTS}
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
            names = [*map(project.shorten, known), *approving.STORED_TEXTS]
            raise UsageError(f"'{path}' cannot be {done}. Choices: {first_few(names, 30)}.")
        chosen |= found
    return chosen
