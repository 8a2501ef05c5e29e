"""`agent-entry memory`: who changed what the bot remembers or obeys, and how to take it back."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import Annotated

from pydantic import model_serializer

from agent_entry.cli.commands.common.console import (
    add_action,
    add_json_flag,
    confirm,
    is_interactive,
    warn,
)
from agent_entry.cli.commands.common.report import AsObject, CommandReport, dumped_by, print_report
from agent_entry.cli.commands.common.screen import Screen, progress
from agent_entry.cli.project import Project, add_project_flag, memory_log
from agent_entry.cli.project.forgetting.search import Copy, Search
from agent_entry.cli.project.forgetting.subject import Subject
from agent_entry.cli.project.memory_log import Entry
from agent_entry.runtime import matching
from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.record.history import MOST_DAYS, History
from agent_entry.runtime.text import counted, decode, first_few, inert, repair

EXAMPLE = 'agent-entry memory log --grep "pay to"'

_MOST_NAMED = 10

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


class UndoRunReport(CommandReport):
    undone: list[LogEntry]

    def draw(self, screen: Screen) -> None:
        screen.say(first_few([repair(entry.change.path) for entry in self.undone], _MOST_NAMED))
        screen.say(f"Undid {counted(len(self.undone), 'change')}, and kept the later ones.")


class PurgeReport(CommandReport):
    space: str
    purged: int

    def draw(self, screen: Screen) -> None:
        erased = counted(self.purged, "change")
        screen.say(f"Erased {erased}. Files that still exist are left alone.")


class ForgetReport(CommandReport):
    # The names by which a member was found.
    names: list[str]
    copies: list[AsObject[Copy]]
    # Whether the copies that have no step are gone.
    erased: bool

    def draw(self, screen: Screen) -> None:
        for title, by_hand in (("To be erased", False), ("For you to erase", True)):
            if copies := [copy for copy in self.copies if bool(copy.step) == by_hand]:
                screen.heading(title)
            for copy in copies:
                screen.say((copy.path, "bold"), f"  {copy.what}", indent=2)
                for line in copy.lines:
                    screen.diff([f"{' ' if by_hand else '-'}{line}"])
                if copy.step:
                    screen.say(copy.step, indent=4)
        screen.line()
        if self.names:
            screen.say(f"The member was looked for by id, and as {' and '.join(self.names)}.")
        screen.say("Backups, git, the chat platform and the model's provider were not searched.")


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="log|show|undo|purge|forget")
    log = add_action(
        actions, "memory log", "show each change to the bot's memory and rules", '--grep "pay to"'
    )
    log.add_argument("--grep", metavar="TEXT", help="show only changes that add or remove TEXT")
    undo = add_action(
        actions, "memory undo", "undo one change, and keep the later ones", "3f9a01c2"
    )
    what, named = (
        undo.add_mutually_exclusive_group(required=True),
        "the change's id in `memory log`",
    )
    what.add_argument("version", nargs="?", metavar="VERSION", help=f"{named} or `blame`")
    what.add_argument("--run", metavar="NAME", help="undo every change that this run made")
    show = add_action(actions, "memory show", "print a file as it was before a change", "3f9a01c2")
    show.add_argument("version", metavar="VERSION", help=named)
    purpose = "erase the history of some memory files"
    purge = add_action(actions, "memory purge", purpose, "knowledge/members")
    purge.add_argument("paths", nargs="+", metavar="PATH", help="a file or folder in the workspace")
    purpose = "erase every copy of a text, or of what the bot knows about a member"
    forget = add_action(actions, "memory forget", purpose, '"nut allergy"')
    what = forget.add_mutually_exclusive_group(required=True)
    what.add_argument("text", nargs="?", metavar="TEXT", help="erase the lines that hold this")
    what.add_argument(
        "--member", metavar="ID", help="erase this member's note, and what names them"
    )
    forget.add_argument("--yes", action="store_true", help="erase without asking")
    add_project_flag(forget)
    add_json_flag(forget)
    forget.set_defaults(action=_forget)
    for one, action in ((log, _log), (show, _show), (undo, _undo), (purge, _purge)):
        add_project_flag(one)
        default = "needed if there are several" if one is purge else "default: all"
        one.add_argument("--space", metavar="S", help=f"the space's id ({default})")
        if one is not show:
            add_json_flag(one)
        one.set_defaults(action=action)


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    project = Project.open(arguments.project)
    try:
        return int(arguments.action(arguments, project, environ))
    except EntryError as error:
        error.args = (project.shorten(str(error)),)
        raise


def _entries(project: Project, space: str | None) -> tuple[list[Entry], bool]:
    """Return the changes, newest first, and whether every space's history could be read."""
    found, is_whole = [], True
    for one in project.space_ids() if space is None else [project.space(space).id]:
        try:
            history = memory_log.open_history(project, one)
            found += memory_log.entries(history, one)
            if dropped := history.contents.dropped:
                warn(
                    f"The history of {one} was full, and dropped {counted(dropped, 'old change')}."
                )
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


