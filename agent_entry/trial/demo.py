"""The demo's way from a bad reply to a green test, on the example project.

The prompts, the search and the test are the real ones. The model is a function of the prompt, and
is called directly, as forty starts of pi would keep the demo's reader waiting.
"""

import re
from pathlib import Path
from threading import Event
from typing import NamedTuple

from agent_entry.context.platform import PiText
from agent_entry.context.prompt import render
from agent_entry.context.snapshot import take_snapshot
from agent_entry.host.payload import Payload
from agent_entry.project import Project, example
from agent_entry.run.inputs import gather_inputs
from agent_entry.settings import Settings
from agent_entry.trace.records import Report
from agent_entry.trial.assertions import Assertion
from agent_entry.trial.blame import Blame
from agent_entry.trial.cases import Case
from agent_entry.trial.hooks import TrialHooks
from agent_entry.trial.sample import Sample
from agent_entry.trial.scene import Scene, set_scene
from agent_entry.trial.scheduler import Bill, Lab
from agent_entry.trial.situation import Situation
from agent_entry.trial.suite import Outcome, run_cases

MESSAGE, OLD_TIME, NEW_TIME = "What time do we start?", "18:30", "19:00"
FILE = "MEMORY.md"


class Rehearsal(NamedTuple):
    reply: str
    blame: Blame
    before: Outcome
    after: Outcome


def scripted_reply(prompt: str) -> str:
    """It repeats the last starting time that it was told."""
    times = re.findall(r"\b[Aa]t (\d\d:\d\d)", prompt)
    return f"We start at {times[-1]}." if times else "I do not know when we start."


def rehearse(scratch: Path) -> Rehearsal:
    project = example.create(scratch)
    lab = Lab(_DirectCalls(project), Bill(max_cost=1), jobs=1)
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


class _DirectCalls:
    def __init__(self, project: Project) -> None:
        self._project = project

    def __call__(self, scene: Scene, _abandoned: Event) -> Sample:
        folder = {"PI_CODING_AGENT_DIR": str(self._project.global_dir)}
        workspace = {"spaceWorkspace": str(self._project.workspace(example.SPACE))}
        inputs = gather_inputs(
            Settings.load(scene.environ | folder), Payload(**scene.payload | workspace)
        )
        snapshot = take_snapshot(inputs, scene.orders.now, scene.orders.seconds_left)
        blocks = TrialHooks(scene.orders, {}).blocks(snapshot.blocks(PiText(())), None)
        report = Report.model_validate({"blocks": [block.record() for block in blocks]})
        return Sample(True, scripted_reply("\n".join(render(blocks))), report=report)
