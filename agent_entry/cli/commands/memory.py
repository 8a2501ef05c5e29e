"""`agent-entry memory`: who changed what the bot remembers, and how to take it back."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Annotated

from pydantic import model_serializer

from agent_entry.cli.commands.common.console import add_action, add_json_flag, warn
from agent_entry.cli.commands.common.report import CommandReport, dumped_by, print_report
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project import Project, add_project_flag, memory_log
from agent_entry.cli.project.memory_log import Entry
from agent_entry.runtime import matching
from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.record.history import MOST_DAYS
from agent_entry.runtime.text import counted, repair

EXAMPLE = 'agent-entry memory log --grep "pay to"'

LogEntry = Annotated[Entry, dumped_by(Entry.json)]


class LogReport(CommandReport):
    entries: list[LogEntry]

    @model_serializer
    def _as_list(self) -> list[LogEntry]:
        return self.entries

    def draw(self, screen: Screen) -> None:
        for entry in self.entries:
            _draw_entry(screen, entry)
            screen.line()
        advice = " To take one back: agent-entry memory undo VERSION" if self.entries else ""
        screen.say(f"{counted(len(self.entries), 'change')}.", (advice, "dim"))


class UndoReport(CommandReport):
    undone: LogEntry

    def draw(self, screen: Screen) -> None:
        _draw_entry(screen, self.undone)
        screen.line()
        screen.say("This change is undone, and later ones are kept. The next run sees it.")


class PurgeReport(CommandReport):
    space: str
    purged: int

    def draw(self, screen: Screen) -> None:
        erased = counted(self.purged, "change")
        screen.say(f"Erased {erased}. Files that still exist are left alone.")


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="log|undo|purge")
    log = add_action(
        actions, "memory log", "show each change to the bot's memory", '--grep "pay to"'
    )
    log.add_argument("--grep", metavar="TEXT", help="show only changes that add or remove TEXT")
    undo = add_action(
        actions, "memory undo", "undo one change, and keep the later ones", "3f9a01c2"
    )
    undo.add_argument(
        "version", metavar="VERSION", help="the change's id in `memory log` or `blame`"
    )
    purpose = "erase the history of some memory files"
    purge = add_action(actions, "memory purge", purpose, "knowledge/members")
    purge.add_argument("paths", nargs="+", metavar="PATH", help="a file or folder in the workspace")
    for one, action in ((log, _log), (undo, _undo), (purge, _purge)):
        add_project_flag(one)
        default = "needed if there are several" if one is purge else "default: all"
        one.add_argument("--space", metavar="S", help=f"the space's id ({default})")
        add_json_flag(one)
        one.set_defaults(action=action)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    return int(arguments.action(arguments, Project.open(arguments.project), environ))


def _entries(project: Project, space: str | None) -> tuple[list[Entry], bool]:
    """Return the changes, newest first, and whether every space's history could be read."""
    found, is_whole = [], True
    for one in project.space_ids() if space is None else [project.space(space).id]:
        try:
            found += memory_log.entries(project, one)
        except EntryError as error:
            warn(project.shorten(str(error)))
            is_whole = False
    return sorted(found, key=lambda entry: entry.change.at, reverse=True), is_whole


def _log(arguments: Namespace, project: Project, environ: Mapping[str, str]) -> int:
    if arguments.grep is not None and not arguments.grep.strip():
        raise UsageError("--grep needs some text to look for.")
    found, is_whole = _entries(project, arguments.space)
    if arguments.grep:
        if unkept := sum(entry.texts is None for entry in found):
            warn(f"--grep may miss {counted(unkept, 'change')} with no text.")
        found = [entry for entry in found if _mentions(entry, repair(arguments.grep))]
    print_report(LogReport(entries=found), arguments, environ)
    return 0 if is_whole else 1


def _mentions(entry: Entry, phrase: str) -> bool:
    return any(matching.matching_lines("\n".join(entry.lines(sign)), phrase) for sign in "+-")


def _undo(arguments: Namespace, project: Project, environ: Mapping[str, str]) -> int:
    found, wanted = _entries(project, arguments.space)[0], arguments.version.strip().lower()
    named = [entry for entry in found if entry.change.version == wanted]
    if not named:
        raise UsageError(
            f"No change has the version '{arguments.version}'. See `agent-entry memory log`. "
            f"Changes are kept for {MOST_DAYS} days."
        )
    if len({entry.space for entry in named}) > 1:
        raise UsageError("Several spaces have a change of that version. Add --space.")
    entry = named[0]
    try:
        memory_log.undo(entry)
    except EntryError as error:
        raise EntryError(project.shorten(str(error))) from None
    print_report(UndoReport(undone=entry), arguments, environ)
    return 0


def _purge(arguments: Namespace, project: Project, environ: Mapping[str, str]) -> int:
    space = project.space(arguments.space).id
    paths = [_in_workspace(path, project, space) for path in arguments.paths]
    history = memory_log.open_history(project, space)
    known = [f"{path}/" for path in (*history.hashes, *(one.path for one in history.changes), ".")]
    if not history.is_leased:
        history.settle()  # What has expired is on disk until now.
    for path in paths:
        if not any(one.startswith(f"{path}/") for one in known):
            raise UsageError(
                f"Nothing was purged: the history of {space} has no {path}. "
                "Give a path as `agent-entry memory log` shows it."
            )
    count = memory_log.purge(history, paths)
    print_report(PurgeReport(space=space, purged=count), arguments, environ)
    return 0


def _in_workspace(path: str, project: Project, space: str) -> str:
    """Make a path relative to the workspace. It may also be given from the current folder."""
    if not path.strip():
        raise UsageError("A PATH is empty. For the whole history, give a dot.")
    inside = os.path.relpath(os.path.realpath(path), project.workspace(space).resolve())
    return os.path.normpath(path) if inside.startswith("..") else inside


def _draw_entry(screen: Screen, entry: Entry) -> None:
    change = entry.change
    fate = "created" if change.before is None else "deleted" if change.after is None else "changed"
    screen.say((change.version, "yellow"), "  ", (repair(change.path), "bold"), f"  {entry.space}")
    run = {"run": repair(change.author.run)} if change.author.run else {}
    screen.pairs({fate: entry.when, "by": entry.author} | run)
    screen.diff(entry.diff)
    if entry.texts is None:
        screen.say(("The text was too large to keep, or has been erased.", "yellow"), indent=2)
