"""Run a scene without the host and return a sample. Every hostless run goes through here.

A dry run reads the project's files in place. Any other run gets a copy of the space, an IO
directory and a worker process.
"""

import json
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from agent_entry.cli.image.pi.install import ensure_pi
from agent_entry.cli.project.example import model as example_model
from agent_entry.cli.project.layered import inside
from agent_entry.cli.traces.schema import Report
from agent_entry.cli.trials.copy import Copy, SharedFiles
from agent_entry.cli.trials.local import ThisMachine
from agent_entry.cli.trials.sample import Sample, read_sample
from agent_entry.cli.trials.scene import Scene
from agent_entry.runtime.early_settings import pi_variables
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.preview import PiAnswers, preview
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.trial import worker
from agent_entry.runtime.trial.hooks import TrialHooks

# A run enforces its own deadline. This grace period is for a run that fails to.
_OVERDUE_SECONDS = 60
# Linux refuses to start a program with a longer variable.
_MOST_VARIABLE_BYTES = 128 * 1024 - 2
# Notices about what a shell command could do. They mislead in a trial without a shell.
_OF_COMMANDS = (
    *("no_sandbox", "denied_by_name", "no_landlock", "signals_unconfined"),
    *("secrets_unconfined", "settings_unsealed", "ambient_credentials", "truncation_unconfined"),
)
# With one of these notices, a dry run's prompt is not what a model would get.
_NO_PROMPT = ("would_be_refused", "preview_incomplete")


class Runner(Protocol):
    def run(self, scene: Scene, copy: Copy, io_dir: Path, is_over: Callable[[], bool]) -> str:
        """Run the worker, which writes its results to `io_dir`, and return its log."""


class Sampler:
    def __init__(self, scratch: Path, local: Runner, image: Runner | None) -> None:
        self._scratch, self._local, self._image = scratch.resolve(), local, image
        # What this machine adds to a scene's variables, such as where pi is.
        self._environ = local.environ if isinstance(local, ThisMachine) else dict(os.environ)
        self._shared = SharedFiles(self._scratch)
        self._clean_copies: dict[str, list[Copy]] = defaultdict(list)
        self._pi_answers: PiAnswers = {}
        self._one_dry_run = threading.Lock()

    def __call__(self, scene: Scene, abandoned: threading.Event | None = None) -> Sample:
        started = time.monotonic()
        with ExitStack() as stack:
            if scripted := example_model.is_needed(
                scene.models, known := self._environ | scene.environ
            ):
                declared = stack.enter_context(example_model.served(known, dry=scene.orders.dry))
                scene = replace(scene, environ=scene.environ | declared)
            sample = self._dry_run(scene) if scene.orders.dry else self._run(scene, abandoned)
        report = sample.report
        report.notices += [example_model.NOTICE] if scripted and not scene.orders.dry else []
        report.run.permissions_source = scene.sources.get(
            "permissions", report.run.permissions_source
        )
        for layer in report.layers:
            layer.source = scene.sources.get(layer.id, layer.source)
        layers = [replace(b, source=scene.sources.get(b.id, b.source)) for b in sample.layers]
        return replace(sample, layers=layers, seconds=time.monotonic() - started)

    def _dry_run(self, scene: Scene) -> Sample:
        # No key is needed, and the shell's other variables could only derail pi.
        providers = {"MODEL_PROVIDERS": self._environ.get("MODEL_PROVIDERS", "")}
        environ = providers | scene.environ | pi_variables(self._environ)
        try:
            environ["PI_BIN"] = str(ensure_pi(self._environ))
            inputs = scene.inputs(environ)
            deadline = Deadline.of_run(inputs.settings, time.monotonic())
            hooks = TrialHooks(scene.orders, environ)
            with self._one_dry_run:
                found = preview(
                    inputs, environ, deadline, here=False, hooks=hooks, known=self._pi_answers
                )
        except EntryError as error:
            return Sample(ok=False, error=str(error))
        cause = next((str(one) for one in found.notices if one.code in _NO_PROMPT), "")
        report = Report.model_validate(found.report())
        return Sample(not cause, error=cause, report=report, layers=found.layers)

    def _run(self, scene: Scene, abandoned: threading.Event | None) -> Sample:
        _check_variables(scene.environ)
        overdue = time.monotonic() + scene.orders.seconds_left + _OVERDUE_SECONDS
        copy = self._copy(scene)
        image = self._image if scene.orders.shell else None
        root = "" if image else str(copy.root)
        orders = scene.but(root=root, shell=bool(image)).orders
        copy.at(orders.places.workspace).mkdir(parents=True, exist_ok=True)  # It may be new.

        def is_over() -> bool:
            return bool(abandoned and abandoned.is_set()) or time.monotonic() > overdue

        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            io_dir = Path(folder)
            payload = scene.payload | {"spaceWorkspace": root + orders.places.workspace}
            (io_dir / "input.json").write_text(json.dumps(payload))
            (io_dir / worker.ORDERS).write_text(json.dumps(orders.model_dump(mode="json")))
            log = (image or self._local).run(scene, copy, io_dir, is_over)
            sample = read_sample(io_dir, orders, log, lambda text: copy.originals(text, root))
        kept = (one for one in sample.report.notices if image or one.code not in _OF_COMMANDS)
        sample.report.notices = [*kept, *copy.notices]
        # A space can be large, so a copy that nothing has written to is reused.
        if (key := _key(scene)) and (image or (sample.ok and not sample.written)):
            self._clean_copies[key].append(copy)
        else:
            shutil.rmtree(copy.root, ignore_errors=True)
        before, after = scene.workspace, scene.with_files(sample.written).workspace
        changed = [p for p in sample.files_changed if _content(before, p) != _content(after, p)]
        return replace(sample, files_changed=changed, workspace=after)

    def _copy(self, scene: Scene) -> Copy:
        try:
            return self._clean_copies[_key(scene)].pop()
        except IndexError:
            return Copy(Path(tempfile.mkdtemp(dir=self._scratch)), scene.mounts, self._shared)


@contextmanager
def open_sampler(environ: Mapping[str, str], image: Runner | None = None) -> Iterator[Sampler]:
    local = ThisMachine(environ, ensure_pi(environ))
    with tempfile.TemporaryDirectory(prefix="agent-entry-") as scratch:
        yield Sampler(Path(scratch), local, image)


def _key(scene: Scene) -> str:
    """Return the cache key for reusing a scene's copy.

    The key is empty if the scene adds files of its own, as such a copy would never be reused.
    """
    own = inside(scene.mounts, scene.orders.places.workspace).values()
    return "" if any(isinstance(layer, bytes) for layer in own) else repr(scene.mounts)


def _content(workspace: Mount, path: str) -> bytes | None:
    try:
        return workspace.read(path, worker.MOST_FILE_MB * MEGABYTE).data
    except Unreadable:
        return None


def _check_variables(environ: Mapping[str, str]) -> None:
    for name, value in environ.items():
        if "\0" in value or len(os.fsencode(name + value)) > _MOST_VARIABLE_BYTES:
            raise EntryError(
                f"The variable {name} has a NUL character or is over 128 KB, so no run can "
                "start. Correct the setting, or the test's `vars`, that it comes from."
            )
