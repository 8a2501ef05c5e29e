"""Every environment variable that a run reads, and the settings needed to start pi.

This module uses only the standard library, so that pi can boot while Python is still importing
pydantic, which `Settings` needs to validate the other settings.
"""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Flag, auto
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Self

from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.network_policy import NetworkPolicy

PREFIX = "MERCURY_"
# Each variable with this prefix adds entries to AGENT_NETWORK.
NETWORK_ADDITION = "AGENT_NETWORK_"
TRUSTED_ROLES = ("admin", "system")
# These let their holder act as any caller, so no setting gives them to tools.
HOST_SECRETS = ("API_SECRET", "CALLER_TOKEN", "CHAT_API_KEY", "CONSOLE_INTERNAL_SECRET")
IN_IMAGE = Path(__file__).resolve().parents[1] == Path("/app/agent_entry")


class Trait(Flag):
    # Who sets the variable. OPERATOR: the operator. PROJECT: the host, from the project's settings.
    # RUN: the host or the image.
    OPERATOR = auto()
    PROJECT = auto()
    RUN = auto()
    # It names a file in the container, and so means nothing on the operator's machine.
    IN_CONTAINER = auto()
    # For the entrypoint alone: neither pi nor its tools get it.
    WITHHELD = auto()
    # The host sets it with the prefix, so that spelling wins.
    PREFIXED = auto()
    # A blank value means "none". Any other variable counts as unset when it is blank.
    MAY_BE_BLANK = auto()


# A field of `Settings` takes its spellings from its row here, and cannot be declared without one.
VARIABLES = {
    "AGENT_NETWORK": Trait.OPERATOR,
    "AGENT_SANDBOX": Trait.OPERATOR,
    "AGENT_SECRETS": Trait.OPERATOR,
    "CONTEXT_DRIFT": Trait.OPERATOR,
    "DISABLE_BUBBLEWRAP": Trait.OPERATOR,
    "MAX_RUN_COST_USD": Trait.OPERATOR,
    "MAX_RUN_TURNS": Trait.OPERATOR,
    "MEMBER_NOTES": Trait.OPERATOR,
    "MODEL_PROVIDERS": Trait.OPERATOR | Trait.WITHHELD,
    "MODEL_STALL_MS": Trait.OPERATOR,
    "PROMPT_ORDER": Trait.OPERATOR,
    "TRACE_DIR": Trait.OPERATOR | Trait.WITHHELD,
    "TRACE_RUNS": Trait.OPERATOR,
    "TRACE_TTL_DAYS": Trait.OPERATOR,
    "TZ": Trait.OPERATOR,
    "CHROME_BINARY": Trait.OPERATOR | Trait.IN_CONTAINER,
    "DOCS_DIR": Trait.OPERATOR | Trait.IN_CONTAINER,
    "PI_BIN": Trait.OPERATOR | Trait.IN_CONTAINER,
    "PUPPETEER_EXECUTABLE_PATH": Trait.OPERATOR | Trait.IN_CONTAINER,
    "BOT_USERNAME": Trait.PROJECT,
    "CONTAINER_TIMEOUT_MS": Trait.PROJECT,
    "DEFAULT_TIMEZONE": Trait.PROJECT,
    "MODEL_CHAIN_BUDGET_MS": Trait.PROJECT,
    "MODEL_RETRY_MAX_PER_LEG": Trait.PROJECT,
    "OVERRIDE_PI_SYSTEM_PROMPT": Trait.PROJECT,
    "AGENT_ENTRY_COMMIT": Trait.RUN,
    "API_SECRET": Trait.RUN,
    "API_SOCKET": Trait.RUN,
    "API_URL": Trait.RUN,
    "CALLER_ID": Trait.RUN,
    "CALLER_PERMISSIONS": Trait.RUN | Trait.MAY_BE_BLANK,
    "CALLER_TOKEN": Trait.RUN,
    "CONTAINER_NAME": Trait.RUN,
    "CONTAINER_RUNTIME": Trait.RUN,
    "DENIED_CLIS": Trait.RUN | Trait.PREFIXED,
    "EXT_SYSTEM_PROMPT": Trait.RUN | Trait.PREFIXED | Trait.WITHHELD,
    "HISTORY_SPEAKERS": Trait.RUN | Trait.WITHHELD,
    "HOME": Trait.RUN,
    "HOST_PROMPT_PARTS": Trait.RUN,
    "IO_DIR": Trait.RUN | Trait.WITHHELD,
    "MODEL": Trait.RUN,
    "MODEL_CHAIN": Trait.RUN,
    "MODEL_CHAIN_CAPABILITIES": Trait.RUN,
    "MODEL_PROVIDER": Trait.RUN,
    "PATH": Trait.RUN,
    "PERSONA_EXCLUSIVE": Trait.RUN,
    "PI_CODING_AGENT_DIR": Trait.RUN,
    "PROVIDER_VARIABLES": Trait.RUN | Trait.WITHHELD,
    "SCHEDULED_TASK": Trait.RUN | Trait.WITHHELD,
    "SPACE_ID": Trait.RUN,
    "SPACE_MEMBERS": Trait.RUN | Trait.WITHHELD,
    "XDG_CACHE_HOME": Trait.RUN,
}


