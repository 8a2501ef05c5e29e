"""Find the variables and the private addresses that skills use, by reading their text.

A member may have written that text, so what is found here must never grant anything.
"""

import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple

from agent_entry.cli.project import startup
from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.folder import Folder
from agent_entry.runtime.early_settings import NETWORK_ADDITION, PREFIX, VARIABLES
from agent_entry.runtime.network_policy import (
    NetworkPolicy,
    address_of,
    destination,
    name_of,
    scope_of,
)
from agent_entry.runtime.pi import keys
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.prompt.skills import BUILT_IN, find_skills

_MOST_SCRIPTS = 200
# With no suffix, a script is known by its #! line.
_SCRIPT = re.compile(r"\.([cm]?[jt]s|(ba|z)?sh|py|rb|pl|go|php)$")
_NEVER_SCRIPTS = re.compile(r"(^|/)(\.|venv/|__pycache__/)")
_VARIABLE = re.compile(rf"\b(?:{PREFIX})?([A-Z][A-Z0-9_]++)\b")
# A provider's client library reads the key by itself.
_IMPORT = re.compile(
    r"""^[ \t]*+(?:import|from) (\w++)(?![.\w])|(?:from |require\()["']@?([a-z]++)""", re.M
)
_PLACE = re.compile(
    r"""(?<![\w.+-])(?:(?P<scheme>[a-z][a-z0-9+]{0,15})://(?:[^\s/@]{1,200}@)?)?
    (?P<host>\[[0-9a-f:]{2,45}\]|[\w-][\w.-]{0,252}\.(?:\d{1,3}|local|lan|internal|home\.arpa))
    (?![\w-]|\.\w)(?::(?P<port>\d{1,5})(?!\d))?(?P<range>/\d\d?\b)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# Four numbers alone may be a version, unless one of these words comes shortly before.
_BEFORE_AN_ADDRESS = re.compile(
    r"(?<![a-z])(curl|wget|ssh|nc|ping|connect\w*|host(name)?|ip|addr(ess)?|at)(?![a-z])", re.I
)
_BEFORE_A_VERSION = re.compile(r"((version|release|firmware|build)\W{0,4}|[=<>~]=|\w/)$", re.I)
_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_ANY_PRIVATE_ADDRESS = IPv6Address("fd00::1")
_COMMENT = re.compile(r"^[ \t]*(//|/?\*).*", re.M)
_DECLARED = re.compile(rf"""\b(?:from|as):\s*["'`](?:{PREFIX})?(\w+)""")
_RETURNED = re.compile(r"""\b([A-Z][A-Z0-9_]+)["']?:\s*(?:["']([^"'\n]*))?""")


class Place(NamedTuple):
    host: str
    port: int | None

    def __str__(self) -> str:
        return destination(self.host, self.port) if self.port else self.host

    def is_allowed(self, policy: NetworkPolicy) -> bool:
        if address := address_of(self.host):
            ports = [self.port] if self.port else [0, *(rule.port or 0 for rule in policy.rules)]
            return any(policy.for_address(address, port) for port in ports)
        name, port = self.host, self.port or 0
        return policy.may_resolve(name, port) and bool(
            policy.for_resolved(name, _ANY_PRIVATE_ADDRESS, port)
        )


class Skill(NamedTuple):
    name: str
    file: Path
    # Empty for a skill that every space has.
    spaces: list[str]
    variables: set[str]
    places: list[Place]


def skills_of(folder: Folder, spaces: list[str] | None) -> Iterator[Skill]:
    """Yield the skills that runs will have after the next start. None stands for every space."""
    replaced = startup.skills_at_next_start(folder)
    hosts_own = {f"skills/{name}" for name in BUILT_IN if name not in folder.extensions}
    for skill in _under(folder, folder.global_dir, "skills", []):
        top = "/".join(skill.file.relative_to(folder.global_dir).parts[:2])
        if top not in replaced and top not in hosts_own:
            yield skill
    for copy, source in replaced.items():
        for skill in _under(folder, source.parent, source.name, []) if source else ():
            yield skill._replace(name=Path(copy).name)
    if spaces is None:
        spaces = sorted(path.name for path in folder.data_dir.glob("spaces/*/"))
    for space in spaces:
        yield from _under(folder, folder.workspace(space), ".pi/skills", [space])


def passed_by_extensions(folder: Folder) -> dict[str, str]:
    """Return the variables that extensions declare or return, with any value that is a literal."""
    passed: dict[str, str] = {}
    for file in (file for path in folder.extensions.values() for file in path.glob("*.[jt]s")):
        code = _COMMENT.sub("", read_text(file))
        passed |= dict.fromkeys(_DECLARED.findall(code), "") if ".env(" in code else {}
        passed |= dict(_RETURNED.findall(code)) if "before_container" in code else {}
    return passed


def _under(folder: Folder, root: Path, inside: str, spaces: list[str]) -> Iterator[Skill]:
    # A link in a workspace is written for the container's paths.
    mount = Mount("skills", root, f"/spaces/{spaces[0]}" if spaces else str(root))
    config = folder.config
    for path in (path for path, why in find_skills(mount, inside, ()) if not why):
        text, file = "\n".join(_texts(mount, path)), root / path
        used = set(_VARIABLE.findall(text))
        imported = {keys.key_variable(a or b) or "" for a, b in _IMPORT.findall(text)}
        used |= set(filter(config.find, imported))
        # A skill often takes its server's URL from a variable of the operator's.
        own = sorted(n for n in used - set(VARIABLES) if not n.startswith(NETWORK_ADDITION))
        text += "".join(f"\n{name}={config.get(name)}" for name in own)
        name = file.parent.name if file.name == "SKILL.md" else file.stem
        yield Skill(name, file, spaces, used, list(dict.fromkeys(_private_places(text))))


def _texts(mount: Mount, path: str) -> Iterator[str]:
    """Yield the text of a skill and of its scripts. `Mount` opens no FIFO and no link out."""
    home, _, name = path.rpartition("/")
    others = startup.files_in(Path(mount.real_folder(home))) if name == "SKILL.md" else {}
    scripts = [
        f"{home}/{other}"
        for other in others
        if (_SCRIPT.search(other) or not Path(other).suffix) and not _NEVER_SCRIPTS.search(other)
    ]
    for file in (path, *scripts[:_MOST_SCRIPTS]):
        with suppress(Unreadable):
            text = mount.read(file, MEGABYTE).text
            if Path(file).suffix or text.startswith("#!"):
                yield text


def _private_places(text: str) -> Iterator[Place]:
    for found in _PLACE.finditer(text):
        host, scheme = found["host"].strip("[]"), (found["scheme"] or "").lower()
        port = int(found["port"]) if found["port"] else _usual_port(scheme)
        if port is not None and not 0 < port < 65_536:
            continue
        if not (address := address_of(host)):
            # Without a scheme, a name such as settings.local is more often a file's.
            if scheme and port and (name := name_of(host)):
                yield Place(name, port)
        elif scope_of(address) == "private" and not address.is_loopback:
            before = text[max(0, found.start() - 60) : found.start()].rpartition("\n")[2]
            is_named = host.startswith("192.168.") or _BEFORE_AN_ADDRESS.search(before)
            is_address = is_named and not (found["range"] or _BEFORE_A_VERSION.search(before))
            if scheme or port or is_address:
                yield Place(str(address), port)


def _usual_port(scheme: str) -> int | None:
    with suppress(OSError):
        return _PORTS.get(scheme) or socket.getservbyname(scheme)
    return None
