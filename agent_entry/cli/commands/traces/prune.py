"""`agent-entry traces prune`: delete old traces."""

import math
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from agent_entry.cli.commands.common.report import CommandReport, print_report
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.record.trace import expire
from agent_entry.runtime.text import counted


class PruneReport(CommandReport):
    days: float
    removed: list[str]

    def draw(self, screen: Screen) -> None:
        age = "1 day" if self.days == 1 else f"{self.days:g} days"
        screen.say(f"Removed {counted(len(self.removed), 'trace')} older than {age}.")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--days", type=float, help="delete traces older than this (default: TRACE_TTL_DAYS, or 7)"
    )


def run(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    days = traces.ttl_days(environ) if arguments.days is None else arguments.days
    if not 0 <= days < math.inf:
        raise UsageError("--days must be a number of days, 0 or more.")
    now = time.time()
    removed = expire(traces.folder, days, now)
    stuck = traces.older_than(now - days * 86_400)
    print_report(PruneReport(days=days, removed=removed), arguments, environ)
    if stuck:
        raise EntryError(
            f"{counted(stuck, 'old trace')} could not be removed. "
            f"Run this as a user who may write to {traces.folder}."
        )
