"""The example project with a scripted model in its `.env`, for the commands that run trials."""

import json
import os
from contextlib import contextmanager
from unittest import mock

from agent_entry.cli import main as cli
from agent_entry.cli.commands import trial_options
from agent_entry.cli.image.scripted import ScriptedModel, Step
from agent_entry.cli.project import Project
from agent_entry.cli.project.example.model import start_time
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.trials import demo
from agent_entry.cli.trials.spec import trial_spec
from tests.support.people import call, in_process

KEY = "the-projects-own-key"


def repeats_the_time(request):
    return Step(start_time(f"{request.system}\n{request.user}"))


def calls_then_answers(*tools):
    return lambda request: Step("Done.") if request.tool_results else Step(tools=tools)


def cases(*each, **more):
    """JSON is YAML too."""
    head = "".join(f"{key}: {json.dumps(value)}\n" for key, value in more.items())
    return f"{head}tests:\n" + "".join(f"- {json.dumps(case)}\n" for case in each)


def case(message, kind, value, **more):
    return {"vars": {"message": message}, "assert": [{"type": kind, "value": value}]} | more


def rehearse(*arguments, env, cwd, reply=start_time):
    """Run a trial command in this process, with `reply`, a function of the prompt, as each run."""
    environ = {name: str(value) for name, value in env.items()}
    open_sampler = trial_options.open_sampler

    @contextmanager
    def without_a_model(*given):
        with open_sampler(*given) as sampler:
            yield demo.PromptSampler(sampler, reply)

    with (
        mock.patch.object(trial_options, "open_sampler", without_a_model),
        mock.patch.object(trial_options.signal, "signal"),
    ):
        command = ["agent-entry", *map(str, arguments)]
        done = in_process(cli.main, command, environ, cwd)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


class Author:
    """Someone at a terminal in the project's folder."""

    def __init__(self, club, pi, model, scratch):
        self.club, self.model, self.scratch = club, model, scratch
        # Whether `run` starts the real program and its real workers, and not forks of them.
        self.program = False
        self.env = {"PI_BIN": pi, "HOME": scratch.parent, "TMPDIR": scratch}
        self.env |= {name: os.environ[name] for name in ("DOCKER_HOST",) if name in os.environ}
        scratch.mkdir()
        self.configure()

    def configure(self, **settings):
        providers = self.model.providers("first")
        del providers["anthropic"]["apiKey"]
        settings = {
            "MODEL_PROVIDERS": json.dumps(providers),
            "ANTHROPIC_API_KEY": KEY,
            "AGENT_SECRETS": "private",
        } | settings
        self.club.write(".env", "".join(f"MERCURY_{k}={v}\n" for k, v in settings.items()))

    def run(self, *arguments, script=None, code=0, **env):
        self.model.requests.clear()
        self.model.script = script or repeats_the_time
        done = call(
            *arguments, env=self.env | env, cwd=self.club.root, code=code, program=self.program
        )
        assert list(self.scratch.iterdir()) == []
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def rehearse(self, *arguments, reply=start_time, code=0, cwd=None):
        done = rehearse(*arguments, env=self.env, cwd=cwd or self.club.root, reply=reply)
        assert done.returncode == code, done.stderr + done.stdout
        return done

    def search(self, *arguments, reply):
        return json.loads(
            self.rehearse("blame", *arguments, "--jobs", 1, "--json", reply=reply).stdout
        )

    def spec(self, **variables):
        given = Variables(**{"message": "Hi"} | variables)
        return trial_spec(Project.open(self.club.root), given, {})

    @property
    def requests(self):
        return self.model.requests


@contextmanager
def author_of(club, pi):
    with ScriptedModel(repeats_the_time) as model:
        yield Author(club, pi, model, club.root.with_name("scratch"))
