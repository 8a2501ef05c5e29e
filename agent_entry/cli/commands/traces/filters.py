"""The flags by which `traces list`, `stats`, `network` and `export` choose their runs."""

import re
from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime, timedelta

from agent_entry.cli.commands.common.console import warn
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces.index import Selection, TraceFile, knows_its_changes, newest_first
from agent_entry.cli.traces.records import with_records
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.text import counted, first_few

TRACE_HELP = "a trace's path, or any unique part of its name"

_LISTED = 3
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([mhdw])")


def add_filters(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("filters", "A run must match every filter.").add_argument
    add("--space", metavar="ID", help="runs in this space")
    add("--caller", metavar="ID", help="runs for the caller with this id or name")
    add("--since", metavar="WHEN", help="runs since 90m, 12h, 7d or 2w ago, or since 2026-03-01")
    add("--failed", action="store_true", help="runs that failed or left no result")
    add("--notices", action="store_true", help="runs that raised a notice")
    add("--grep", metavar="TEXT", help="runs whose message, reply or tool calls contain TEXT")
    add("--changed", metavar="PATH", help="runs that changed this workspace file or folder")
    add("--limit", type=int, metavar="N", help="only the newest N runs")


def selected(
    arguments: Namespace, traces: TraceFolder, *, records: bool = False
) -> list[TraceFile]:
    """Return the matching runs, newest first. The caller applies `--limit`, and can count all.

    With `records`, that includes the runs without a trace, unless a filter needs one.
    """
    if arguments.limit is not None and arguments.limit < 1:
        raise UsageError("--limit must be 1 or more.")
    selection, files = _selection(arguments), newest_first(traces.folder, every_run=True)
    if records and traces.records and selection.grep is None and selection.changed is None:
        files = with_records(files, traces.records, selection.since)
    if arguments.notices:
        files = [file for file in files if file.notices]
    if selection.changed is not None:
        others = filter(selection._replace(changed=None).takes, files)
        if unsure := sum(not knows_its_changes(file) for file in others):
            warn(f"--changed may miss {counted(unsure, 'run')} with an incomplete file list.")
    return list(filter(selection.takes, files))


def runs_among(files: list[TraceFile]) -> list[TraceFile]:
    """Return the files that hold a run, and warn of the others, which a total would miss."""
    if unread := [file.name for file in files if not file.is_run]:
        warn(f"Left out, as empty or unreadable: {first_few(unread, _LISTED)}.")
    runs = [file for file in files if file.is_run]
    if unsure := [file.name for file in runs if file.later_version or not file.summary.is_whole]:
        warn(f"Some of {first_few(unsure, _LISTED)} may be missing. `traces show` tells why.")
    return runs


def is_filtered(arguments: Namespace) -> bool:
    return _selection(arguments) != Selection() or arguments.notices


def why_none(arguments: Namespace, traces: TraceFolder) -> str:
    if is_filtered(arguments):
        return f"No trace in {traces.folder} fits these filters."
    return traces.why_empty()


def _selection(arguments: Namespace) -> Selection:
    given = {name: getattr(arguments, name) for name in Selection._fields}
    if blank := [name for name, value in given.items() if value == ""]:
        raise UsageError(f"--{blank[0]} is empty. Give it a value, or leave it out.")
    return Selection(**given)._replace(since=arguments.since and _moment(arguments.since))


def _moment(when: str) -> datetime:
    try:
        if age := _AGE.fullmatch(when.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])})
        moment = datetime.fromisoformat(when.strip())
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since {when} is not a time. Give an age such as 90m, 12h, 7d or 2w, "
            "or a date such as 2026-03-01."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
