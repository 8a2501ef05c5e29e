"""Traces for programs."""

from datetime import datetime
from typing import Any

from agent_entry.trace import analysis
from agent_entry.trace.compare import Comparison
from agent_entry.trace.index import Summary
from agent_entry.trace.read import Trace

Json = dict[str, Any]


def summary_json(summary: Summary) -> Json:
    return summary._asdict() | {"started": _iso(summary.started)}


def trace_json(name: str, trace: Trace) -> Json:
    """The fields of `inspect --json`, and then what happened."""
    return {
        "name": name,
        "started": trace.started and _iso(trace.started),
        **trace.report().model_dump(),
        "events": [event.model_dump(mode="json", by_alias=True) for event in trace.events],
        "result": trace.result and trace.result.model_dump(mode="json", by_alias=True),
        "files_opened": [file._asdict() for file in analysis.files_opened(trace)],
        "skills_opened": [name for name, was in analysis.skills_opened(trace).items() if was],
        "tokens": [spent._asdict() for spent in analysis.tokens_spent(trace)],
        "warnings": trace.warnings,
    }


def comparison_json(names: tuple[str, str], comparison: Comparison) -> Json:
    return {
        "a": names[0],
        "b": names[1],
        "run": comparison.run,
        "layers": [change._asdict() for change in comparison.layers],
        "same": comparison.same,
    }


def _iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")
