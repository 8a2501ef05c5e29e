"""Have the trial's own model say whether a rubric is true of a reply."""

import json
import re
from dataclasses import replace
from typing import NamedTuple

from agent_entry.context import kinds, wording
from agent_entry.context.block import Block
from agent_entry.errors import EntryError
from agent_entry.trial.sample import Sample
from agent_entry.trial.scene import Scene
from agent_entry.trial.scheduler import Lab


class Ruling(NamedTuple):
    holds: bool
    reason: str = ""


class NoRuling(EntryError):
    """The judge failed, which is neither a yes nor a no."""


def judge(lab: Lab, scene: Scene, sample: Sample, rubric: str) -> Ruling:
    evidence = {
        "message": scene.payload["prompt"],
        "tools": [f"{call.name} {call.subject}" for call in sample.tools],
        "reply": sample.reply,
        "rubric": rubric,
    }
    blocks = [
        Block("judge", kinds.PLATFORM, wording.source("trial/judge"), wording.say("trial/judge")),
        Block("message", kinds.MESSAGE, "the sample", json.dumps(evidence, ensure_ascii=False)),
    ]
    no_tools = {"MODEL_CHAIN_CAPABILITIES": json.dumps([{"tools": False} for _ in scene.models])}
    court = replace(scene, environ=scene.environ | no_tools)
    answer = lab.sample(court.but(blocks=[b.record() for b in blocks], without=[], shell=False))
    if not answer.ok:
        raise NoRuling(f"The rubric could not be judged. {answer.error}")
    try:
        ruling = json.loads(re.findall(r"\{.*\}", answer.reply, re.DOTALL)[0])
        if isinstance(ruling["pass"], bool):
            return Ruling(ruling["pass"], str(ruling.get("reason", "")))
    except (IndexError, KeyError, ValueError, RecursionError):
        pass
    raise NoRuling(
        f"The model gave no verdict on the rubric, but said: {answer.reply[:200]!r}. "
        "Use a stronger --model, or look for a text instead."
    )
