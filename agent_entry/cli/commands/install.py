"""`agent-entry install`: switch a project to this image, and add the companion."""

import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from agent_entry import IMAGE
from agent_entry.cli.commands.check import AdviceRow, draw_findings
from agent_entry.cli.commands.common.console import add_json_flag, confirm, is_interactive
from agent_entry.cli.commands.common.report import CommandReport, NotInJson, print_report
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project import Project, add_project_flag, companion, switching
from agent_entry.cli.project.advice import before_switching
from agent_entry.cli.project.config import Config
from agent_entry.cli.project.memory_log import COPIES_FOLDER
from agent_entry.cli.project.switching import PASSWORDS, RECOMMENDED, line
from agent_entry.runtime.early_settings import PREFIX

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


class InstallReport(CommandReport):
    folder: str
    # The companion's files that were written, and the settings that were added to `.env`.
    written: list[str]
    added: list[str]
    setting: str
    selected: bool
    secrets_setting: str
    private: bool
    recommended: list[str]
    missing: list[str]
    missing_passwords: list[str]
    advice: list[AdviceRow]
    config: NotInJson[Config]
    may_write: NotInJson[bool]

    def draw(self, screen: Screen) -> None:
        if self.written:
            done = f"Installed the companion in {self.folder}."
            screen.say(f"{done} Restart the host to load it. {_NOTES}")
        else:
            screen.say(f"The companion in {self.folder} is up to date.")
        screen.line()
        draw_findings(screen, self.advice, "advice")
        screen.say("Recommended settings for .env:")
        screen.line()
        names = switching.missing(self.config)
        for name in (*RECOMMENDED, *PASSWORDS):
            if name not in names and (kept := self.config.find(name)):
                screen.say(f"# {kept.name} stays as it is in {kept.file.name}", indent=2)
            else:
                # Pasted as it stands, the placeholder would be a password that everyone knows.
                is_commented = name in PASSWORDS and not self.may_write
                print("  # " if is_commented else "  ", line(name), sep="")
        screen.line()
        for effect in _effects(self.config, names):
            screen.say(effect)
            screen.line()


def add_arguments(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--yes", action="store_true", help="add the lines to .env without asking")
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    env_file, names = project.config.env_file, switching.missing(project.config)
    may_write = arguments.yes or (not arguments.json and is_interactive())
    if names and may_write:
        switching.check_extensible(env_file)
    if not project.has_companion:  # Else copies from an earlier install would replace the history.
        shutil.rmtree(project.data_dir / COPIES_FOLDER, ignore_errors=True)
    written = companion.install(project.companion_dir)
    advice = before_switching(project)
    # JSON reports the outcome. A terminal shows the lines first, and then asks.
    added = switching.add(env_file, names) if arguments.json and names and may_write else []
    config = Config.read(project.root) if added else project.config
    missing = switching.missing(config)
    report = InstallReport(
        folder=project.shorten(str(project.companion_dir)),
        written=written,
        added=added,
        setting=line("AGENT_IMAGE"),
        selected=config.get("AGENT_IMAGE") == IMAGE,
        secrets_setting=f"{PREFIX}AGENT_SECRETS=private",
        private=config.get("AGENT_SECRETS", "private").strip().lower() == "private",
        recommended=list(map(line, RECOMMENDED)),
        missing=[line(name) for name in missing if name in RECOMMENDED],
        missing_passwords=[name for name in missing if name in PASSWORDS],
        advice=advice,
        config=config,
        may_write=may_write,
    )
    print_report(report, arguments, environ)
    if not arguments.json:
        Screen(environ).say(_offer(env_file, names, may_write=may_write, agreed=arguments.yes))
    return 0


def _offer(env_file: Path, names: list[str], *, may_write: bool, agreed: bool) -> str:
    """Add the settings to `.env` if the operator agrees, and return what was done."""
    if not names:
        return "There is nothing to add to .env."
    if not may_write:
        return "Nothing was added to .env. To add these lines, run this again with --yes."
    if not (agreed or confirm("Add these lines to .env?")):
        return "Nothing was added to .env."
    switching.add(env_file, names)
    return ".env has these settings now. Restart the host to load them."


def _effects(config: Config, names: list[str]) -> list[str]:
    """Return what the operator should know about adding these settings."""
    effects = [_EFFECTS[name] for name in names if name in PASSWORDS]
    if effects and config.env_file.exists() and config.env_file.stat().st_mode & 0o004:
        effects.append("The mode of .env lets every user read it. `chmod 600 .env` ends that.")
    if "AGENT_IMAGE" in names and (stock := config.find("AGENT_IMAGE")):
        effects.insert(
            0, f"The new image overrides the stock one, from {stock.name} in {stock.file.name}."
        )
    return effects
