"""What `ask`, `replay`, `blame` and `test` share: their flags, and the lab that those describe."""

import math
import signal
import tempfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from agent_entry.errors import UsageError
from agent_entry.machine import Machine
from agent_entry.notices import Notice, reworded
from agent_entry.pi.install import ensure_pi
from agent_entry.project import Project, add_project_flag
from agent_entry.project.trace_folder import TraceFolder
from agent_entry.settings import Leg
from agent_entry.text import first_few, repair
from agent_entry.trace.index import name_of
from agent_entry.trace.read import read_trace
from agent_entry.trial.blame import removable
from agent_entry.trial.hooks import matches
from agent_entry.trial.local import ThisMachine
from agent_entry.trial.places import Places
from agent_entry.trial.recording import Recording
from agent_entry.trial.sampler import Runner, Sampler
from agent_entry.trial.scene import Scene, set_scene
from agent_entry.trial.scheduler import Bill, Lab
from agent_entry.trial.situation import Situation
from agent_entry.views.output import add_json_flag
from agent_entry.views.terminal.progress import progress
from agent_entry.views.terminal.samples import bill_text

_MOST_REPEATS = 1_000
_MOST_JOBS = 32


def add_lab_flags(parser: ArgumentParser) -> None:
    add_project_flag(parser)
    parser.add_argument("--model", metavar="PROVIDER/ID", help="in place of the project's models")
    parser.add_argument(
        "--max-cost", type=_dollars, default=1.0, metavar="USD", help="stop there (default: 1)"
    )
    parser.add_argument(
        "--jobs",
        type=lambda text: _whole(text, _MOST_JOBS),
        default=4,
        metavar="N",
        help="samples at a time (default: 4)",
    )
    parser.add_argument(
        "--shell", action="store_true", help="run in the project's image, where commands are run"
    )
    add_json_flag(parser)


def add_repeat_flag(parser: ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--repeat",
        type=lambda text: _whole(text, _MOST_REPEATS),
        default=default,
        metavar="N",
        help=f"how many samples (default: {default})",
    )


def add_scene_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--space", metavar="S", help="the project's space")
    parser.add_argument("--as", dest="caller", metavar="CALLER", help="who says it")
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
        "trace", nargs="?", metavar="TRACE", help="a path, or part of a name (default: the newest)"
    )
    parser.add_argument(
        "--as-recorded", action="store_true", help="send the trace's layers instead of today's"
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


def chosen_leg(name: str | None) -> Leg | None:
    if name is None:
        return None
    provider, _, model = (part.strip() for part in repair(name).partition("/"))
    if not provider or not model:
        raise UsageError("--model takes PROVIDER/ID, as in --model anthropic/claude-opus-4-8.")
    return Leg(provider=provider, model=model)


class Setup:
    """The project and the model that a command line names."""

    def __init__(self, arguments: Namespace, environ: Mapping[str, str]) -> None:
        self._arguments, self._environ = arguments, environ
        self._leg = chosen_leg(arguments.model)
        self.project = Project.open(arguments.project)

    def scene(self, situation: Situation, places: Places | None = None) -> Scene:
        docs = Machine.read(self._environ).docs_dir
        scene = set_scene(self.project, situation, self._leg, docs, places)
        return scene.but(shell=self._arguments.shell)

    def asked(self) -> Scene:
        """From a message or a task on the command line."""
        given = self._arguments
        if given.task is not None and (given.caller or given.message is not None):
            raise UsageError("A task has its own caller and message. Leave those out.")
        if given.task is None and not (given.message or "").strip():
            raise UsageError("Give a message, in quotes, or --task ID.")
        situation = Situation.model_construct(
            message=given.message, task=given.task, space=given.space, caller=given.caller
        )
        return self.scene(situation).without(*given.without)

    def recording(self) -> Recording:
        given = self._arguments
        path = TraceFolder(given.project, None).find(given.trace)
        recording = Recording.read(name_of(path), read_trace(path), self.project)
        if given.as_recorded and (given.caller or given.space):
            raise UsageError("--as-recorded keeps the trace's caller and space. Leave those out.")
        other = {"caller": given.caller, "name": None, "role": None} if given.caller else {}
        other |= {"space": given.space} if given.space else {}
        return replace(recording, situation=recording.situation.model_copy(update=other))

    def replayed(self, recording: Recording) -> Scene:
        given = self._arguments
        scene = self.scene(recording.situation, None if given.space else recording.places)
        if given.shell:  # Only the host cannot answer afresh.
            known = scene.orders.commands
            scene = scene.but(commands={c: known[c] for c in known if "mrctl" in c})
        scene = replace(scene, notices=scene.notices + recording.notices)
        if given.as_recorded:
            scene = scene.but(blocks=[b.model_dump() for b in recording.sample.report.blocks])
        return scene.but(seconds_left=recording.seconds_left).without(*given.without)

    @contextmanager
    def lab(self, scene: Scene | None = None) -> Iterator[Lab]:
        """With a scene, once it is known that each of its --without names a layer."""
        given, environ = self._arguments, self._environ
        # So that no copy of the chat, and no container, is left behind.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with ExitStack() as stack:
            local = ThisMachine(environ, ensure_pi(environ))
            image = self._image(stack) if given.shell else None
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="agent-entry-"))
            lab = Lab(Sampler(Path(scratch), local, image), Bill(given.max_cost), given.jobs)
            stack.enter_context(progress(lambda: lab.stage, lambda: bill_text(lab.bill)))
            if scene and scene.orders.without:
                _check_patterns(lab, scene)
            yield lab

    def notices(self, lab: Lab) -> list[Notice]:
        return [reworded(one, self.project.shorten(one)) for one in lab.notices]

    def _image(self, stack: ExitStack) -> Runner:
        from agent_entry.image.engine import connect
        from agent_entry.trial.container import Image

        if not (name := self.project.config.get("AGENT_IMAGE")):
            raise UsageError("--shell needs the project's image. Set agent.image in mercury.yaml.")
        return Image(stack.enter_context(connect(self._environ, name)), name, self._environ)


def _check_patterns(lab: Lab, scene: Scene) -> None:
    """A misspelt name would otherwise pass for proof that its layer has no effect."""
    preview = lab.preview(scene.but(without=[]))
    ids = [block.id for block in removable(preview.report.blocks) if block.sent]
    for pattern in scene.orders.without:
        if preview.ok and not any(matches(one, pattern) for one in ids):
            raise UsageError(
                f"--without {pattern} matches no layer that is sent and can be left out. "
                f"Choices: {first_few(ids, 60)}."
            )
