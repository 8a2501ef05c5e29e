"""Variables that tell the tools what this machine has."""

import os
import shutil
from importlib.machinery import PathFinder

from agent_entry.machine import Machine

_CHROMIUM_PATHS = (
    *("/usr/local/bin/chromium", "/usr/bin/chromium", "/usr/bin/chromium-browser"),
    *("/usr/bin/google-chrome", "/usr/bin/google-chrome-stable"),
)


def browser(machine: Machine) -> dict[str, str]:
    found = filter(None, map(shutil.which, machine.browsers + _CHROMIUM_PATHS))
    return {"CHROME_BINARY": path} if (path := next(found, None)) else {}


def time_zone(machine: Machine) -> dict[str, str]:
    """The prompt's zone. A name that no file has leaves both in UTC."""
    zone = (machine.text("TZ") or machine.text("DEFAULT_TIMEZONE")).removeprefix(":")
    if not zone:
        return {}
    if os.path.isfile(f"/usr/share/zoneinfo/{zone}"):
        return {"TZ": zone}
    # Debian leaves out the older names, such as Asia/Calcutta. The prompt finds them here.
    package = PathFinder.find_spec("tzdata")
    folder = f"{os.path.dirname(package.origin)}/zoneinfo" if package and package.origin else ""
    return {"TZ": zone, "TZDIR": folder} if os.path.isfile(f"{folder}/{zone}") else {}
