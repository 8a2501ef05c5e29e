"""`agent-entry install`: add the companion to a project, and print the recommended settings."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry import IMAGE
from agent_entry.machine import PREFIX
from agent_entry.project import Project, add_project_flag, advice, companion
from agent_entry.views.output import add_json_flag, print_json
from agent_entry.views.terminal import open_screen

EXAMPLE = "agent-entry install --project ~/my-bot"

_LINES = {name: f"{PREFIX}{name}={value}" for name, value in advice.RECOMMENDED.items()}
SETTING = _LINES["AGENT_IMAGE"]
PRIVATE = _LINES["AGENT_SECRETS"]

_NOTES = (
    "With the companion, any member's notes (knowledge/members) can be sent with any message. To "
    "send fewer, set MERCURY_MEMBER_NOTES to `mentioned` (the caller and the people named) or "
    "`caller`."
)


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    written = companion.install(project.companion_dir)
    folder = project.shorten(str(project.companion_dir))
    in_force = advice.in_force(project.config)
    missing = [line for name, line in _LINES.items() if not in_force[name]]
    if not (screen := open_screen(environ, as_json=arguments.json)):
        image = {"setting": SETTING, "selected": project.config.get("AGENT_IMAGE") == IMAGE}
        secrets = {"secrets_setting": PRIVATE, "private": in_force["AGENT_SECRETS"]}
        lines = {"recommended": list(_LINES.values()), "missing": missing}
        print_json({"folder": folder, "written": written, **image, **secrets, **lines})
        return 0
    if written:
        screen.say(f"Installed the companion in {folder}. Restart the host to load it.")
    else:
        screen.say(f"The companion in {folder} is up to date.")
    if missing:
        screen.say("Put these recommended settings in .env, and restart the host:")
    else:
        screen.say("The project has all the recommended settings:")
    print()
    # A comment for each that is in force, so that pasting them all never loosens a setting.
    for name, line in _LINES.items():
        found = project.config.find(name) if in_force[name] else None
        print(f"  # {found.name} is already set in {found.file.name}" if found else f"  {line}")
    print()
    screen.say(_NOTES)
    return 0
