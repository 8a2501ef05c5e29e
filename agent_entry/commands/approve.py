"""`agent-entry approve`: record the instructions, skills and agents of a space, or restore them."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Mapping

from agent_entry.context import approval
from agent_entry.project import Project, add_project_flag
from agent_entry.project.approving import approve, restore
from agent_entry.text import counted
from agent_entry.views.output import add_json_flag, print_json
from agent_entry.views.terminal import open_screen

EXAMPLE = "agent-entry approve --project ~/my-bot --space main"

_LEFT = "Other spaces get the global files too, so those marked left are yours to undo or approve."


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--space", metavar="S", help="the space (needed if there are several)")
    parser.add_argument(
        "--restore", action="store_true", help="put the approved text back, and the rest aside"
    )
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    space = project.space(arguments.space).id
    inputs = project.launch(space).inputs
    restoring = getattr(arguments, "restore", False)
    changes = restore(inputs, project.space_ids()) if restoring else approve(inputs)
    files = [
        {"file": project.shorten(source), "change": change}
        | ({"aside": project.shorten(aside)} if aside else {})
        for source, change, aside in changes
    ]
    counts = Counter(file["change"] for file in files)
    record = project.shorten(str(project.global_dir / approval.record_path(space)))
    if not (screen := open_screen(environ, as_json=arguments.json)):
        print_json({"space": space, "record": record, "files": files})
        return 1 if counts["left"] else 0
    for file in files:
        screen.pairs({f"{file['change']:<9}": file["file"]}, indent=0)
        if "aside" in file:
            screen.say((f"What stood there is in {file['aside']}", "dim"), indent=2)
    if restoring:
        done = f"Restored {counted(counts['restored'], 'file')} for {space}"
        screen.say(f"{done}, and moved {counted(counts['moved'], 'new file')} aside.")
    else:
        kept = counted(len(files) - counts["removed"], "file")
        screen.say(f"Approved {kept} for {space}, in {record}")
    if counts["left"]:
        screen.say(_LEFT)
    return 1 if counts["left"] else 0
