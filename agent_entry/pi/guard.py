"""Keep a pi that holds withheld keys from its own commands."""

import os
import shutil
import sys
from pathlib import Path

from agent_entry.machine import Machine
from agent_entry.notices import Notice
from agent_entry.pi.environment import withholds_keys
from agent_entry.sandbox import landlock
from agent_entry.sandbox.choose import Sandbox

_SHELL = Path(__file__).parents[1] / "sandbox/shell"
# No inspector on a signal, and no module from HOME, which the agent can write.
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
    "signals_unconfined",
    "Commands can signal pi, though not read its keys. Linux 6.12 stops that too.",
)


class Guard:
    """It does nothing where no key is withheld, or where the kernel cannot help."""

    def __init__(self, machine: Machine, sandbox: Sandbox) -> None:
        self.notices: list[Notice] = []
        self._shell: dict[str, str] = {}
        if sandbox.kind == "off":
            secret = withholds_keys(machine) or machine.text("API_SECRET")
            self.notices += [_UNCONFINED] if secret else []
        elif withholds_keys(machine):
            self._arm(machine, sandbox)

    def _arm(self, machine: Machine, sandbox: Sandbox) -> None:
        if (abi := landlock.abi()) < landlock.MIN_ABI:
            self.notices.append(_NO_LANDLOCK)
            return
        # A signal gives no key away, so `shared` leaves commands free to send one.
        private = machine.secrets == "private"
        scope = "all" if private and abi >= landlock.SIGNAL_ABI else "memory"
        self.notices += [_NO_SIGNAL_SCOPE] if private and scope != "all" else []
        bash = shutil.which("bash", path=f"/bin{os.pathsep}{machine.path}") or "/bin/sh"
        self._shell = {"GUARD_PYTHON": sys.executable, "GUARD_SHELL": bash, "GUARD_SCOPE": scope}

    def furnish(self, agent_dir: Path) -> dict[str, object]:
        """The settings that make pi start its commands through the guard."""
        return {"shellPath": str(_SHELL)} if self._shell else {}

    def environment(self, environment: dict[str, str]) -> dict[str, str]:
        if not self._shell:
            return environment
        given = environment.get("NODE_OPTIONS", "")
        options = {"GUARD_NODE_OPTIONS": given, "NODE_OPTIONS": f"{given} {_NODE_OPTIONS}"}
        return environment | self._shell | options
