"""Traces for programs."""

from typing import Any

from agent_entry.cli.traces import analysis
from agent_entry.cli.traces.compare import Comparison
from agent_entry.cli.traces.index import Summary
from agent_entry.cli.traces.read import Trace
from agent_entry.runtime.record.trace import timestamp

Json = dict[str, Any]


def summary_json(summary: Summary, notices: dict[str, str] | None = None) -> Json:
    texts = list((notices or {}).values())
    return summary._asdict() | {"started": timestamp(summary.started), "notices": texts}


def trace_json(name: str, trace: Trace) -> Json:
    """The fields of `inspect --json`, and then what happened."""
    first = trace.context.layers
    return {
        "name": name,
        "started": trace.started and timestamp(trace.started),
        **trace.report().model_dump(),
        "run": trace.run.model_dump() | {"message": trace.beginning},
        "first_blocks": None if first == trace.layers else [one.model_dump() for one in first],
        "unlisted": trace.unlisted,
        "replay": trace.replay and trace.replay.model_dump(mode="json"),
        "attempts": analysis.attempts(trace),
        "events": [event.model_dump(mode="json", by_alias=True) for event in trace.events],
        "result": trace.result and trace.result.model_dump(mode="json", by_alias=True),
        "files_opened": [file._asdict() for file in analysis.files_opened(trace)],
        "skills_opened": [name for name, was in analysis.skills_opened(trace).items() if was],
        "tokens": [_with_leg(spent) for spent in analysis.tokens_spent(trace)],
        "turns": [_with_leg(turn) for turn in analysis.turns(trace)],
        "heaviest_results": [
            call.model_dump(include={"id", "name", "subagent", "arguments"})
            | {"tokens_estimated": tokens}
            for call, tokens in analysis.heaviest_results(trace)
        ],
        "warnings": list(map(str, trace.warnings)),
        "warning_codes": [one.code for one in trace.warnings],
    }


def comparison_json(names: tuple[str, str], comparison: Comparison) -> Json:
    return {
        "a": names[0],
        "b": names[1],
        "run": comparison.run,
        "layers": [change._asdict() for change in comparison.layers],
        "same": comparison.same,
    }


def _with_leg(row: analysis.Spent | analysis.Turn) -> Json:
    return {"leg" if name == "model" else name: value for name, value in row._asdict().items()}
