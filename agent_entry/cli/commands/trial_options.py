"""What `ask`, `replay`, `blame` and `test` share: their flags, and the set-up of their runs."""

import math
import os
import signal
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from agent_entry.cli.commands.common.console import add_json_flag
from agent_entry.cli.commands.common.screen import progress
from agent_entry.cli.commands.common.trial_report import Mask, bill_text
from agent_entry.cli.commands.inspect import replied_to
from agent_entry.cli.project import add_profile_flag, add_project_flag
from agent_entry.cli.project.profile_folder import ProfileProject, open_project
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.project.trace_folder import TraceFolder
from agent_entry.cli.traces.index import name_of
from agent_entry.cli.traces.read import read_trace
from agent_entry.cli.traces.recorded import layers_from
from agent_entry.cli.trials.blame import removable
from agent_entry.cli.trials.recording import Recording
from agent_entry.cli.trials.sampler import Runner, open_sampler, users_variables
from agent_entry.cli.trials.scheduler import Bill, Scheduler
from agent_entry.cli.trials.spec import trial_spec
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.settings import Model
from agent_entry.runtime.text import first_few, repair
from agent_entry.runtime.trial.hooks import Paths, matches

_MOST_REPEATS = 1_000
_MOST_JOBS = 32
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def add_trial_flags(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    add_profile_flag(parser)
    parser.add_argument(
        "--model", metavar="PROVIDER/ID", help="use this model instead of the project's"
    )
    parser.add_argument(
        "--fallbacks", action="store_true", help="use the fallback models if the first one fails"
    )
    parser.add_argument(
        "--max-cost",
        type=_dollars,
        default=1.0,
        metavar="USD",
        help="stop before a run that could take the total cost over this; needs a model with "
        "prices (default: 1)",
    )
    parser.add_argument(
        "--jobs",
        type=lambda text: _whole(text, _MOST_JOBS),
        default=4,
        metavar="N",
        help="run this many samples at once (default: 4)",
    )
    parser.add_argument(
        "--shell",
        action="store_true",
        help="let the model run shell commands, inside the project's Docker image",
    )
    add_json_flag(parser)


def add_judge_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--judge-model",
        metavar="PROVIDER/ID",
        help="the model that judges rubrics (default: the bot's)",
    )


def add_repeat_flag(parser: ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--repeat",
        type=lambda text: _whole(text, _MOST_REPEATS),
        default=default,
        metavar="N",
        help=f"run each message this many times (default: {default})",
    )


def add_message_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--space", metavar="S", help="the space's id (default: main; a trace has its own)"
    )
    parser.add_argument(
        "--as",
        dest="caller",
        metavar="CALLER",
        help="the sender's id (default: an ordinary member; a trace has its own)",
    )
    parser.add_argument(
        "--without",
        action="append",
        type=repair,
        default=[],
        metavar="LAYER",
        help="leave out a layer, such as memory or 'skill.*'; may be repeated",
    )


def add_trace_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "trace",
        nargs="?",
        metavar="TRACE",
        help="a trace's path, or any unique part of its name (default: the newest)",
    )
    parser.add_argument(
        "--as-recorded",
        action="store_true",
        help="send the trace's prompt layers instead of the project's current ones",
    )


def _whole(text: str, most: int) -> int:
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
        raise ArgumentTypeError(f"give a whole number from 1 to {most:,}")
    return int(text)


def _dollars(text: str) -> float:
    try:
        if 0 < (amount := float(text.removeprefix("$"))) < math.inf:
            return amount
    except ValueError:
        pass
    raise ArgumentTypeError("give an amount in dollars above zero, such as 0.50")


def chosen_model(name: str | None, flag: str = "--model") -> Model | None:
    if name is None:
        return None
    provider, _, model = (part.strip() for part in repair(name).partition("/"))
    if not provider or not model:
        raise UsageError(f"{flag} takes PROVIDER/ID, as in {flag} anthropic/claude-opus-4-8.")
    return Model(provider=provider, model=model)


