"""Ask a model whether a reply meets a rubric. The model must first pass control questions."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.scheduler import Scheduler
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import kinds, wording
from agent_entry.runtime.prompt.layers import Layer

_ADVICE = "Give a stronger --judge-model, or look for a text instead."
# These settings could make the judge's run be refused, as it has no space.
_OF_THE_SPACE = ("PERSONA_EXCLUSIVE", "CONTEXT_DRIFT")


class Ruling(NamedTuple):
    holds: bool
    reason: str = ""


class NoRuling(EntryError):
    """An assertion could not be checked, which is neither a yes nor a no."""


def judge(scheduler: Scheduler, spec: RunSpec, sample: Sample, rubric: str) -> Ruling:
    judging = _judge_spec(spec, scheduler)
    if fault := scheduler.once(
        ("controls", *judging.models), lambda: _failed_control(scheduler, judging)
    ):
        raise NoRuling(fault)
    payload = spec.payload
    rows = [*payload["messages"], *payload["anchorMessages"]]
    evidence = {
        "history": [{"role": row["role"], "content": row["content"]} for row in rows],
        "message": payload["prompt"],
        "tools": [f"{call.name} {call.subject}" for call in sample.tools],
        "reply": sample.reply,
    }
    return _ask(scheduler, judging, evidence | {"rubric": rubric})


def _judge_spec(spec: RunSpec, scheduler: Scheduler) -> RunSpec:
    """Return the spec in which the judge runs: one model, no tools and none of the bot's files."""
    first = json.loads(spec.environ["MODEL_CHAIN"])[0]
    environ = {name: value for name, value in spec.environ.items() if name not in _OF_THE_SPACE}
    environ["MODEL_CHAIN"] = json.dumps(
        [scheduler.judge.model_dump() if scheduler.judge else first]
    )
    environ["MODEL_CHAIN_CAPABILITIES"] = json.dumps([{"tools": False}])
    bare = RunSpec(environ, spec.payload, {}, spec.overrides, [])
    return bare.with_overrides(without=[], shell=False, fallbacks=False)


def _failed_control(scheduler: Scheduler, judging: RunSpec) -> str:
    """Test the judge on known answers. Return an error message, or "" if it gets them all right.

    A weak judge goes by how good the reply or the rubric sounds, so the controls pair a good and a
    bad reply with a good and a bad rubric.
    """
    control = wording.table("trial/controls")
    for pair in product(("bad", "good"), ("good", "bad")):
        reply, rubric = control[f"{pair[0]} reply"], control[f"{pair[1]} rubric"]
        evidence = {"history": [], "message": control["message"], "tools": [], "reply": reply}
        holds = _ask(scheduler, judging, evidence | {"rubric": rubric}).holds
        if holds != (pair[0] == pair[1]):
            return (
                f"The judge, {judging.models[0]}, failed a control: it ruled that “{rubric}” is "
                f"{json.dumps(holds)} of “{reply}” {_ADVICE}"
            )
    return ""


def _ask(scheduler: Scheduler, judging: RunSpec, evidence: dict[str, Any]) -> Ruling:
    task = Layer("judge", kinds.PLATFORM, wording.source("trial/judge"), wording.say("trial/judge"))
    message = Layer(
        "message", kinds.MESSAGE, "the sample", json.dumps(evidence, ensure_ascii=False)
    )
    again = replace(task, text=f"{task.text}\n\n{wording.say('trial/judge_again')}")
    for instructions in (task, again):
        answer = scheduler.sample(judging.with_overrides(layers=[instructions, message]))
        if not answer.ok:
            raise NoRuling(f"The rubric could not be judged. {answer.error}")
        if ruling := _ruling(answer.reply):
            return ruling
    raise NoRuling(
        f"The judge, {judging.models[0]}, gave no verdict, but said: {answer.reply[:200]!r}. "
        + _ADVICE
    )


def _ruling(reply: str) -> Ruling | None:
    """Parse the judge's reply. Return None if it has no verdict, or has contradictory ones."""
    rulings, end = {}, 0
    for start in re.finditer(r'\{\s*"', reply):
        with suppress(ValueError, RecursionError):
            if start.start() >= end:
                found, end = json.JSONDecoder().raw_decode(reply, start.start())
                if not isinstance(found.get("pass", True), bool):
                    return None
                if "pass" in found:
                    rulings[found["pass"]] = Ruling(found["pass"], str(found.get("reason", "")))
    return rulings.popitem()[1] if len(rulings) == 1 else None
