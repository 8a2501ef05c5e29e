"""Confinement by bubblewrap: private mount and process namespaces."""

import shutil
import subprocess
from pathlib import Path

from agent_entry.runtime.sandbox.policy import Policy

_BASE = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-pid", "--unshare-ipc", "--die-with-parent", "--cap-drop", "ALL"),
)
_PROBE_SECONDS = 5


def find() -> str | None:
    """Return the path of bwrap, or None if it cannot start, as under Docker's default profile."""
    # PATH is not searched: its first folders are in HOME, which the agent can write.
    program = shutil.which("bwrap", path="/usr/local/bin:/usr/bin:/bin")
    if program is None:
        return None
    try:
        probe = subprocess.run(
            [program, *_BASE, "true"], env={}, capture_output=True, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return program if probe.returncode == 0 else None


def command_prefix(program: str, policy: Policy) -> list[str]:
    hidden = [path for path in policy.hidden if path.is_dir()]
    mounts: dict[Path, tuple[object, ...]] = {}
    # A mount point cannot be renamed, so the agent cannot move a masked path out from under the
    # mask that the next attempt or subagent will put there.
    for path in hidden + policy.denied:
        for parent in path.parents:
            if any(parent.is_relative_to(root) for root in policy.writable):
                mounts[parent] = ("--bind", parent)
    mounts |= {path: ("--ro-bind", path) for path in policy.read_only if path.exists()}
    mounts |= {path: ("--bind", path) for path in policy.writable}
    mounts |= dict.fromkeys(hidden, ("--tmpfs",))
    mounts |= {policy.sealed: ("--ro-bind", policy.sealed)} if policy.sealed else {}
    # Devices do not work on a plain bind, so opening this one gives "Permission denied".
    mounts |= dict.fromkeys(policy.denied, ("--ro-bind", "/dev/null"))
    options = [word for path in sorted(mounts) for word in (*mounts[path], path)]
    options += [word for path in hidden for word in ("--remount-ro", path)]
    return [program, *_BASE, *map(str, options), "--"]


def with_own_folder(prefix: list[str], folder: Path) -> list[str]:
    """Return `prefix` with mounts that let the program add entries to a sealed `folder`.

    Other confined programs cannot add any, and none can change the existing entries.
    """
    options = ["--bind", folder, folder]
    for entry in folder.iterdir():
        options += [] if entry.is_symlink() else ["--ro-bind", entry, entry]
    return [*prefix[:-1], *map(str, options), prefix[-1]]
