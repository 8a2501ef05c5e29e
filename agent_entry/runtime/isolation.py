"""Set up and tear down what isolates pi: its folders, sandbox, relay and network filter.

This module is loaded before pi's early start, so avoid heavy imports here.
"""

import ctypes
import os
import sys
import tempfile
import time
from contextlib import suppress
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_entry.runtime.attachments import remove_links
from agent_entry.runtime.channel import Channel, parse_input
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.loop import cooldown
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.environment import exposed, split_environment
from agent_entry.runtime.pi.launch import Launcher, PiOptions, writing_in
from agent_entry.runtime.sandbox import shell
from agent_entry.runtime.sandbox.choose import choose_sandbox
from agent_entry.runtime.sandbox.network import NetworkLimit, choose_limit
from agent_entry.runtime.sandbox.processes import Processes
from agent_entry.runtime.sandbox.relay import Identity, Relay

if TYPE_CHECKING:
    from agent_entry.runtime.sandbox.network.commands import NetworkFilter

# Hidden, so that an agent's `rm -rf /tmp/*` spares pi's session.
_PREFIX = ".agent-entry-"
# The agent may write all of /tmp, and Landlock cannot exempt a subfolder from that grant.
_SEALED_PARENT = Path("/var/tmp")
_UNSEALED = Notice(
    "Tools can rewrite pi's settings, and so send a withheld key to an address of their own. "
    f"Give the container a writable {_SEALED_PARENT}.",
    code="settings_unsealed",
)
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


class Isolation:
    def __init__(
        self, settings: EarlySettings, channel: Channel, data: bytes, *, runs_commands: bool
    ) -> None:
        self.settings, self._channel, self._runs_commands = settings, channel, runs_commands
        self._data = data
        self.filter: NetworkFilter | None = None
        self.limit = NetworkLimit()
        self._folders: list[tempfile.TemporaryDirectory[str]] = []
        self._launcher: Launcher | None = None
        self._relay: Relay | None = None

    @cached_property
    def document(self) -> Any:
        """The content of input.json. pi starts before `Payload` can check it."""
        return parse_input(self._data)

    def launcher(self, workspace: Path) -> Launcher:
        if self._launcher and self._launcher.workspace == workspace:
            return self._launcher
        self.clear()
        settings, given = self.settings, self.document
        identity = Identity(
            str(given.get("callerRole") or "member"),
            str(given.get("callerId") or settings.caller_id),
            str(given.get("spaceId") or settings.space_id),
        )
        temporary = Path(tempfile.gettempdir())
        with writing_in(temporary):
            scratch = self._folder(temporary)
            sandbox = choose_sandbox(settings, workspace, scratch, self._sealed_folder())
        self.limit = limit = (
            choose_limit(settings, identity.role) if self._runs_commands else NetworkLimit()
        )
        if settings.api_url:
            fifo = scratch / "relay" if limit.closed_because else None
            self._relay = Relay(settings, identity, fifo)
        relay = self._relay.variables if self._relay else {}
        variables = split_environment(settings, given.get("extraEnv") or (), relay)
        network = {"GUARD_NETWORK": shell.CLOSED} if limit.closed_because else {}
        if limit.policy and not limit.closed_because:
            from agent_entry.runtime.sandbox.network.commands import NetworkFilter

            self.filter = NetworkFilter(
                limit.policy, variables.environment, sandbox.writable, settings.api_url
            )
            network = self.filter.variables
        self._launcher = Launcher(
            settings, workspace, scratch, Processes(sandbox), variables, network
        )
        return self._launcher

    def secrets(self) -> dict[str, str]:
        """Return the secrets that the environment lacks, such as the output of a `!command` key."""
        providers = self.settings.model_providers
        taken_out = self._launcher.take_out_keys(providers)[1] if self._launcher else {}
        return taken_out | (self._relay.variables if self._relay else {})

    def begin(self, providers: list[str]) -> list[Notice]:
        """Make the workspace safe for the host, and return the start-up notices.

        `providers` are the providers in the model chain.
        """
        notices = [*exposed(self.settings, providers), *self.limit.notices]
        if launcher := self._launcher:
            sandbox = launcher.processes.sandbox
            unsealed = sandbox.kind != "off" and not sandbox.sealed
            if sandbox.kind == "off":
                self._channel.withdraw_input()
            notices += sandbox.notices + launcher.notices + ([_UNSEALED] if unsealed else [])
            notices += remove_links(launcher.workspace)
        return notices

    def boot_pi_early(self) -> None:
        """Start pi while Python is still importing, since each takes much of a short run.

        The options are guessed from unvalidated input. pi waits for its prompt, and is replaced if
        the guess was wrong. Errors are ignored here: they recur later, where they can be explained.
        """
        with suppress(Exception):
            settings = self.settings
            workspace = Path(os.path.abspath(self.document["spaceWorkspace"]))
            models, down = settings.value("MODEL_CHAIN"), cooldown.cooling(workspace, time.time())
            model = min(models, key=lambda model: f"{model['provider']}/{model['model']}" in down)
            capabilities = settings.value("MODEL_CHAIN_CAPABILITIES") or [{}] * len(models)
            has_tools = capabilities[models.index(model)].get("tools", True)
            guess = PiOptions(
                model["provider"], model["model"], settings.model_providers, has_tools
            )
            traces = settings.trace_dir
            # bubblewrap can hide only an existing folder, and the first trace has yet to create it.
            if workspace.is_dir() and (traces is None or (workspace / traces).is_dir()):
                self.launcher(workspace).start_ahead(guess)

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
        if self.filter:
            self.filter.close()
        while self._folders:
            with suppress(OSError, RecursionError):  # The agent may have left anything there.
                self._folders.pop().cleanup()
        self._launcher = self._relay = self.filter = None

    def _sealed_folder(self) -> Path | None:
        # With a read-only root, the IO directory is the only other folder that will do.
        for parent in filter(None, (_SEALED_PARENT, self.settings.io_dir)):
            with suppress(OSError):
                return self._folder(parent)
        return None

    def _folder(self, parent: Path) -> Path:
        folder = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True)
        self._folders.append(folder)
        return Path(folder.name).resolve()
