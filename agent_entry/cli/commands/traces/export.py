"""`agent-entry traces export`: send traces to an OpenTelemetry collector."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping

from agent_entry.cli.commands.common.console import warn
from agent_entry.cli.commands.common.report import CommandReport, NotInJson, print_report
from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.commands.traces.filters import (
    add_filters,
    is_filtered,
    runs_among,
    selected,
    why_none,
)
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces.index import name_of
from agent_entry.cli.traces.read import Trace, parse_trace, read_trace
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.text import counted

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_PATH = "/v1/traces"


class ExportReport(CommandReport):
    traces: int
    spans: int
    content: bool
    why_none: NotInJson[str]

    def draw(self, screen: Screen) -> None:
        if not self.traces:
            screen.say(self.why_none)
            return
        sent = f"{counted(self.traces, 'trace')} as {counted(self.spans, 'span')}"
        screen.say(f"Sent {sent}, with {'their' if self.content else 'no'} chat text.")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "named", nargs="*", metavar="TRACE", help="export these traces, and use no filter"
    )
    parser.add_argument(
        "--otlp", nargs="?", metavar="URL", help=f"the collector's URL (default: ${_ENDPOINTS[1]})"
    )
    parser.add_argument("--content", action="store_true", help="send the chat text too")
    add_filters(parser)


def run(arguments: Namespace, traces: TraceFolder, environ: Mapping[str, str]) -> None:
    url = _url(arguments.otlp, environ)
    # Imported late, as the OpenTelemetry SDK would slow down the other `traces` commands.
    from agent_entry.cli.traces.otlp import Collector

    collector, count = Collector(url, content=arguments.content), 0
    for name, trace in _chosen(arguments, traces):
        if arguments.named:
            warn(*(f"{name}: {warning}" for warning in trace.warnings))
        collector.add(name, trace)
        count += 1
    collector.flush()
    report = ExportReport(
        traces=count,
        spans=collector.sent,
        content=arguments.content,
        why_none="" if count else why_none(arguments, traces),
    )
    print_report(report, arguments, environ)


def _url(given: str | None, environ: Mapping[str, str]) -> str | None:
    """Return the collector's URL, or None if the SDK's variables name one."""
    if given is None and any(map(environ.get, _ENDPOINTS)):
        return None
    if not re.fullmatch(r"https?://[^\s?#]+", given or ""):
        raise UsageError(
            "Give --otlp the collector's address, such as http://localhost:4318, with no query. "
            f"Or leave it out, and set {_ENDPOINTS[1]}."
        )
    return (given or "").rstrip("/").removesuffix(_PATH) + _PATH


def _chosen(arguments: Namespace, traces: TraceFolder) -> Iterator[tuple[str, Trace]]:
    if not arguments.named:
        files = runs_among(selected(arguments, traces)[: arguments.limit])
        return ((file.name, parse_trace(file.read())) for file in files)
    if is_filtered(arguments) or arguments.limit is not None:
        raise UsageError("Name the traces or give filters, not both.")
    paths = dict.fromkeys(map(traces.find, arguments.named))
    return ((name_of(path), read_trace(path)) for path in paths)
