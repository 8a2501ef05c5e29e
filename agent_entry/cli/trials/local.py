"""Run a sample on this machine, where shell commands are never run."""

import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.project.variables import OWN
from agent_entry.cli.trials.copy import Copy
from agent_entry.runtime.early_settings import NETWORK_ADDITION, PREFIX, variable
from agent_entry.runtime.sandbox import bwrap, landlock
from agent_entry.runtime.trial import worker
from agent_entry.runtime.trial.supervision import Questions

_OF_THIS_MACHINE = ("HOME", "TMPDIR", "PYTHONPATH", "XDG_CACHE_HOME")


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
