"""The settings that switch a project to this image, and how `install` adds them to `.env`."""

import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from secrets import token_hex

from agent_entry import IMAGE
from agent_entry.cli.project.config import Config, read_bytes
from agent_entry.runtime.atomic import replace_file
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.errors import EntryError

RECOMMENDED = {"AGENT_IMAGE": IMAGE, "OVERRIDE_PI_SYSTEM_PROMPT": "true", "PROMPT_ORDER": "cache"}
PASSWORDS = ("API_SECRET", "CHAT_API_KEY")

_STOCK_IMAGE = re.compile(r"(.+/)?mercury-agent(:latest)?")
# Any tag but that of the stock image, as a project may have a --full build, or several.
_OUR_IMAGE = re.compile(r"mercury-agent:(?!latest$)\S+")


def selects_our_image(config: Config) -> bool:
    return bool(_OUR_IMAGE.fullmatch(config.get("AGENT_IMAGE")))


def missing(config: Config) -> list[str]:
    """Return the settings to add. The only value that is ever overridden is the stock image."""
    # Not the text after a space, which is a comment that the host would misread.
    is_stock = _STOCK_IMAGE.fullmatch(config.get("AGENT_IMAGE").strip().partition(" ")[0])
    return [
        name
        for name in (*RECOMMENDED, *PASSWORDS)
        if not config.find(name) or (name == "AGENT_IMAGE" and is_stock)
    ]


def line(name: str, password: str = "<a new random password>") -> str:
    return f"{PREFIX}{name}={RECOMMENDED.get(name, password)}"


def check_extensible(env_file: Path) -> None:
    """Raise an error if lines cannot be added to this file so that the host reads them."""
    if os.path.lexists(os.path.realpath(env_file)) and not env_file.is_file():
        raise EntryError(
            f"{env_file} is not a regular file, so nothing was written. "
            "Run this without --yes, piped into `cat`, and set the lines that it prints yourself."
        )
    # The host misreads such a file, so a value that its author has set would seem to be missing.
    if re.search(rb"\0|\r[^\r\n]", read_bytes(env_file)):
        raise EntryError(
            f"The host cannot read {env_file}, which is in UTF-16 or has a lone carriage return, "
            "so nothing was written. Save it as UTF-8 with LF or CRLF line ends, and try again."
        )


def add(env_file: Path, names: Iterable[str]) -> list[str]:
    """Append those of the settings that are still missing, and return their names."""
    check_extensible(env_file)
    # The operator may have edited the file while the question waited.
    names = [name for name in missing(Config.read(env_file.parent)) if name in names]
    if not names:
        return []
    old, target = read_bytes(env_file), Path(os.path.realpath(env_file))
    end = b"\r\n" if old[: old.rfind(b"\n") + 1].endswith(b"\r\n") else b"\n"
    gap = end if old and not old.endswith(b"\n") else b""
    new = b"".join(line(name, token_hex(32)).encode() + end for name in names)
    try:
        replace_file(target, old + gap + new, partial(_copy_access, target))
    except OSError as error:
        raise EntryError(
            f"Cannot replace {target} ({error.strerror}), so it is unchanged. "
            "Run this as that file's owner, who must be able to write in its folder."
        ) from None
    return names


def _copy_access(original: Path, descriptor: int) -> None:
    if not original.exists():
        if os.geteuid() == 0:  # After sudo, the host's user must still be able to read it.
            folder = original.parent.stat()
            os.fchown(descriptor, folder.st_uid, folder.st_gid)
        return os.fchmod(descriptor, 0o600)
    status = original.stat()
    os.fchown(descriptor, status.st_uid, status.st_gid)
    os.fchmod(descriptor, status.st_mode & 0o7777)
    # Without its access list, the same mode would open the file to other people.
    acl = "system.posix_acl_access"
    if hasattr(os, "listxattr") and acl in os.listxattr(original):
        os.setxattr(descriptor, acl, os.getxattr(original, acl))
    return None