def having(any_of: Trait, but: Trait | None = None) -> tuple[str, ...]:
    rows = VARIABLES.items()
    return tuple(name for name, traits in rows if traits & any_of and not (but and traits & but))


WITHHELD = having(Trait.WITHHELD)
PASSED_BY_COMPANION = having(Trait.OPERATOR)
PASSED_BY_PREVIEW = having(Trait.OPERATOR | Trait.PROJECT, but=Trait.IN_CONTAINER)

_SANDBOXES = ("auto", "bwrap", "landlock", "off")
# The same spellings as pydantic's.
_ON, _OFF = ("1", "on", "t", "true", "y", "yes"), ("0", "off", "f", "false", "n", "no")


@dataclass(frozen=True)
class Machine:
    home: Path
    path: str
    cache_dir: Path
    io_dir: Path | None
    trace_dir: Path | None
    global_dir: Path
    docs_dir: Path
    pi_bin: str
    browsers: tuple[str, ...]
    sandbox: str
    skips_bubblewrap: bool
    denied: list[str]
    # The names in AGENT_SECRETS, which may include "shared".
    shared_keys: frozenset[str]
    # None where the network is open to everyone.
    network: NetworkPolicy | None
    # The VARIABLES that are set, each under the spelling that takes precedence.
    variables: Mapping[str, str] = field(repr=False, compare=False)

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        given = _winners(environ)

        def folder(name: str) -> Path | None:
            return Path(value) if (value := variable(given, name)) else None

        home = folder("HOME") or Path.home()
        global_dir = os.path.expanduser(folder("PI_CODING_AGENT_DIR") or home / ".pi/agent")
        browsers = variable(given, "CHROME_BINARY"), variable(given, "PUPPETEER_EXECUTABLE_PATH")
        disabled = _choice(given, "DISABLE_BUBBLEWRAP", _OFF + _ON) in _ON
        return cls(
            home=home,
            path=variable(given, "PATH") or "/usr/local/bin:/usr/bin:/bin",
            cache_dir=(folder("XDG_CACHE_HOME") or home / ".cache").absolute(),
            io_dir=folder("IO_DIR"),
            trace_dir=folder("TRACE_DIR"),
            global_dir=Path(global_dir).absolute(),
            docs_dir=folder("DOCS_DIR") or Path("/docs/mercury"),
            pi_bin=variable(given, "PI_BIN"),
            browsers=tuple(filter(None, browsers)),
            sandbox=_choice(given, "AGENT_SANDBOX", _SANDBOXES),
            # gVisor is a sandbox already.
            skips_bubblewrap=disabled or variable(given, "CONTAINER_RUNTIME") == "runsc",
            denied=commas(variable(given, "DENIED_CLIS")),
            shared_keys=_shared_keys(given),
            variables=given,
            network=_network(environ),
        )

    def text(self, name: str) -> str:
        return variable(self.variables, name)

    def network_for(self, role: str) -> NetworkPolicy | None:
        """Return the policy for a caller's commands, or None if their network is open."""
        return None if role in TRUSTED_ROLES and not self.text("AGENT_NETWORK") else self.network

    @property
    def providers(self) -> dict[str, Any]:
        return found if isinstance(found := self.unchecked("MODEL_PROVIDERS"), dict) else {}

    def unchecked(self, name: str) -> Any:
        """Parse a JSON setting, or return None if that fails. `Settings` reports the error."""
        try:
            return json.loads(self.text(name))
        except (ValueError, RecursionError):
            return None


