"""Every environment variable that a run reads, and the settings needed to start pi.

This module uses only the standard library, so that pi can boot while Python is still importing
pydantic. `Settings` extends `EarlySettings` with the rest.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Flag, auto
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.network_policy import NetworkPolicy
from agent_entry.runtime.text import parse_json

PREFIX = "MERCURY_"
# Each variable with this prefix adds entries to AGENT_NETWORK.
NETWORK_ADDITION = "AGENT_NETWORK_"
TRUSTED_ROLES = ("admin", "system")
# These let their holder pass for any caller, so no setting gives them to tools.
HOST_SECRETS = (
    "API_SECRET",
    "CALLER_TOKEN",
    "CHAT_API_KEY",
    "CONSOLE_INTERNAL_SECRET",
    "HISTORY_SECRET",
)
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
    JSON = auto()


# Every setting takes its spellings from its row here, and cannot be read without one.
VARIABLES = {
    "AGENT_NETWORK": Trait.OPERATOR,
    "AGENT_SANDBOX": Trait.OPERATOR,
    "AGENT_SECRETS": Trait.OPERATOR,
    "ALERT_SPACE": Trait.OPERATOR | Trait.WITHHELD,
    "CONTEXT_DRIFT": Trait.OPERATOR,
    "DISABLE_BUBBLEWRAP": Trait.OPERATOR,
    "MAX_DAY_COST_USD": Trait.OPERATOR,
    "MAX_RUN_COST_USD": Trait.OPERATOR,
    "MAX_RUN_TURNS": Trait.OPERATOR,
    "MEMBER_NOTES": Trait.OPERATOR,
    "MODEL_PROVIDERS": Trait.OPERATOR | Trait.WITHHELD | Trait.JSON,
    "MODEL_STALL_MS": Trait.OPERATOR,
    "PI_CACHE_RETENTION": Trait.OPERATOR,  # Only pi reads it.
    "PROMPT_ORDER": Trait.OPERATOR,
    "RECALL_TOKENS": Trait.OPERATOR,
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
    "FORGOTTEN_MESSAGES": Trait.RUN | Trait.WITHHELD | Trait.JSON,
    "HISTORY_SECRET": Trait.RUN,
    "HISTORY_SPEAKERS": Trait.RUN | Trait.WITHHELD | Trait.JSON,
    "HOME": Trait.RUN,
    "HOST_PROMPT_PARTS": Trait.RUN | Trait.JSON,
    "IO_DIR": Trait.RUN | Trait.WITHHELD,
    "MODEL": Trait.RUN,
    "MODEL_CHAIN": Trait.RUN | Trait.JSON,
    "MODEL_CHAIN_CAPABILITIES": Trait.RUN | Trait.JSON,
    "MODEL_PROVIDER": Trait.RUN,
    "PATH": Trait.RUN,
    "PERSONA_EXCLUSIVE": Trait.RUN,
    "PI_CODING_AGENT_DIR": Trait.RUN,
    "PROVIDER_VARIABLES": Trait.RUN | Trait.WITHHELD,
    "RECALLED_MESSAGES": Trait.RUN | Trait.WITHHELD,
    "REPLY_ISOLATED": Trait.RUN | Trait.PREFIXED,
    "SCHEDULED_TASK": Trait.RUN | Trait.WITHHELD,
    "SPACE_ID": Trait.RUN,
    "SPACE_MEMBERS": Trait.RUN | Trait.WITHHELD | Trait.JSON,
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


class EarlySettings:
    """The settings that are needed to start pi. Each is read when it is first used."""

    # The whole environment, which also holds the providers' keys and the operator's own variables.
    environ: Mapping[str, str]

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ

    def check(self) -> None:
        """Raise `SettingError` now if one of these settings is malformed."""
        for name in ("skips_bubblewrap", "sandbox", "shared_keys", "network", "model_providers"):
            getattr(self, name)

    def spelling(self, name: str) -> str | None:
        """Return the name under which a variable is set, with or without the prefix."""
        may_be_blank = Trait.MAY_BE_BLANK in VARIABLES[name]
        found = (one for one in spellings(name) if one in self.environ)
        return next((one for one in found if may_be_blank or self.environ[one].strip()), None)

    def value(self, name: str) -> Any:
        """Return a variable's text, or what it holds if it is JSON. None means that it is unset."""
        if not (spelt := self.spelling(name)):
            return None
        # Python escapes the bytes that it cannot decode, and no encoder accepts those.
        text = self.environ[spelt].encode(errors="surrogateescape").decode(errors="replace")
        try:
            return parse_json(text) if Trait.JSON in VARIABLES[name] else text
        except ValueError as error:
            raise self.malformed(name, f"it is not valid JSON ({error})") from None

    def malformed(self, name: str, problem: str) -> SettingError:
        return SettingError(self.spelling(name.removeprefix(PREFIX)) or name, problem)

    # Folders and programs

    @cached_property
    def home(self) -> Path:
        return self._folder("HOME") or Path.home()

    @property
    def path(self) -> str:
        return self._text("PATH") or "/usr/local/bin:/usr/bin:/bin"

    @property
    def cache_dir(self) -> Path:
        return (self._folder("XDG_CACHE_HOME") or self.home / ".cache").absolute()

    @property
    def io_dir(self) -> Path | None:
        return self._folder("IO_DIR")

    @property
    def trace_dir(self) -> Path | None:
        return self._folder("TRACE_DIR")

    @cached_property
    def global_dir(self) -> Path:
        given = self._folder("PI_CODING_AGENT_DIR") or self.home / ".pi/agent"
        return Path(os.path.expanduser(given)).absolute()

    @property
    def docs_dir(self) -> Path:
        return self._folder("DOCS_DIR") or Path("/docs/mercury")

    @property
    def pi_bin(self) -> str:
        return self._text("PI_BIN")

    @property
    def browsers(self) -> list[str]:
        return list(filter(None, map(self._text, ("CHROME_BINARY", "PUPPETEER_EXECUTABLE_PATH"))))

    # What tools may do

    @property
    def sandbox(self) -> str:
        return self._choice("AGENT_SANDBOX", _SANDBOXES)

    @property
    def skips_bubblewrap(self) -> bool:
        disabled = self._choice("DISABLE_BUBBLEWRAP", _OFF + _ON) in _ON
        return disabled or self._text("CONTAINER_RUNTIME") == "runsc"  # gVisor is a sandbox itself.

    @cached_property
    def denied(self) -> list[str]:
        return commas(self._text("DENIED_CLIS"))

    @cached_property
    def shared_keys(self) -> frozenset[str]:
        """The names in AGENT_SECRETS, which may include "shared"."""
        names = set()
        for word in re.findall(r"[^,\s]+", self._text("AGENT_SECRETS")):
            name = word.removeprefix(PREFIX)
            if word.lower() in ("private", "shared"):
                names.add(word.lower())
            elif name in HOST_SECRETS:
                problem = f"{name} cannot be shared, and tools reach the host without it"
                raise self.malformed("AGENT_SECRETS", problem)
            elif re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
                names.add(name)
            else:  # The word is not quoted, as it may be the key itself.
                problem = "it should be private, shared, or names such as OPENAI_API_KEY"
                raise self.malformed("AGENT_SECRETS", problem)
        return frozenset(names - {"private"})

    @property
    def network_is_set(self) -> bool:
        return bool(self.spelling("AGENT_NETWORK"))

    @cached_property
    def network(self) -> NetworkPolicy | None:
        """The policy of the callers who have one. None means that the network is open to all."""
        if (chosen := self._text("AGENT_NETWORK") or "public").lower() == "open":
            return None
        more = {
            name: value
            for name, value in sorted(self.environ.items())
            if name.removeprefix(PREFIX).startswith(NETWORK_ADDITION)
        }
        return NetworkPolicy.parse({self.spelling("AGENT_NETWORK") or "": chosen} | more)

    def network_for(self, role: str) -> NetworkPolicy | None:
        return None if role in TRUSTED_ROLES and not self.network_is_set else self.network

    # Who is asking, and how to reach the host

    @property
    def caller_id(self) -> str:
        return self._text("CALLER_ID")

    @property
    def space_id(self) -> str:
        return self._text("SPACE_ID")

    @property
    def caller_token(self) -> str:
        return self._text("CALLER_TOKEN")

    @property
    def api_url(self) -> str:
        return self._text("API_URL")

    @property
    def api_socket(self) -> str:
        return self._text("API_SOCKET")

    @property
    def api_secret(self) -> str:
        return self._text("API_SECRET")

    @property
    def history_secret(self) -> str:
        return self._text("HISTORY_SECRET")

    # What pi itself is given

    @cached_property
    def model_providers(self) -> dict[str, dict[str, Any]]:
        found = self.value("MODEL_PROVIDERS")
        if found is None or (
            isinstance(found, dict) and all(isinstance(one, dict) for one in found.values())
        ):
            return found or {}
        raise self.malformed("MODEL_PROVIDERS", "it should be an object with one for each provider")

    @property
    def provider_variables(self) -> list[str]:
        """The variables that the companion passes for pi, and not for tools."""
        return commas(self._text("PROVIDER_VARIABLES"))

    @property
    def tz(self) -> str:
        return self.value("TZ") or ""

    @property
    def default_timezone(self) -> str:
        return self.value("DEFAULT_TIMEZONE") or ""

    def _text(self, name: str) -> str:
        return self.environ[spelt].strip() if (spelt := self.spelling(name)) else ""

    def _folder(self, name: str) -> Path | None:
        return Path(text) if (text := self._text(name)) else None

    def _choice(self, name: str, choices: tuple[str, ...]) -> str:
        """Return a variable's value, which must be one of `choices`. The first is the default."""
        if (chosen := self._text(name).lower() or choices[0]) not in choices:
            raise self.malformed(name, f"it should be one of {', '.join(choices)}")
        return chosen


def spellings(name: str) -> tuple[str, str]:
    """Return a variable's name with and without MERCURY_, in order of precedence."""
    return (PREFIX + name, name) if Trait.PREFIXED in VARIABLES[name] else (name, PREFIX + name)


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
