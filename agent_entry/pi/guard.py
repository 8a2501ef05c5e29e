"""Keep the commands that pi runs away from pi's keys, from the entrypoint and from the network."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from agent_entry.machine import Machine
from agent_entry.notices import Notice
from agent_entry.sandbox import landlock, shell
from agent_entry.sandbox.choose import Sandbox

_SHELL = Path(__file__).parents[1] / "sandbox/shell"
# No inspector on SIGUSR1, and no modules from HOME, which the agent can write.
_NODE_OPTIONS = "--disable-sigusr1 --no-global-search-paths"

_READABLE = Notice(
    "pi runs on Node and there is no Landlock, so a command may read the keys from pi's memory. "
    "Use the compiled pi, or Linux 5.19 or later with Landlock enabled.",
    code="secrets_unconfined",
)
_NO_FILTER = Notice(
    "On this machine commands can signal pi, though not read its keys.", code="signals_unconfined"
)


class Guard:
    """Makes pi start its commands through the shell wrapper, which confines them on Linux."""

    def __init__(
        self, machine: Machine, sandbox: Sandbox, pi: Path, network: Mapping[str, str]
    ) -> None:
        """`network` holds the variables by which the wrapper enforces a network policy."""
        self._writable, self._path = sandbox.writable, machine.path
        has_landlock, has_filter = landlock.abi() >= landlock.MIN_ABI, shell.can_filter()
        # Without a Landlock domain between them, pi must close its memory to commands itself.
        self.pi_hides_memory = sys.platform == "linux" and not has_landlock
        self.notices = [] if has_landlock or _is_compiled(pi) else [_READABLE]
        self.notices += [] if has_filter else [_NO_FILTER]
        self.settings = {"shellPath": str(_SHELL)}
        self._variables = {
            "GUARD_PYTHON": sys.executable,
            "GUARD_SHELL": shutil.which("bash", path=f"/bin{os.pathsep}{machine.path}")
            or "/bin/sh",
            **({"GUARD_DOMAIN": "1"} if has_landlock else {}),
            **network,
        }
        if has_filter:
            # bubblewrap hides the entrypoint, and may give its id to another process.
            self._variables["GUARD_SPARED"] = "" if sandbox.kind == "bwrap" else str(os.getpid())

    def environment(self, environment: dict[str, str]) -> dict[str, str]:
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
        return environment | self._variables | options | paths

    def _is_read_only(self, folder: str) -> bool:
        spellings = Path(folder), Path(os.path.realpath(folder))
        inside = (one.is_relative_to(root) for one in spellings for root in self._writable)
        return os.path.isabs(folder) and not any(inside)


def _is_compiled(pi: Path) -> bool:
    with pi.open("rb") as file:
        return file.read(4) == b"\x7fELF"
