"""The demo: go from a bad reply to a passing test on the example project.

The prompts, the search and the test are the real ones. Each sample is a preview whose prompt goes
straight to the scripted model, because starting pi forty times would be too slow.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import NamedTuple

from agent_entry.cli.project import example
from agent_entry.cli.project.example.model import start_time
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.project.run_vars import Situation
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.blame import Blame
from agent_entry.cli.trials.cases import Case
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.sampler import Sampler, open_sampler
from agent_entry.cli.trials.scheduler import Bill, Scheduler
from agent_entry.cli.trials.spec import trial_spec
from agent_entry.cli.trials.suite import CaseResult, PlannedCase, run_cases

MESSAGE, OLD_TIME, NEW_TIME = "What time do we start?", "18:30", "19:00"
FILE = "MEMORY.md"


class Rehearsal(NamedTuple):
    reply: str
    blame: Blame
    before: CaseResult
    after: CaseResult


class PromptSampler(NamedTuple):
    """A sampler in which `reply`, a function of the prompt, stands for a whole run."""

    sampler: Sampler
    reply: Callable[[str], str]

    def preview(self, spec: RunSpec) -> Sample:
        return self.sampler.preview(spec)

    def run(self, spec: RunSpec, may_ask: Callable[[float], bool], abandoned: Event) -> Sample:
        sample = self.preview(spec)
        return replace(sample, reply=self.reply(f"{sample.report.system}\n{sample.report.user}"))


def rehearse(scratch: Path, environ: Mapping[str, str]) -> Rehearsal:
    project = example.create(scratch)
    with open_sampler(environ) as sampler:
        scheduler = Scheduler(PromptSampler(sampler, start_time), Bill(max_cost=1), jobs=1)
        asked = Situation(message=MESSAGE, space=example.SPACE, caller=example.CALLER)
        spec = trial_spec(project, asked, {})
        (sample,) = scheduler.repeat(spec, 1)
        blame = Blame(scheduler, spec, Assertion(type="icontains", value=OLD_TIME))
        blame.run()

        expected = Assertion(type="icontains", value=NEW_TIME)
        case = Case.model_validate({"vars": asked, "assert": [expected]})
        tests = [PlannedCase(case, [trial_spec(project, case.in_isolation, {})])]
        (before,) = run_cases(scheduler, tests, repeat=3)
        memory = project.workspace(example.SPACE) / FILE
        memory.write_bytes(memory.read_bytes().replace(OLD_TIME.encode(), NEW_TIME.encode()))
        (after,) = run_cases(scheduler, tests, repeat=3)
    return Rehearsal(sample.reply, blame, before, after)
