"""The demo: go from a bad reply to a passing test on the example project.

The prompts, the search and the test are the real ones. Each sample is a dry run whose prompt goes
straight to the scripted model, because starting pi forty times would be too slow.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import NamedTuple

from agent_entry.cli.project import example
from agent_entry.cli.project.example.model import start_time
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.blame import Blame
from agent_entry.cli.trials.cases import Case
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.sampler import Sampler, open_sampler
from agent_entry.cli.trials.scene import Scene, set_scene
from agent_entry.cli.trials.scheduler import Bill, Lab
from agent_entry.cli.trials.situation import Situation
from agent_entry.cli.trials.suite import Outcome, run_cases

MESSAGE, OLD_TIME, NEW_TIME = "What time do we start?", "18:30", "19:00"
FILE = "MEMORY.md"


class Rehearsal(NamedTuple):
    reply: str
    blame: Blame
    before: Outcome
    after: Outcome


def scripted_reply(prompt: str) -> str:
    return start_time(prompt)


def rehearse(scratch: Path, environ: Mapping[str, str] = os.environ) -> Rehearsal:
    project = example.create(scratch)
    with open_sampler(environ) as sampler:
        lab = Lab(_answered_by(scripted_reply, sampler), Bill(max_cost=1), jobs=1)
        asked = Situation(message=MESSAGE, space=example.SPACE, caller=example.CALLER)
        scene = set_scene(project, asked, None, scratch)
        (sample,) = lab.repeat(scene, 1)
        blame = Blame(lab, scene, Assertion(type="icontains", value=OLD_TIME))
        blame.run()

        expected = Assertion(type="icontains", value=NEW_TIME)
        case = Case.model_validate({"vars": asked, "assert": [expected]})
        tests = [(case, set_scene(project, case.in_isolation, None, scratch))]
        (before,) = run_cases(lab, tests, repeat=3)
        memory = project.workspace(example.SPACE) / FILE
        memory.write_bytes(memory.read_bytes().replace(OLD_TIME.encode(), NEW_TIME.encode()))
        (after,) = run_cases(lab, tests, repeat=3)
    return Rehearsal(sample.reply, blame, before, after)


def _answered_by(model: Callable[[str], str], sampler: Sampler) -> Callable[[Scene, Event], Sample]:
    def sample(scene: Scene, abandoned: Event) -> Sample:
        dry = sampler(scene.but(dry=True), abandoned)
        return replace(dry, reply=model(f"{dry.report.system}\n{dry.report.user}"))

    return sample
