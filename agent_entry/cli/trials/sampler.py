"""Run a `RunSpec` and return a sample. Every run without the host goes through here.

A preview reads the project's files in place. Any other run gets a copy of the space, an IO
directory and a worker process. On this machine, the worker never runs a shell command.
"""

import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from agent_entry.cli.image.pi.install import ensure_pi
from agent_entry.cli.project.environment import OWN
from agent_entry.cli.project.example import model as example_model
from agent_entry.cli.project.mounts import inside
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.traces.schema import Report
from agent_entry.cli.trials.copy import Copy, SharedFiles
from agent_entry.cli.trials.sample import Sample, from_worker
from agent_entry.runtime.early_settings import NETWORK_ADDITION, PREFIX, pi_variables, variable
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.preview import PiAnswers, preview
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.sandbox import bwrap, landlock
from agent_entry.runtime.trial import worker
from agent_entry.runtime.trial.hooks import TrialHooks
from agent_entry.runtime.trial.supervision import Questions

_OF_THIS_MACHINE = ("HOME", "TMPDIR", "PYTHONPATH", "XDG_CACHE_HOME")

# A run enforces its own deadline. This grace period is for a run that fails to.
_OVERDUE_SECONDS = 60
# Linux refuses to start a program with a longer variable.
_MOST_VARIABLE_BYTES = 128 * 1024 - 2
# Notices about what a shell command could do. They mislead in a trial without a shell.
_OF_COMMANDS = (
    *("no_sandbox", "denied_by_name", "no_landlock", "signals_unconfined"),
    *("secrets_unconfined", "settings_unsealed", "ambient_credentials", "truncation_unconfined"),
)
# With one of these notices, a preview's prompt is not what a model would get.
_NO_PROMPT = ("would_be_refused", "preview_incomplete")


