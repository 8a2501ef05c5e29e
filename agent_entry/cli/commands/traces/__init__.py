"""`agent-entry traces`: list, show, compare, sum up, export and prune the traces of past runs."""

import gc
import math
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from datetime import UTC
from pathlib import Path

from agent_entry.cli.commands.common import formats
from agent_entry.cli.commands.common.console import add_action, add_json_flag, warn
from agent_entry.cli.commands.traces import export
from agent_entry.cli.commands.traces.filters import (
    add_filters,
    runs_among,
    selected,
    why_none,
)
from agent_entry.cli.project import add_project_flag
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces import stats
from agent_entry.cli.traces.compare import compare, parting
from agent_entry.cli.traces.index import name_of
from agent_entry.cli.traces.read import Trace, read_trace
from agent_entry.cli.traces.schema import Request
from agent_entry.cli.views.terminal import open_screen
from agent_entry.cli.views.trace_json import comparison_json, summary_json, trace_json
from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.record.trace import expire
from agent_entry.runtime.text import counted, print_json, print_prompts

EXAMPLE = "agent-entry traces show --project ~/my-bot"

Action = Callable[[Namespace, TraceFolder, Mapping[str, str]], None]

_TRACE_HELP = "a trace's path, or any unique part of its name"


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(
        required=True, metavar="list|show|diff|stats|network|export|prune"
    )

    def add(name: str, action: Action, purpose: str, example: str) -> ArgumentParser:
        one = add_action(actions, f"traces {name}", purpose, example)
        where = one.add_mutually_exclusive_group()
        add_project_flag(where)
        where.add_argument("--dir", type=Path, help="read the traces in this folder instead")
        (formats.add_format_flags if action is _show else add_json_flag)(one)
        one.set_defaults(action=action)
        return one

    add_filters(add("list", _list, "list the traces, newest first", "--changed MEMORY.md"))
    show = add("show", _show, "show what happened in one run", "--html run.html")
    show.add_argument("trace", nargs="?", metavar="TRACE", help=f"{_TRACE_HELP} (default: newest)")
    show.add_argument("--layers", action="store_true", help="also show the table of prompt layers")
    show.add_argument(
        "--request", type=int, metavar="N", help="with --prompt, print request N (default: 1)"
    )
    diff = add("diff", _diff, "say which layers differ between two runs", "5123-7 9876-8")
    diff.add_argument("a", metavar="A", help=_TRACE_HELP)
    diff.add_argument("b", metavar="B", help="the trace to compare it with")
    sums = add("stats", _stats, "sum up runs, tokens and cost", "--by caller --since 7d")
    sums.add_argument(
        "--by",
        choices=stats.GROUPINGS,
        default="space",
        help="group the runs by this (default: space)",
    )
    add_filters(sums)
    add_filters(add("network", _network, "list the hosts that commands connected to", "--since 7d"))
    purpose, example = "send traces as OpenTelemetry spans", "--otlp http://localhost:4318"
    export.add_arguments(add("export", export.export, purpose, example))
    prune = add("prune", _prune, "delete old traces", "--days 1")
    prune.add_argument(
        "--days", type=float, help="delete traces older than this (default: TRACE_TTL_DAYS, or 7)"
    )


def run(arguments: Namespace, environ: Mapping[str, str]) -> int:
    # Reading makes many objects and no cycles. Looking for some would take a third of the time.
    gc.set_threshold(1_000_000)
    arguments.action(arguments, TraceFolder(arguments.project, arguments.dir), environ)
    return 0


