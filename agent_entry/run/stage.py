"""Where pi runs: a scratch folder, a sandbox, and the processes in it. No heavy imports."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from agent_entry.machine import Machine, variable
from agent_entry.pi.launch import Launcher, Options
from agent_entry.sandbox.choose import choose_sandbox
from agent_entry.sandbox.processes import Processes


class Stage:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._launcher: Launcher | None = None

    @cached_property
    def _machine(self) -> Machine:
        return Machine.read(self._environ)

    def launcher(self, workspace: Path) -> Launcher:
        if self._launcher is None or self._launcher.workspace != workspace:
            self.clear()
            # Hidden, so that an agent's `rm -rf /tmp/*` spares pi's session.
            self._scratch = tempfile.TemporaryDirectory(
                prefix=".agent-entry-", ignore_cleanup_errors=True
            )
            machine, scratch = self._machine, Path(self._scratch.name)
            processes = Processes(choose_sandbox(machine, workspace, scratch))
            self._launcher = Launcher(machine, self._environ, workspace, scratch, processes)
        return self._launcher

    def boot_pi_early(self, data: bytes) -> None:
        """Let pi boot while Python imports, as each takes much of a short run.

        It goes by unchecked input, and so is only a guess. pi waits for its prompt, is replaced if
        the guess was wrong, and any fault here comes up again where it can be explained.
        """

        def setting(name: str, default: str) -> Any:
            return json.loads(variable(self._environ, name) or default)

        with suppress(Exception):
            workspace = Path(os.path.abspath(json.loads(data)["spaceWorkspace"]))
            leg = setting("MODEL_CHAIN", "[]")[0]
            has_tools = setting("MODEL_CHAIN_CAPABILITIES", "[{}]")[0].get("tools", True)
            guess = Options(
                leg["provider"], leg["model"], setting("MODEL_PROVIDERS", "{}"), has_tools
            )
            traces = self._machine.trace_dir
            # bubblewrap can hide only a folder that exists, and the first trace has yet to make it.
            if workspace.is_dir() and (traces is None or (workspace / traces).is_dir()):
                self.launcher(workspace).start_ahead(guess)

    def clear(self) -> None:
        if self._launcher:
            self._launcher.processes.end_all()
        if self._scratch:
            with suppress(OSError, RecursionError):  # The agent may have left anything there.
                self._scratch.cleanup()
        self._launcher = self._scratch = None