def users_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the user's environment, without a run's own settings.

    A real provider needs the user's key, and perhaps a proxy.
    """
    ours = OWN - {"MODEL_PROVIDERS"}
    bare = {name.removeprefix(PREFIX): value for name, value in sorted(environ.items())}
    return {
        name: value
        for name, value in bare.items()
        if name and name not in ours and not name.startswith(NETWORK_ADDITION)
    }


def machine_variables(environ: Mapping[str, str]) -> dict[str, str]:
    variables = {name: environ[name] for name in _OF_THIS_MACHINE if name in environ}
    # The agent's `mrctl` stands beside this Python, which need not be on the PATH.
    variables["PATH"] = f"{Path(sys.executable).parent}:{environ.get('PATH', os.defpath)}"
    works = bwrap.find() or landlock.abi() >= landlock.MIN_ABI
    return variables | {"AGENT_SANDBOX": "auto" if works else "off"}


class ThisMachine:
    def __init__(self, environ: Mapping[str, str], pi: Path) -> None:
        self.pi = pi
        self._beneath = users_variables(environ)
        # No shell command runs, so the keys need not be hidden.
        self._above = machine_variables(environ) | {"PI_BIN": str(pi), "AGENT_SECRETS": "shared"}
        if variable(environ, "AGENT_SANDBOX") == "off":
            self._above["AGENT_SANDBOX"] = "off"
        self.environ = self._beneath | self._above

    def run(
        self,
        spec: RunSpec,
        copy: Copy,
        io_dir: Path,
        questions: Questions,
        is_over: Callable[[], bool],
    ) -> str:
        paths = {
            "IO_DIR": str(io_dir),
            "TMPDIR": str(copy.root.parent),  # So that what Node leaves there is removed too.
            "PI_CODING_AGENT_DIR": str(copy.at(spec.overrides.paths.global_dir)),
        }
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(
                [sys.executable, "-m", worker.__name__, str(copy.root)],
                cwd=io_dir,  # So that none of the user's files can shadow a module.
                env=self._beneath | spec.environ | self._above | paths,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # The worker ends when its stdin closes. Under `nohup` it must outlive the terminal.
                start_new_session=True,
            ) as process:
                _supervise(process, questions, is_over)
            log.seek(0)
            return log.read().decode(errors="replace")


def _supervise(
    process: subprocess.Popen[bytes], questions: Questions, is_over: Callable[[], bool]
) -> None:
    assert process.stdin
    assert process.stdout
    with suppress(BrokenPipeError):
        while not is_over():
            if select.select([process.stdout], [], [], 0.2)[0]:
                if not (printed := process.stdout.read(4096)):
                    return
                process.stdin.write(questions.answers(printed))


class Runner(Protocol):
    def run(
        self,
        spec: RunSpec,
        copy: Copy,
        io_dir: Path,
        questions: Questions,
        is_over: Callable[[], bool],
    ) -> str:
        """Run the worker, which writes its sample to `io_dir`, and return its log."""


class Sampler:
    def __init__(self, scratch: Path, local: ThisMachine, image: Runner | None) -> None:
        self._scratch, self._local, self._image = scratch.resolve(), local, image
        self._shared = SharedFiles(self._scratch)
        self._clean_copies: dict[str, list[Copy]] = defaultdict(list)
        self._pi_answers: PiAnswers = {}
        self._one_preview = threading.Lock()

    def preview(self, spec: RunSpec) -> Sample:
        """Build the run's prompts without calling a model."""
        started, machine = time.monotonic(), self._local.environ
        # No key is needed, and the shell's other variables could only derail pi.
        environ = {"MODEL_PROVIDERS": machine.get("MODEL_PROVIDERS", "")} | spec.environ
        environ |= pi_variables(machine)
        # pi needs a working directory, and a space that has had no message has none.
        root = f"{self._scratch}/empty"
        (cwd := Path(root + spec.overrides.paths.workspace)).mkdir(parents=True, exist_ok=True)
        hooks = TrialHooks(spec.overrides, root, self._local.pi)
        try:
            if example_model.is_needed(spec.models, environ):
                environ |= example_model.declared(environ)
            inputs = replace(spec, environ=environ).inputs
            deadline = Deadline.of_run(inputs.settings, started)
            with self._one_preview:
                found = preview(
                    inputs,
                    environ,
                    deadline,
                    here=False,
                    hooks=hooks,
                    known=self._pi_answers,
                    cwd=cwd,
                )
        except EntryError as error:
            return Sample(ok=False, error=str(error))
        cause = next((str(one) for one in found.notices if one.code in _NO_PROMPT), "")
        report, seconds = Report.model_validate(found.report()), time.monotonic() - started
        return Sample(not cause, error=cause, report=report, layers=found.layers, seconds=seconds)

    def run(
        self, spec: RunSpec, may_ask: Callable[[float], bool], abandoned: threading.Event
    ) -> Sample:
        """Run the spec on a scratch copy, and give up if `abandoned` is set.

        `may_ask` takes the run's cost so far, and returns whether it may send another request.
        """
        started, known = time.monotonic(), self._local.environ | spec.environ
        overdue = started + spec.overrides.seconds_left + _OVERDUE_SECONDS
        with ExitStack() as stack:
            if is_scripted := example_model.is_needed(spec.models, known):
                declared = stack.enter_context(example_model.served(known))
                spec = replace(spec, environ=spec.environ | declared)
            sample = self._on_a_copy(
                spec, Questions(may_ask), lambda: abandoned.is_set() or time.monotonic() > overdue
            )
        sample.report.notices += [example_model.NOTICE] if is_scripted else []
        before, after = spec.workspace, spec.with_files(sample.written).workspace
        changed = [
            path for path in sample.written if _content(before, path) != _content(after, path)
        ]
        changed.sort(key=lambda path: (path.count("/"), path))
        seconds = time.monotonic() - started
        return replace(sample, files_changed=changed, workspace=after, seconds=seconds)

    def _on_a_copy(
        self, spec: RunSpec, questions: Questions, is_over: Callable[[], bool]
    ) -> Sample:
        _check_variables(spec.environ)
        image = self._image if spec.overrides.shell else None
        # Without the image, the worker must not believe that a container confines the tools.
        overrides = spec.with_overrides(shell=bool(image)).overrides
        copy, workspace = self._copy(spec), overrides.paths.workspace
        copy.at(workspace).mkdir(parents=True, exist_ok=True)  # The space may be new.
        payload = spec.payload | {"spaceWorkspace": workspace if image else str(copy.at(workspace))}
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            io_dir = Path(folder)
            (io_dir / "input.json").write_text(json.dumps(payload))
            (io_dir / worker.OVERRIDES).write_text(json.dumps(overrides.model_dump(mode="json")))
            log = (image or self._local).run(spec, copy, io_dir, questions, is_over)
            if (io_dir / worker.SAMPLE).exists():
                sample = from_worker((io_dir / worker.SAMPLE).read_bytes())
            else:
                error = f"The trial's process gave no result. It said: {log.strip()[-500:]}"
                sample = Sample(ok=False, error=error)
        kept = (one for one in sample.report.notices if image or one.code not in _OF_COMMANDS)
        sample.report.notices = [*kept, *copy.notices]
        # A space can be large, so a copy that nothing has written to is reused.
        if (key := _key(spec)) and (image or (sample.ok and not sample.written)):
            self._clean_copies[key].append(copy)
        else:
            shutil.rmtree(copy.root, ignore_errors=True)
        return sample

    def _copy(self, spec: RunSpec) -> Copy:
        try:
            return self._clean_copies[_key(spec)].pop()
        except IndexError:
            return Copy(Path(tempfile.mkdtemp(dir=self._scratch)), spec.mounts, self._shared)


@contextmanager
def open_sampler(environ: Mapping[str, str], image: Runner | None = None) -> Iterator[Sampler]:
    local = ThisMachine(environ, ensure_pi(environ))
    with tempfile.TemporaryDirectory(prefix="agent-entry-") as scratch:
        yield Sampler(Path(scratch), local, image)


def _key(spec: RunSpec) -> str:
    """Return the cache key for reusing a spec's copy.

    The key is empty if the spec adds files of its own, as such a copy would never be reused.
    """
    own = inside(spec.mounts, spec.overrides.paths.workspace).values()
    return "" if any(isinstance(overlay, bytes) for overlay in own) else repr(spec.mounts)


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