def _interrupt(*_: object) -> None:
    """Stop the command. Later signals are ignored, or they would cut the clean-up short."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


class TrialSetup:
    """The project and the model that a command line names."""

    def __init__(self, arguments: Namespace, environ: Mapping[str, str]) -> None:
        self._arguments = given = arguments
        self._environ = environ
        self._model = chosen_model(given.model)
        # Only `blame` and `test` have this flag.
        self._judge = chosen_model(getattr(given, "judge_model", None), "--judge-model")
        self.project = open_project(given.project, given.profile)

    def spec(self, variables: Variables, paths: Paths | None = None) -> RunSpec:
        spec = trial_spec(
            self.project,
            variables,
            users_variables(self._environ),
            model=self._model,
            fallbacks=self._arguments.fallbacks,
            paths=paths,
            docs=EarlySettings(self._environ).docs_dir,
        )
        return spec.with_overrides(shell=self._arguments.shell)

    def asked(self) -> RunSpec:
        """Return the spec for the message or task on the command line."""
        given = self._arguments
        if given.task is not None and (given.caller or given.message is not None):
            raise UsageError("A task has its own caller and message. Leave those out.")
        if given.task is None and not (given.message or "").strip():
            raise UsageError("Give a message, in quotes, or --task ID.")
        asked = Variables.model_construct(
            message=given.message,
            task=given.task,
            space=given.space,
            caller=given.caller,
            reply_to=replied_to(given),
        )
        return self.spec(asked).without(*given.without)

    def recording(self) -> Recording:
        given = self._arguments
        has_no_host = isinstance(self.project, ProfileProject) and not self.project.live
        if has_no_host and not os.path.isfile(given.trace or ""):
            raise UsageError(
                "A profile's folder has no traces. Give a trace's path, or add --project."
            )
        path = TraceFolder(given.project, None).find(given.trace)
        recording = Recording.read(name_of(path), read_trace(path), self.project)
        if given.as_recorded and (given.caller or given.space):
            raise UsageError("--as-recorded keeps the trace's caller and space. Leave those out.")
        other = {"caller": given.caller, "name": None, "role": None} if given.caller else {}
        other |= {"space": given.space} if given.space else {}
        # What was recalled for one caller in one space may be closed to another.
        changes: dict[str, object] = other | {"recalled": []} if other else {}
        return replace(recording, situation=recording.situation.model_copy(update=changes))

    def title(self, recording: Recording) -> str:
        layers = "as recorded" if self._arguments.as_recorded else "with today's layers"
        return f"{recording.name}, {layers}"

    def replayed(self, recording: Recording) -> RunSpec:
        given = self._arguments
        spec = self.spec(recording.situation, None if given.space else recording.paths)
        if given.shell:  # Keep only the recorded mrctl output, since a trial has no host.
            known = spec.overrides.commands
            spec = spec.with_overrides(commands={c: known[c] for c in known if "mrctl" in c})
        spec = replace(spec, notices=spec.notices + recording.notices)
        if given.as_recorded:
            spec = spec.with_overrides(
                layers=layers_from(b.model_dump() for b in recording.sample.report.layers)
            )
        return spec.with_overrides(seconds_left=recording.seconds_left).without(*given.without)

    @contextmanager
    def scheduler(self, spec: RunSpec | None = None) -> Iterator[Scheduler]:
        """Yield the scheduler that runs samples. Each --without of `spec` must name a layer."""
        given, environ = self._arguments, self._environ
        # So that no copy of the chat, and no container, is left behind.
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, _interrupt)
        with ExitStack() as stack:
            image = self._image(stack) if given.shell else None
            sampler = stack.enter_context(open_sampler(environ, image))
            scheduler = Scheduler(sampler, Bill(given.max_cost), given.jobs)
            scheduler.judge = self._judge
            stack.enter_context(
                progress(lambda: scheduler.stage, lambda: bill_text(scheduler.bill))
            )
            if spec and spec.overrides.without:
                _check_patterns(scheduler, spec)
            yield scheduler

    def notices(self, scheduler: Scheduler) -> list[Notice]:
        return [one.map_text(self.project.shorten) for one in scheduler.notices]

    def mask(self, specs: Iterable[RunSpec]) -> Mask:
        """Return a function that masks the secrets of the shell, `.env` and the runs."""
        redactor = Redactor(self._environ)
        for folder in filter(None, (self.project, self.project.hosted)):
            redactor.learn(folder.config.variables)
        for spec in specs:
            redactor.learn(spec.environ)
        return redactor.text

    @property
    def project_flags(self) -> list[str]:
        """The flags that lead another command to the same project and profile."""
        named = {"--project": self._arguments.project, "--profile": self._arguments.profile}
        return [word for flag, path in named.items() if path for word in (flag, str(path))]

    def _image(self, stack: ExitStack) -> Runner:
        from agent_entry.cli.image.engine import connect
        from agent_entry.cli.trials.container import InImage

        if not (name := self.project.config.get("AGENT_IMAGE")):
            raise UsageError("--shell needs the project's image. Set agent.image in mercury.yaml.")
        client = stack.enter_context(connect(self._environ, name))
        return InImage(
            client, name, self._environ, self.project.config.get("CONTAINER_NETWORK").strip()
        )


def _check_patterns(scheduler: Scheduler, spec: RunSpec) -> None:
    """Refuse a --without that matches no layer, as it would seem to show that one has no effect."""
    preview = scheduler.preview(spec.with_overrides(without=[]))
    ids = [layer.id for layer in removable(preview.report.layers) if layer.sent]
    for pattern in spec.overrides.without:
        if preview.ok and not any(matches(one, pattern) for one in ids):
            raise UsageError(
                f"--without {pattern} matches no layer that is sent and can be left out. "
                f"Choices: {first_few(ids, 60)}."
            )
