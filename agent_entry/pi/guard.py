"""Isolate pi from the commands that it runs, when pi has keys or network access denied to them."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from agent_entry.machine import Machine
from agent_entry.notices import Notice
from agent_entry.pi.environment import withholds_keys
from agent_entry.sandbox import landlock, shell
from agent_entry.sandbox.choose import Sandbox

_SHELL = Path(__file__).parents[1] / "sandbox/shell"
# No inspector on SIGUSR1, and no modules from HOME, which the agent can write.
_NODE_OPTIONS = "--disable-sigusr1 --no-global-search-paths"

_UNCONFINED = Notice(
    "secrets_unconfined",
    "Without a sandbox, tools can read withheld secrets from the entrypoint and from pi.",
)
_NO_LANDLOCK = Notice(
    "no_landlock",
    "Without Landlock, a command may read the withheld keys from pi's memory, and signal pi. "
    "Use Linux 5.19 or later with Landlock enabled.",
)
_NO_SIGNAL_SCOPE = Notice(
    "signals_unconfined", "On this processor commands can signal pi, though not read its keys."
)


class Guard:
    """Makes pi start its commands through a shell wrapper that confines them.

    It does nothing if no key is withheld and the network is open, or without a sandbox or Landlock.
    """

    def __init__(
        self, machine: Machine, sandbox: Sandbox, gateway: Mapping[str, str] | None = None
    ) -> None:
        """`gateway` holds the variables that point the shell wrapper at the network gateway."""
        self.notices: list[Notice] = []
        self._writable, self._path = sandbox.writable, machine.path
        self._shell: dict[str, str] = {}
        if sandbox.kind == "off":
            secret = withholds_keys(machine) or machine.text("API_SECRET")
            self.notices += [_UNCONFINED] if secret else []
        elif withholds_keys(machine) or gateway:
            self._arm(machine, gateway or {})

    def _arm(self, machine: Machine, gateway: Mapping[str, str]) -> None:
        if landlock.abi() < landlock.MIN_ABI:
            self.notices.append(_NO_LANDLOCK)
            return
        # A signal gives no key away, so `shared` leaves commands free to send one.
        private = machine.secrets == "private"
        scope = "all" if private and os.uname().machine in shell.ARCHITECTURES else "memory"
        self.notices += [_NO_SIGNAL_SCOPE] if private and scope != "all" else []
        bash = shutil.which("bash", path=f"/bin{os.pathsep}{machine.path}") or "/bin/sh"
        self._shell = {"GUARD_PYTHON": sys.executable, "GUARD_SHELL": bash, "GUARD_SCOPE": scope}
        self._shell |= gateway

    def furnish(self, agent_dir: Path) -> dict[str, object]:
        """Return the settings that make pi start its commands through the shell wrapper."""
        return {"shellPath": str(_SHELL)} if self._shell else {}

    def environment(self, environment: dict[str, str]) -> dict[str, str]:
        if not self._shell:
            return environment
        given = environment.get("NODE_OPTIONS", "")
        # A command gets the operator's NODE_OPTIONS, without the options that are added for pi.
        options = {f"{shell.SET}NODE_OPTIONS": given, "NODE_OPTIONS": f"{given} {_NODE_OPTIONS}"}
        # pi starts `rg` and `fd` itself, outside the wrapper, so it must never find a planted one.
        path = environment.get("PATH", self._path)
        paths = {
            f"{shell.SET}PATH": f"{environment.get('PI_CODING_AGENT_DIR')}/bin{os.pathsep}{path}",
            "PATH": os.pathsep.join(filter(self._is_read_only, path.split(os.pathsep)))
            or os.defpath,
        }
        return environment | self._shell | options | paths

    def _is_read_only(self, folder: str) -> bool:
        spellings = Path(folder), Path(os.path.realpath(folder))
        inside = (one.is_relative_to(root) for one in spellings for root in self._writable)
        return os.path.isabs(folder) and not any(inside)
