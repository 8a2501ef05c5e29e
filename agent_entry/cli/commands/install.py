"""`agent-entry install`: switch a project to this image, and add the companion."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

from agent_entry import IMAGE
from agent_entry.cli.commands.common.console import add_json_flag, confirm, is_interactive
from agent_entry.cli.project import Project, add_project_flag, companion, switching
from agent_entry.cli.project.advice import Advice, before_switching
from agent_entry.cli.project.config import Config
from agent_entry.cli.project.switching import PASSWORDS, RECOMMENDED, line
from agent_entry.cli.views.terminal import open_screen
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.text import print_json

if TYPE_CHECKING:
    from agent_entry.cli.commands.common.screen import Screen

EXAMPLE = "agent-entry install --project ~/my-bot"

_EFFECTS = {
    "API_SECRET": f"With {PREFIX}API_SECRET, the dashboard needs a login: open "
    "/dashboard/login?token=<that password> once. Your own API clients must send it too.",
    "CHAT_API_KEY": f"With {PREFIX}CHAT_API_KEY, `mercury chat` stops working, as it sends no key. "
    "Whoever posts to /chat with the key becomes an admin of that space.",
}
_NOTES = (
    "With the companion, any member's notes (knowledge/members) can be sent with any message. To "
    "send fewer, set MERCURY_MEMBER_NOTES to `mentioned` (the caller and the people named) or "
    "`caller`."
)


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--yes", action="store_true", help="add the lines to .env without asking")
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    env_file, names = project.config.env_file, switching.missing(project.config)
    screen = open_screen(environ, as_json=arguments.json)
    may_write = arguments.yes or bool(screen and is_interactive())
    if names and may_write:
        switching.check_extensible(env_file)
    written = companion.install(project.companion_dir)
    folder, advice = project.shorten(str(project.companion_dir)), before_switching(project)
    if not screen:
        added = switching.add(env_file, names) if names and may_write else []
        report = {"folder": folder, "written": written, "added": added}
        print_json(report | _state(Config.read(project.root), advice))
        return 0
    if written:
        screen.say(f"Installed the companion in {folder}. Restart the host to load it. {_NOTES}")
    else:
        screen.say(f"The companion in {folder} is up to date.")
    _show(screen, project.config, names, advice, may_write=may_write)
    if not names:
        screen.say("There is nothing to add to .env.")
    elif not may_write:
        screen.say("Nothing was added to .env. To add these lines, run this again with --yes.")
    elif arguments.yes or confirm("Add these lines to .env?"):
        switching.add(env_file, names)
        screen.say(".env has these settings now. Restart the host to load them.")
    else:
        screen.say("Nothing was added to .env.")
    return 0


def _show(
    screen: "Screen", config: Config, names: list[str], advice: list[Advice], *, may_write: bool
) -> None:
    from agent_entry.cli.views.terminal.finding_list import draw_advice

    screen.line()
    draw_advice(screen, advice)
    screen.say("Recommended settings for .env:")
    screen.line()
    for name in (*RECOMMENDED, *PASSWORDS):
        if name not in names and (kept := config.find(name)):
            screen.say(f"# {kept.name} stays as it is in {kept.file.name}", indent=2)
        else:
            # Pasted as it stands, the placeholder would be a password that everyone knows.
            print("  # " if name in PASSWORDS and not may_write else "  ", line(name), sep="")
    screen.line()
    effects = [_EFFECTS[name] for name in names if name in PASSWORDS]
    if effects and config.env_file.exists() and config.env_file.stat().st_mode & 0o004:
        effects.append("The mode of .env lets every user read it. `chmod 600 .env` ends that.")
    if "AGENT_IMAGE" in names and (stock := config.find("AGENT_IMAGE")):
        effects.insert(
            0, f"The new image overrides the stock one, from {stock.name} in {stock.file.name}."
        )
    for effect in effects:
        screen.say(effect)
        screen.line()


def _state(config: Config, advice: list[Advice]) -> dict[str, object]:
    missing = switching.missing(config)
    return {
        "setting": line("AGENT_IMAGE"),
        "selected": config.get("AGENT_IMAGE") == IMAGE,
        "secrets_setting": f"{PREFIX}AGENT_SECRETS=private",
        "private": config.get("AGENT_SECRETS", "private").strip().lower() == "private",
        "recommended": list(map(line, RECOMMENDED)),
        "missing": [line(name) for name in missing if name in RECOMMENDED],
        "missing_passwords": [name for name in missing if name in PASSWORDS],
        "advice": list(map(asdict, advice)),
    }
