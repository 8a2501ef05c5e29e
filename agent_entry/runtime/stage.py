"""Set up and tear down pi's environment: folders, sandbox, relay and processes.

This module is loaded before pi's early start, so avoid heavy imports here.
"""

import ctypes
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from agent_entry.runtime.attachments import remove_links
from agent_entry.runtime.loop import cooldown
from agent_entry.runtime.machine import Machine
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.environment import Asker, exposed, hand_out
from agent_entry.runtime.pi.launch import Launcher, Options, writing_in
from agent_entry.runtime.sandbox import shell
from agent_entry.runtime.sandbox.choose import choose_sandbox
from agent_entry.runtime.sandbox.network import Limit, choose_limit
from agent_entry.runtime.sandbox.processes import Processes
from agent_entry.runtime.sandbox.relay import Relay

if TYPE_CHECKING:
    from agent_entry.runtime.payload import Payload
    from agent_entry.runtime.sandbox.network.door import Door

# Hidden, so that an agent's `rm -rf /tmp/*` spares pi's session.
_PREFIX = ".agent-entry-"
# The agent may write all of /tmp, and Landlock cannot exempt a subfolder from that grant.
_SEALED_PARENT = Path("/var/tmp")
_UNSEALED = Notice(
    "Tools can rewrite pi's settings, and so send a withheld key to an address of their own. "
    f"Give the container a writable {_SEALED_PARENT}.",
    code="settings_unsealed",
)
_NOBODY = Asker()
_PR_SET_DUMPABLE = 4


def hide_process() -> None:
    """Keep this process's environment and memory from others of its user, sandbox or not."""
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))
    # gVisor shows the environment even so. It shows the original strings, so move them.
    strings = ctypes.POINTER(ctypes.c_void_p).in_dll(libc, "environ")
    for address in takewhile(bool, (strings[index] for index in count())):
        ctypes.memset(address, 0, len(ctypes.string_at(address)))
    libc.clearenv()
    os.environ.update(dict(os.environ))


def asker_of(payload: "Payload") -> Asker:
    passed = frozenset(payload.extra_env)
    return Asker(payload.caller_role, payload.caller_id, payload.space_id, passed)


class Stage:
    def __init__(
        self, environ: Mapping[str, str], on_no_sandbox: Callable[[], None], *, runs_commands: bool
    ) -> None:
        self._environ, self._runs_commands = environ, runs_commands
        self.gateway: Door | None = None
        self.limit, self._on_no_sandbox = Limit(), on_no_sandbox
        self._folders: list[tempfile.TemporaryDirectory[str]] = []
        self._launcher: Launcher | None = None
        self._relay: Relay | None = None
        self._asker = _NOBODY

    @cached_property
    def machine(self) -> Machine:
        return Machine.read(self._environ)

    def launcher(self, workspace: Path, asker: Asker = _NOBODY) -> Launcher:
        if self._launcher and (self._launcher.workspace, self._asker) == (workspace, asker):
            return self._launcher
        self.clear()
        machine, self._asker = self.machine, asker
        temporary = Path(tempfile.gettempdir())
        with writing_in(temporary):
            scratch = self._folder(temporary)
            sandbox = choose_sandbox(machine, workspace, scratch, self._sealed_folder())
        self.limit = limit = choose_limit(machine, asker.role) if self._runs_commands else Limit()
        if machine.text("API_URL"):
            self._relay = Relay(machine, asker, scratch / "relay" if limit.closed_because else None)
        relay = self._relay.variables if self._relay else {}
        handout = hand_out(machine, self._environ, asker, relay)
        network = {"GUARD_NETWORK": shell.CLOSED} if limit.closed_because else {}
        if limit.policy and not limit.closed_because:
            from agent_entry.runtime.sandbox.network.door import Door

            api_url = machine.text("API_URL")
            self.gateway = Door(limit.policy, handout.environment, sandbox.writable, api_url)
            network = self.gateway.variables
        self._launcher = Launcher(
            machine, self._environ, workspace, scratch, Processes(sandbox), handout, network
        )
        return self._launcher

    def secrets(self) -> dict[str, str]:
        """Return the secrets that the environment lacks, such as the output of a `!command` key."""
        taken_out = self._launcher.take_out_keys(self.machine.providers) if self._launcher else {}
        return taken_out | (self._relay.variables if self._relay else {})

    def begin(self, providers: list[str]) -> list[Notice]:
        """Make the workspace safe for the host, and return the start-up notices.

        `providers` are the providers in the model chain.
        """
        notices = [*exposed(self.machine, self._environ, providers), *self.limit.notices]
        if launcher := self._launcher:
            sandbox = launcher.processes.sandbox
            unsealed = sandbox.kind != "off" and not sandbox.sealed
            if sandbox.kind == "off":
                self._on_no_sandbox()
            notices += sandbox.notices + launcher.notices + ([_UNSEALED] if unsealed else [])
            notices += remove_links(launcher.workspace)
        return notices

    def boot_pi_early(self, data: bytes) -> None:
        """Start pi while Python is still importing, since each takes much of a short run.

        The options are guessed from unvalidated input. pi waits for its prompt, and is replaced if
        the guess was wrong. Errors are ignored here: they recur later, where they can be explained.
        """
        with suppress(Exception):
            machine, payload = self.machine, json.loads(data)
            workspace = Path(os.path.abspath(payload["spaceWorkspace"]))
            role, passed = payload.get("callerRole", "member"), payload.get("extraEnv") or ()
            who = payload.get("callerId", ""), payload.get("spaceId", "")
            asker = Asker(role, *who, frozenset(passed))
            models, down = (
                machine.unchecked("MODEL_CHAIN"),
                cooldown.cooling(workspace, time.time()),
            )
            model = min(models, key=lambda model: f"{model['provider']}/{model['model']}" in down)
            capabilities = machine.unchecked("MODEL_CHAIN_CAPABILITIES") or [{}] * len(models)
            has_tools = capabilities[models.index(model)].get("tools", True)
            guess = Options(model["provider"], model["model"], machine.providers, has_tools)
            traces = machine.trace_dir
            # bubblewrap can hide only an existing folder, and the first trace has yet to create it.
            if workspace.is_dir() and (traces is None or (workspace / traces).is_dir()):
                self.launcher(workspace, asker).start_ahead(guess)

    def finish(self) -> list[Notice]:
        """Kill the agent's processes, so that none can undo the clean-up, and return notices."""
        if not self._launcher:
            return []
        self._launcher.processes.end_all()
        refusals = self._relay.close() if self._relay else []
        return refusals + remove_links(self._launcher.workspace)

    def clear(self) -> None:
        if self._launcher:
            self._launcher.processes.end_all()
        if self._relay:
            self._relay.close()
        if self.gateway:
            self.gateway.close()
        while self._folders:
            with suppress(OSError, RecursionError):  # The agent may have left anything there.
                self._folders.pop().cleanup()
        self._launcher = self._relay = self.gateway = None

    def _sealed_folder(self) -> Path | None:
        # With a read-only root, the IO directory is the only other folder that will do.
        for parent in filter(None, (_SEALED_PARENT, self.machine.io_dir)):
            with suppress(OSError):
                return self._folder(parent)
        return None

    def _folder(self, parent: Path) -> Path:
        folder = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True)
        self._folders.append(folder)
        return Path(folder.name).resolve()
