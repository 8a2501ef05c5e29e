"""The variables that pi and its tools receive, and those that are withheld from them."""

import re
import shutil
from collections.abc import Collection, Mapping
from typing import NamedTuple

from agent_entry.runtime.early_settings import (
    HOST_SECRETS,
    PREFIX,
    VARIABLES,
    WITHHELD,
    EarlySettings,
    find_zone,
)
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import keys

_NEVER_PASSED = (*WITHHELD, *HOST_SECRETS, "API_URL", "API_SOCKET")
# The host's key for `mrctl tts`. Only the host needs it.
_SPEECH_KEY = "AZURE_SPEECH_KEY"
# The dashboard's name for a key that pi knows under another.
_COPILOT_LOGIN = "GITHUB_COPILOT_OAUTH_TOKEN"
_PROVIDERS_PREFIXES = {name.partition("_")[0] for name in keys.CREDENTIALS}


class PiVariables(NamedTuple):
    # pi's environment, which its tools inherit.
    environment: dict[str, str]
    # Variables for pi alone, sent over the bridge.
    keys: dict[str, str]


def split_environment(
    settings: EarlySettings, passed: Collection[str], relay: Mapping[str, str]
) -> PiVariables:
    """Split the environment into what pi and its tools share, and the keys that only pi gets.

    `passed` names the variables that extensions pass to this run. `relay` holds the variables that
    point tools at the relay.
    """
    environ = settings.environ
    environment = {
        name: value
        for name, value in environ.items()
        if name.removeprefix(PREFIX) not in _NEVER_PASSED
    }
    # An extension passes variables for the tools, but the companion passes these for pi.
    for_tools = set(passed) - set(settings.provider_variables)
    credentials, private = _credentials(settings), withheld(settings)
    # An extension may hand a program's credentials to a caller who may not run it.
    denied = tuple(re.sub(r"\W", "_", program).upper() + "_" for program in settings.denied)
    for_pi: dict[str, str] = {}
    for name in list(environment):
        bare = name.removeprefix(PREFIX)
        is_denied = bare.startswith(denied) and bare not in VARIABLES
        if is_denied or (bare in private and name not in for_tools):
            value = environment.pop(name)
            # With `aws` denied, Bedrock still needs its region.
            is_providers = bare.partition("_")[0] in _PROVIDERS_PREFIXES and bare != _SPEECH_KEY
            for_pi |= {name: value} if bare in credentials or is_providers else {}
    if relay and {"http_proxy", "all_proxy"} & set(map(str.lower, environ)):
        direct = environ.get("no_proxy") or environ.get("NO_PROXY")
        if direct != "*":
            direct = f"{direct},127.0.0.1" if direct else "127.0.0.1"
            environment |= {"no_proxy": direct, "NO_PROXY": direct}
    return PiVariables(environment | dict(relay), for_pi)


def withheld(settings: EarlySettings) -> set[str]:
    """Return the keys that tools get only if an extension passes them, without their prefix."""
    providers = set() if "shared" in settings.shared_keys else _credentials(settings)
    return (providers | {_SPEECH_KEY}) - settings.shared_keys


def _credentials(settings: EarlySettings) -> set[str]:
    names = *keys.credentials(settings.model_providers), *settings.provider_variables
    return {name.removeprefix(PREFIX) for name in (*names, _COPILOT_LOGIN)}


def in_force(settings: EarlySettings) -> str:
    if "shared" in settings.shared_keys:
        return "shared: tools use the relay, and have the providers' variables"
    but = f" but {', '.join(sorted(settings.shared_keys))}" if settings.shared_keys else ""
    return f"private: tools use the relay, and lack the providers' variables{but}"


def exposed(settings: EarlySettings, providers: list[str]) -> list[Notice]:
    """Return a notice about any ambient credentials that cannot be withheld from tools.

    `providers` names the providers in the model chain.
    """
    environ = settings.environ
    ambient = [f"the credentials behind {name}" for name in keys.AMBIENT if environ.get(name)]
    ambient += [
        f"the machine's own credentials for {provider}"
        for provider, names in keys.AMBIENT_WITHOUT.items()
        if provider in providers
        and not any(map(environ.get, names))
        and not any(keys.slots([settings.model_providers.get(provider)]))
    ]
    if "shared" in settings.shared_keys or not ambient:
        return []
    return [
        Notice(
            f"Tools can use {' and '.join(ambient)}. Only API keys can be withheld.",
            code="ambient_credentials",
        )
    ]


_CHROMIUM_PATHS = (
    *("/usr/local/bin/chromium", "/usr/bin/chromium", "/usr/bin/chromium-browser"),
    *("/usr/bin/google-chrome", "/usr/bin/google-chrome-stable"),
)


def browser(settings: EarlySettings) -> dict[str, str]:
    found = filter(None, map(shutil.which, (*settings.browsers, *_CHROMIUM_PATHS)))
    return {"CHROME_BINARY": path} if (path := next(found, None)) else {}


def time_zone(settings: EarlySettings) -> dict[str, str]:
    name, folder = find_zone(settings.tz, settings.default_timezone)
    # Tools agree with the prompt, but mrctl must not take the fallback for the operator's choice.
    return {"TZ": name, "TZDIR": folder} if name else {"TZ": "UTC", "TZ_IS_FALLBACK": "1"}