def _named(project: Project, arguments: Namespace, run: str | None = None) -> list[Entry]:
    """Return the change that the arguments name, or all that `run` made."""
    found = _entries(project, arguments.space)[0]
    if run is None:
        named = [one for one in found if one.change.version == arguments.version.strip().lower()]
    else:
        named = [one for one in found if one.change.author.run == run and not one.change.refused]
    if not named:
        what = f"has the version '{arguments.version}'" if run is None else f"is of the run '{run}'"
        raise UsageError(
            f"No change {what}. See `agent-entry memory log`. "
            f"Changes are kept for {MOST_DAYS} days."
        )
    if len({entry.space for entry in named}) > 1:
        raise UsageError("Several spaces have such a change. Add --space.")
    return named


def _show(arguments: Namespace, project: Project, environ: Mapping[str, str]) -> int:
    entry = _named(project, arguments)[0]
    if (
        not entry.change.before
        or (data := entry.history.contents.text(entry.change.before)) is None
    ):
        why = "the file did not exist" if entry.change.before is None else "it was not kept"
        raise EntryError(f"There is no text from before that change, as {why}.")
    sys.stdout.buffer.write(inert(decode(data).text).encode() if sys.stdout.isatty() else data)
    return 0


def _undo(arguments: Namespace, project: Project, environ: Mapping[str, str]) -> int:
    named = _named(project, arguments, arguments.run)
    if arguments.run is None:
        named = named[:1]
    elif len({entry.change.path for entry in named}) < len(named):
        raise EntryError(
            "Nothing was changed: someone else edited a file between two changes of that run. "
            "Undo them one by one, the newest first."
        )
    with memory_log.changing(project, named[0].space) as history:
        written = memory_log.undo(history, [entry.change for entry in named])
    named = [entry for entry in named if entry.change.path in written]
    report = UndoReport(undone=named[0]) if arguments.run is None else UndoRunReport(undone=named)
    print_report(report, arguments, environ)
    return 0


def _purge(arguments: Namespace, project: Project, environ: Mapping[str, str]) -> int:
    space = project.space(arguments.space).id
    paths = [_in_workspace(path, project, space) for path in arguments.paths]
    with memory_log.changing(project, space) as history:
        if unknown := [path for path in paths if not _is_known(history, path)]:
            history.save()  # What has expired is on disk until now.
            raise UsageError(
                f"Nothing was purged: the history of {space} has no {unknown[0]}. "
                "Give a path as `agent-entry memory log` shows it."
            )
        count = memory_log.purge(history, paths)
    print_report(PurgeReport(space=space, purged=count), arguments, environ)
    return 0


def _forget(arguments: Namespace, project: Project, environ: Mapping[str, str]) -> int:
    subject = Subject(repair(arguments.text or "").strip(), repair(arguments.member or "").strip())
    if len(matching.normalized(subject.text or subject.member).strip()) < 2:
        raise UsageError("Give at least two characters to look for. One would match nearly all.")
    search = Search(project, subject)
    with progress(lambda: "Searching the project"):
        search.run()
    if subject.member and not search.is_member:
        raise UsageError(
            f"No space has a member '{subject.member}'. Give the id as `agent-entry memory log` "
            "shows it, or forget a name as TEXT."
        )
    ours = sum(not copy.step for copy in search.copies)
    report = ForgetReport(names=list(search.subject.names), copies=search.copies, erased=False)
    if not arguments.json:
        report.draw(Screen(environ))
    asks = ours and not arguments.json and is_interactive()
    if agreed := arguments.yes or (asks and confirm("Erase them? This cannot be undone.")):
        search.erase()
    if arguments.json:
        print_report(report.model_copy(update={"erased": bool(agreed)}), arguments, environ)
    elif not ours:
        Screen(environ).say("This command found nothing that it can erase.")
    elif agreed:
        left = len(search.copies) - ours
        Screen(environ).say("Erased.", f" Left for you: {counted(left, 'place')}." if left else "")
    else:
        Screen(environ).say("Nothing was erased.", "" if asks else " To erase, add --yes.")
    return 0 if agreed or not ours else 1


def _is_known(history: History, path: str) -> bool:
    known = (*history.contents.files, *(change.path for change in history.contents.changes), ".")
    return any(f"{one}/".startswith(f"{path}/") for one in known)


def _in_workspace(path: str, project: Project, space: str) -> str:
    """Make a path relative to the workspace. It may also be given from the current folder."""
    if not path.strip():
        raise UsageError("A PATH is empty. For the whole history, give a dot.")
    inside = os.path.relpath(os.path.realpath(path), project.workspace(space).resolve())
    return os.path.normpath(path) if inside.startswith("..") else inside


def _draw_entry(screen: Screen, entry: Entry) -> None:
    change = entry.change
    fate = "created" if change.before is None else "deleted" if change.after is None else "changed"
    fate = "refused" if change.refused else fate
    screen.say((change.version, "yellow"), "  ", (repair(change.path), "bold"), f"  {entry.space}")
    run = {"run": change.author.run} if change.author.run else {}
    screen.pairs({fate: entry.when, "by": entry.author} | run)
    screen.diff(entry.diff)
    if entry.texts is None:
        screen.say(("The text was too large to keep, or has been erased.", "yellow"), indent=2)
