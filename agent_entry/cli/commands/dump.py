"""`agent-entry dump`: write a live space into a profile's folder."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.commands.common.report import (
    CommandReport,
    NoticeText,
    NotInJson,
    print_report,
)
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project import Project, add_project_flag
from agent_entry.cli.project.dumping import dump
from agent_entry.runtime.text import counted

EXAMPLE = "agent-entry dump --project ~/my-bot --space main ~/my-profile"

_PRIVATE = {
    "history": "also write the chat's recent messages",
    "memory": "also write the bot's memory, and the knowledge files that it may have written",
    "members": "also write the members' ids, names and roles",
}


class DumpReport(CommandReport):
    space: str
    folder: str
    files: list[str]
    notices: list[NoticeText]
    notice_codes: list[str]
    has_chat_data: NotInJson[bool]

    def draw(self, screen: Screen) -> None:
        for path in self.files:
            screen.say(path, indent=2)
        screen.say(f"Wrote {counted(len(self.files), 'file')} of {self.space} into {self.folder}.")
        if self.has_chat_data:
            screen.say("They hold private chat data. Read them before you commit them.")
        screen.notices(self.notices)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the profile folder to write into")
    add_project_flag(parser)
    parser.add_argument("--space", metavar="S", help="the space's id (needed if there are several)")
    for flag, about in _PRIVATE.items():
        parser.add_argument(f"--{flag}", action="store_true", help=about)
    add_json_flag(parser)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project, folder = Project.open(arguments.project), arguments.folder.expanduser()
    space = project.space(arguments.space).id
    asked = {flag: getattr(arguments, flag) for flag in _PRIVATE}
    files, notices = dump(project, space, folder, **asked)
    report = DumpReport(
        space=space,
        folder=str(folder),
        files=files,
        notices=notices,
        notice_codes=[one.code for one in notices],
        has_chat_data=any(asked.values()),
    )
    print_report(report, arguments, environ)
    return 0
