"""Where pi is installed."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from agent_entry.runtime.early_settings import IN_IMAGE, EarlySettings
from agent_entry.runtime.errors import EntryError

VERSION = "1.11.0"
PACKAGE = "node_modules/@earendil-works/pi-coding-agent"
IMAGE_HOME = Path("/opt/pi")


def launcher_path(settings: EarlySettings) -> Path:
    """Return the path of pi's launcher: in the image, or where `agent-entry setup` puts it."""
    if IN_IMAGE:
        return IMAGE_HOME / "pi"
    return settings.cache_dir / "agent-entry" / f"pi-{VERSION}" / "pi"


def find_pi(settings: EarlySettings) -> Path:
    wanted = settings.pi_bin or launcher_path(settings)
    if found := shutil.which(wanted, path=settings.path):
        program = Path(found).absolute()
        # The compiled pi cannot use a SOCKS proxy.
        on_node = program.with_name("pi-node")
        return on_node if _has_socks_proxy(settings) and on_node.exists() else program
    raise EntryError(
        f"pi is missing: there is no program at {wanted}. "
        "Run `agent-entry setup`, or point PI_BIN at pi."
    )


def _has_socks_proxy(settings: EarlySettings) -> bool:
    return any(
        name.lower() in ("http_proxy", "https_proxy") and value.lower().startswith("socks")
        for name, value in settings.environ.items()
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
