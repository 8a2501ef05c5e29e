"""The results of trials, for programs."""

from collections.abc import Mapping, Sequence
from typing import Any

from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.blame import Blame, Remedy
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.scheduler import Scheduler
from agent_entry.cli.trials.suite import CaseResult
from agent_entry.runtime.notices import Notice

Json = dict[str, Any]


def bill_json(scheduler: Scheduler, notices: Sequence[Notice]) -> Json:
    bill = scheduler.bill
    return {
        "notices": list(map(str, notices)),
        "notice_codes": [one.code for one in notices],
        "requests": bill.requests,
        "cost": bill.cost,
        "stopped": bill.stopped,
    }


def spec_json(spec: RunSpec) -> Json:
    names = {"space": "spaceId", "caller": "callerId", "message": "prompt"}
    about = {ours: spec.payload[hosts] for ours, hosts in names.items()}
    return about | {"models": spec.models, "without": spec.overrides.without}


def sample_json(sample: Sample) -> Json:
    return {
        "ok": sample.ok,
        "reply": sample.reply,
        "error": sample.error or None,
        "tools": [call._asdict() for call in sample.tools],
        "files_changed": sample.files_changed,
        "host_calls": sample.host_calls,
        "usage": sample.usage.model_dump(by_alias=True),
    }


def blame_json(blame: Blame, remedies: Mapping[str, Remedy] | None = None) -> Json:
    search = blame.search
    return {
        "verdict": None if blame.error else search.verdict,
        "why": None if blame.error else search.why or None,
        "error": blame.error or None,
        "causes": [
            layer.model_dump() | _remedy_json((remedies or {}).get(layer.id, Remedy()))
            for layer in blame.causes
        ],
        "with": search.present._asdict(),
        "without_causes": search.absent._asdict() if blame.causes else None,
        "alone": {one: count._asdict() for one, count in search.alone.items()},
        "p": search.chance,
        "example": blame.example and sample_json(blame.example),
    }


def _remedy_json(remedy: Remedy) -> Json:
    written, related = ([one.json() for one in each] for each in (remedy.written, remedy.related))
    return {
        "written": written,
        "related": related,
        "remark": remedy.remark or None,
        "commands": remedy.commands,
    }


def outcome_json(outcome: CaseResult) -> Json:
    return {
        "description": outcome.case.title,
        "line": outcome.case.line,
        "status": outcome.status,
        "passed": outcome.passed,
        "needed": outcome.needed,
        "runs": outcome.planned,
        "samples": [
            sample_json(sample)
            | {"assert": [a.model_dump() | r._asdict() for a, r in rulings]}
            | {"earlier_turns": list(map(sample_json, sample.earlier)), "seconds": sample.seconds}
            for sample, rulings in outcome.checked
        ],
    }
