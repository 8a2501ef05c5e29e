"""`agent-entry install`: put the companion into a project, and say how to select our image."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.ops import companion
from agent_entry.ops.output import add_json_flag, print_json
from agent_entry.ops.project import Project, add_project_flag
from agent_entry.ops.project.prose import say

EXAMPLE = "agent-entry install --project ~/my-bot"

IMAGE = "mercury-agent:python"
SETTING = f"MERCURY_AGENT_IMAGE={IMAGE}"


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    written = companion.install(project.companion_dir)
    folder = project.shorten(str(project.companion_dir))
    selected = project.config.get("AGENT_IMAGE") == IMAGE
    if arguments.json:
        print_json({"folder": folder, "written": written, "setting": SETTING, "selected": selected})
        return 0
    if written:
        say(f"Installed the companion in {folder}. Restart the host to load it.")
    else:
        say(f"The companion in {folder} is up to date.")
    if selected:
        say("The project already selects the image. As a line of .env, that setting is:")
    else:
        say("To select the image, put this line in .env and restart the host:")
    print(f"\n  {SETTING}")
    return 0