def _list(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    found = selected(arguments, traces)
    files = found[: arguments.limit]
    shown = [file.summary() for file in files]
    if not (screen := open_screen(environ, as_json=arguments.json)):
        print_json(
            [summary_json(one, file.notices) for one, file in zip(shown, files, strict=True)]
        )
        return
    from agent_entry.cli.views.terminal.trace_list import draw_list

    if found:
        noticed, unpriced = [bool(f.notices) for f in files], [f.unpriced for f in files]
        draw_list(screen, shown, len(found), noticed, unpriced)
    else:
        screen.say(why_none(arguments, traces))


def _stats(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    files = runs_among(selected(arguments, traces)[: arguments.limit])
    zone = traces.zone(environ) if arguments.by == "day" else UTC
    if not (screen := open_screen(environ, as_json=arguments.json)):
        print_json([group._asdict() for group in stats.groups(files, arguments.by, zone)])
        return
    from agent_entry.cli.views.terminal.trace_stats import draw_stats

    if files:
        draw_stats(screen, files, arguments.by, zone)
    else:
        screen.say(why_none(arguments, traces))


def _network(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    files = runs_among(selected(arguments, traces)[: arguments.limit])
    watched = [file for file in files if file.run.network not in ("", "open")]
    if unwatched := len(files) - len(watched):
        warn(
            f"No connections were recorded in {counted(unwatched, 'run')} that had "
            "AGENT_NETWORK=open. Any other value records them, even public,private."
        )
    if partial := sum("network_unrecorded" in file.notices for file in watched):
        warn(f"{counted(partial, 'run')} had too many destinations to record them all.")
    found = stats.destinations(watched)
    setting = stats.setting_for(found) if watched else None
    if not (screen := open_screen(environ, as_json=arguments.json)):
        rows = [one._asdict() for one in found]
        print_json({"runs": len(watched), "destinations": rows, "setting": setting})
    elif setting:
        from agent_entry.cli.views.terminal.trace_stats import draw_network

        draw_network(screen, found, len(watched), setting)
    else:
        screen.say(
            "No run has a record of its connections." if files else why_none(arguments, traces)
        )


def _show(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    formats.check_format_flags(arguments)
    if arguments.request is not None and not arguments.prompt:
        raise UsageError("--request chooses what --prompt prints. Add --prompt.")
    path = traces.find(arguments.trace)
    name, trace = name_of(path), read_trace(path)
    if arguments.html:
        from agent_entry.cli.views.page import trace_page

        formats.write_page(arguments.html, trace_page(name, trace))
    if arguments.prompt:
        warn(*map(str, trace.warnings))
        request = _request(trace, 1 if arguments.request is None else arguments.request)
        print_prompts(request.system, request.user, arguments.only)
    elif arguments.html and not arguments.json:
        return
    elif screen := open_screen(environ, as_json=arguments.json):
        from agent_entry.cli.views.terminal.timeline import draw_trace

        draw_trace(screen, name, trace, layers=arguments.layers)
    else:
        print_json(trace_json(name, trace))


def _request(trace: Trace, number: int) -> Request:
    requests = trace.all(Request)
    if not requests:
        raise EntryError("This trace holds no request to a model. Leave out --prompt to see why.")
    if not 1 <= number <= len(requests):
        raise UsageError(f"This trace has no request {number}. Choose 1 to {len(requests)}.")
    return requests[number - 1]


def _diff(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    paths = traces.find(arguments.a), traces.find(arguments.b)
    names, compared = (name_of(paths[0]), name_of(paths[1])), []
    warnings: list[Notice] = []
    for name, path in zip(names, paths, strict=True):
        compared.append(trace := read_trace(path))
        if not trace.context.layers:
            raise EntryError(f"{name} holds no layers to compare. `traces show` tells why.")
        warnings += [warning.about(name) for warning in trace.warnings]
    a, b = (trace.report() for trace in compared)
    comparison, parts_at = compare(a, b), parting(a, b)
    if not (screen := open_screen(environ, as_json=arguments.json)):
        more = {"parts_at": parts_at and parts_at._asdict(), "warnings": list(map(str, warnings))}
        print_json(comparison_json(names, comparison) | more)
        return
    from agent_entry.cli.views.terminal.changes import draw_changes, draw_parting

    draw_changes(screen, names, comparison)
    draw_parting(screen, parts_at)
    screen.notices(warnings, "About these files")


def _prune(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    days = traces.ttl_days(environ) if arguments.days is None else arguments.days
    if not 0 <= days < math.inf:
        raise UsageError("--days must be a number of days, 0 or more.")
    now = time.time()
    removed = expire(traces.folder, days, now)
    stuck = traces.older_than(now - days * 86_400)
    if screen := open_screen(environ, as_json=arguments.json):
        age = f"{days:g} day{'s' * (days != 1)}"
        screen.say(f"Removed {counted(len(removed), 'trace')} older than {age}.")
    else:
        print_json({"days": days, "removed": removed})
    if stuck:
        raise EntryError(
            f"{counted(stuck, 'old trace')} could not be removed. "
            f"Run this as a user who may write to {traces.folder}."
        )
