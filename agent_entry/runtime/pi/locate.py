"""Where pi is installed."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.machine import IN_IMAGE, Machine

VERSION = "1.10.0"
PACKAGE = "node_modules/@earendil-works/pi-coding-agent"
IMAGE_HOME = Path("/opt/pi")


def launcher_path(machine: Machine) -> Path:
    """Return the path of pi's launcher: in the image, or where `agent-entry setup` puts it."""
    if IN_IMAGE:
        return IMAGE_HOME / "pi"
    return machine.cache_dir / "agent-entry" / f"pi-{VERSION}" / "pi"


def find_pi(machine: Machine) -> Path:
    wanted = machine.pi_bin or launcher_path(machine)
    if found := shutil.which(wanted, path=machine.path):
        return Path(found).absolute()
    raise EntryError(
        f"pi is missing: there is no program at {wanted}. "
        "Run `agent-entry setup`, or point PI_BIN at pi."
    )


def installed_version(program: Path) -> str:
    """Read pi's version from its package.json, which is beside our launcher or above npm's."""
    real = program.resolve()
    for folder in (real.parent / PACKAGE, *real.parents[:3]):
        with suppress(OSError, ValueError, KeyError):
            package = json.loads((folder / "package.json").read_bytes())
            if package["name"].endswith("/pi-coding-agent"):
                return str(package["version"])
    return "unknown"
