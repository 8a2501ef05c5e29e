"""`agent-entry traces`: list, show, compare, sum up, export and prune the traces of past runs."""

import gc
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from pathlib import Path

from agent_entry.cli.commands.common.console import add_action, add_json_flag
from agent_entry.cli.commands.common.report import add_format_flags
from agent_entry.cli.commands.traces import diff, export, listing, prune, show, totals
from agent_entry.cli.commands.traces.filters import add_filters
from agent_entry.cli.project import add_project_flag
from agent_entry.cli.project.trace_folder import TraceFolder

EXAMPLE = "agent-entry traces show --project ~/my-bot"

Action = Callable[[Namespace, TraceFolder, Mapping[str, str]], None]


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(
        required=True, metavar="list|show|diff|stats|network|export|prune"
    )

    def add(name: str, action: Action, purpose: str, example: str) -> ArgumentParser:
        one = add_action(actions, f"traces {name}", purpose, example)
        where = one.add_mutually_exclusive_group()
        add_project_flag(where)
        where.add_argument("--dir", type=Path, help="read the traces in this folder instead")
        (add_format_flags if action is show.run else add_json_flag)(one)
        one.set_defaults(action=action)
        return one

    add_filters(add("list", listing.run, "list the traces, newest first", "--changed MEMORY.md"))
    show.add_arguments(add("show", show.run, "show what happened in one run", "--html run.html"))
    purpose = "say which layers differ between two runs"
    diff.add_arguments(add("diff", diff.run, purpose, "5123-7 9876-8"))
    purpose = "sum up runs, tokens and cost"
    totals.add_stats_arguments(add("stats", totals.run_stats, purpose, "--by caller --since 7d"))
    purpose = "list the hosts that commands connected to"
    add_filters(add("network", totals.run_network, purpose, "--since 7d"))
    purpose = "send traces as OpenTelemetry spans"
    export.add_arguments(add("export", export.run, purpose, "--otlp http://localhost:4318"))
    prune.add_arguments(add("prune", prune.run, "delete old traces", "--days 1"))


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    # Reading makes many objects and no cycles. Looking for some would take a third of the time.
    gc.set_threshold(1_000_000)
    arguments.action(arguments, TraceFolder(arguments.project, arguments.dir), environ)
    return 0