def spellings(name: str) -> tuple[str, str]:
    """Return a variable's name with and without MERCURY_, in order of precedence."""
    return (PREFIX + name, name) if Trait.PREFIXED in VARIABLES[name] else (name, PREFIX + name)


def _winners(environ: Mapping[str, str]) -> dict[str, str]:
    given = {}
    for name, traits in VARIABLES.items():
        for spelt in spellings(name):
            if spelt in environ and (environ[spelt].strip() or Trait.MAY_BE_BLANK in traits):
                given[spelt] = environ[spelt]
                break
    return given


def _shared_keys(environ: Mapping[str, str]) -> frozenset[str]:
    names = set()
    for word in re.findall(r"[^,\s]+", variable(environ, "AGENT_SECRETS")):
        name = word.removeprefix(PREFIX)
        if word.lower() in ("private", "shared"):
            names.add(word.lower())
        elif name in HOST_SECRETS:
            problem = f"{name} cannot be shared, and tools reach the host without it"
            raise malformed(environ, "AGENT_SECRETS", problem)
        elif re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
            names.add(name)
        else:  # The word is not quoted, as it may be the key itself.
            problem = "it should be private, shared, or names of variables such as OPENAI_API_KEY"
            raise malformed(environ, "AGENT_SECRETS", problem)
    return frozenset(names - {"private"})


def _network(environ: Mapping[str, str]) -> NetworkPolicy | None:
    chosen = variable(environ, "AGENT_NETWORK") or "public"
    if chosen.lower() == "open":
        return None
    own = next((n for n in spellings("AGENT_NETWORK") if environ.get(n, "").strip()), "the default")
    more = sorted(
        name for name in environ if name.removeprefix(PREFIX).startswith(NETWORK_ADDITION)
    )
    return NetworkPolicy.parse({own: chosen} | {name: environ[name] for name in more})


def variable(environ: Mapping[str, str], name: str) -> str:
    """Return a variable's value, with or without the MERCURY_ prefix. Blank counts as unset."""
    return environ.get(name, "").strip() or environ.get(PREFIX + name, "").strip()


def find_zone(tz: str, default_timezone: str) -> tuple[str, str]:
    """Return the bot's time zone and its zoneinfo folder, for both the prompt and the tools.

    Both are empty if the name is unset or unknown, and the caller then uses UTC.
    """
    name = (tz or default_timezone).strip().removeprefix(":")
    if re.fullmatch(r"[\w+-]+(/[\w+-]+)*", name, re.ASCII):
        # Debian leaves out the older names, such as Asia/Calcutta. The tzdata package has them.
        package = PathFinder.find_spec("tzdata")
        packaged = package.submodule_search_locations if package else None
        for folder in (f"{root}/zoneinfo" for root in ("/usr/share", *(packaged or ()))):
            with suppress(OSError), open(f"{folder}/{name}", "rb") as file:
                if file.read(4) == b"TZif":
                    return name, folder
    return "", ""


def pi_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return only the variables that are needed to find and start pi."""
    names = ("HOME", "PATH", "XDG_CACHE_HOME", "PI_BIN")
    return {name: value for name in names if (value := variable(environ, name))}


def commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def malformed(environ: Mapping[str, str], name: str, problem: str) -> SettingError:
    bare = name.removeprefix(PREFIX)
    spelt = next((n for n in (name, bare, PREFIX + bare) if environ.get(n, "").strip()), name)
    return SettingError(spelt, problem)


def _choice(environ: Mapping[str, str], name: str, choices: tuple[str, ...]) -> str:
    """Return a variable's value, which must be one of `choices`. The first is the default."""
    chosen = variable(environ, name).lower() or choices[0]
    if chosen not in choices:
        raise malformed(environ, name, f"it should be one of {', '.join(choices)}")
    return chosen
