"""`agent-entry install`: put the companion into a project, and say how to select our image."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.image import IMAGE
from agent_entry.project import Project, add_project_flag, companion
from agent_entry.views.output import add_json_flag, print_json
from agent_entry.views.terminal import open_screen

EXAMPLE = "agent-entry install --project ~/my-bot"

SETTING = f"MERCURY_AGENT_IMAGE={IMAGE}"


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    written = companion.install(project.companion_dir)
    folder = project.shorten(str(project.companion_dir))
    selected = project.config.get("AGENT_IMAGE") == IMAGE
    if not (screen := open_screen(environ, as_json=arguments.json)):
        print_json({"folder": folder, "written": written, "setting": SETTING, "selected": selected})
        return 0
    if written:
        screen.say(f"Installed the companion in {folder}. Restart the host to load it.")
    else:
        screen.say(f"The companion in {folder} is up to date.")
    if selected:
        screen.say("The project already selects the image. As a line of .env, that setting is:")
    else:
        screen.say("To select the image, put this line in .env and restart the host:")
    print(f"\n  {SETTING}")
    return 0
