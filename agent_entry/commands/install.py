"""`agent-entry install`: put the companion into a project, and say how to select our image."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.image import IMAGE
from agent_entry.project import Project, add_project_flag, companion
from agent_entry.views.output import add_json_flag, print_json
from agent_entry.views.terminal import open_screen

EXAMPLE = "agent-entry install --project ~/my-bot"

SETTING = f"MERCURY_AGENT_IMAGE={IMAGE}"
PRIVATE = "MERCURY_AGENT_SECRETS=private"
_PUBLIC = "MERCURY_AGENT_NETWORK=public"

_NOTES = (
    "With the companion, a run can carry any member's notes (knowledge/members). To send fewer, "
    "set MERCURY_MEMBER_NOTES to `mentioned` (the caller and the people named) or `caller`."
)


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    written = companion.install(project.companion_dir)
    folder = project.shorten(str(project.companion_dir))
    selected = project.config.get("AGENT_IMAGE") == IMAGE
    private = project.config.get("AGENT_SECRETS").strip().lower() == "private"
    limited = project.config.get("AGENT_NETWORK", "open").strip().lower() != "open"
    if not (screen := open_screen(environ, as_json=arguments.json)):
        image = {"setting": SETTING, "selected": selected}
        secrets = {"secrets_setting": PRIVATE, "private": private}
        network = {"network_setting": _PUBLIC, "network_limited": limited}
        print_json({"folder": folder, "written": written, **image, **secrets, **network})
        return 0
    if written:
        screen.say(f"Installed the companion in {folder}. Restart the host to load it.")
    else:
        screen.say(f"The companion in {folder} is up to date.")
    if selected:
        screen.say("The project already selects the image. As a line of .env, that setting is:")
    else:
        screen.say("To select the image, put this line in .env and restart the host:")
    print(f"\n  {SETTING}\n")
    if not private:
        screen.say("To keep your keys from the agent's commands, add this line to .env:")
        print(f"\n  {PRIVATE}\n")
    if not limited:
        screen.say("To keep the agent's commands off your local network, add this line too:")
        print(f"\n  {_PUBLIC}\n")
    screen.say(_NOTES)
    return 0
