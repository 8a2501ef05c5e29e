"""The variables that the host gives a container: settings, prompt text, models and credentials.

Never print their values, as some are keys or logins.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agent_entry.cli.project.config import look_up, read_text, read_yaml
from agent_entry.cli.project.database import Row, Space
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.run_vars import Variables
from agent_entry.runtime.early_settings import (
    NETWORK_ADDITION,
    PASSED_BY_COMPANION,
    PASSED_BY_PREVIEW,
    PREFIX,
    VARIABLES,
)
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import keys
from agent_entry.runtime.prompt.instructions import CHARACTER_HEADING, fingerprint
from agent_entry.runtime.settings import Capabilities, Model
from agent_entry.runtime.text import parse_json

# Only what a run reads is taken from `.env`, so provider keys and the API secret stay there.
OWN = set(VARIABLES)
# The companion's limit. Linux refuses to start a program with a variable of 128 KB.
MAX_VARIABLE_BYTES = 96_000
# In the data folder, which no container sees.
SPEAKERS_FOLDER = "agent-entry/speakers"
PASSED_CALLS = 100

# The host keeps these to itself, or gives every run its own value.
_HOSTS_OWN = (
    *("API_SECRET", "CHAT_API_KEY", "API_URL", "CALLER_TOKEN"),
    *("HOME", "PATH", "IO_DIR", "PI_CODING_AGENT_DIR"),
    *("MODEL_CHAIN_CAPABILITIES", "MODEL_RETRY_MAX_PER_LEG"),
)
_CLAIMED_KEYS = """
    AI_GATEWAY ANTHROPIC AZURE_OPENAI CEREBRAS DEEPSEEK GEMINI GOOGLE_CLOUD GROQ KIMI MINIMAX
    MINIMAX_CN MISTRAL OPENAI OPENROUTER XAI ZAI
"""
# The only credentials that the host passes in `claimed` mode.
_CLAIMED = {f"{prefix}_API_KEY" for prefix in _CLAIMED_KEYS.split()} | {
    *(
        "ANTHROPIC_OAUTH_TOKEN",
        "AWS_BEARER_TOKEN_BEDROCK",
        "HF_TOKEN",
        "GITHUB_COPILOT_OAUTH_TOKEN",
    ),
}
# What the companion leaves to the host, even if MODEL_PROVIDERS names it.
NEVER_FOR_PROVIDERS = sorted({*_HOSTS_OWN, *_CLAIMED, *VARIABLES})

_DEFAULT_TIMEOUT_MS = 300_000
_SPARE_MS = 10_000

# For each provider in `auth.json`: the variable for its access token, then any that override it.
_LOGINS = {
    "anthropic": ("ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "github-copilot": ("COPILOT_GITHUB_TOKEN",),
}


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def passed_by_host(folder: Folder) -> dict[str, str]:
    """Return the variables that the host passes on from `.env`. They hold keys: never print them.

    In `claimed` mode these are only the providers' keys and the variables that the companion adds
    for MODEL_PROVIDERS. Only a running host knows what other extensions claim.
    """
    config, claimed = folder.config, _CLAIMED
    if folder.has_companion and not config.passes_all:
        named = keys.named(folder.settings("MODEL_PROVIDERS").model_providers)
        claimed = claimed | named - set(NEVER_FOR_PROVIDERS)
    return {
        name: access_token(value.text) if name == "ANTHROPIC_OAUTH_TOKEN" else value.text
        for name in config.from_env
        if name not in _HOSTS_OWN and (config.passes_all or name in claimed)
        if (value := config.find(name))
    }


def access_token(login: str) -> str:
    """Return the access token in a login's JSON, or "" if it has expired or is malformed.

    A bare token is returned unchanged.
    """
    if not login.lstrip().startswith("{"):
        return login
    with suppress(ValueError, KeyError, TypeError):
        fields = parse_json(login)
        if fields.get("expires", float("inf")) > time.time() * 1e3:
            return str(fields["access"])
    return ""


def passed_settings(folder: Folder) -> dict[str, str]:
    left_out = {*dropped_settings(folder), *tracing_faults(folder)}
    names = [name for name in PASSED_BY_PREVIEW if name not in left_out]
    additions = [name for name in folder.config.from_env if name.startswith(NETWORK_ADDITION)]
    names += [name for name in additions if name not in network_additions(folder)]
    folder.settings(*names)  # Fails here, where the error can name the file.
    passed = {name: value.text for name in names if (value := folder.setting(name))}
    if (budget := shortened_budget_ms(folder)) is not None:
        passed["MODEL_CHAIN_BUDGET_MS"] = str(budget)
    return passed


def network_additions(folder: Folder) -> list[str]:
    """Return the AGENT_NETWORK_* variables that neither the host nor a companion passes on."""
    if folder.config.passes_all or folder.has_companion:
        return []
    return [name for name in folder.config.from_env if name.startswith(NETWORK_ADDITION)]


def dropped_settings(folder: Folder) -> list[str]:
    """Return the settings in `.env` that neither the host nor a companion passes to a run."""
    if folder.config.passes_all or folder.has_companion:
        return []
    return [name for name in PASSED_BY_COMPANION if folder.config.find(name)]


def tracing_faults(folder: Folder) -> dict[str, SettingError]:
    """Return the errors of malformed tracing settings. A run ignores these settings and answers."""
    faults = {}
    for name in ("TRACE_RUNS", "TRACE_TTL_DAYS"):
        try:
            folder.settings(name)
        except SettingError as error:
            faults[name] = error
    return faults


def of_models(folder: Folder, chain: list[Model]) -> dict[str, str]:
    found = {"MODEL_CHAIN": compact_json([model.model_dump(exclude={"tools"}) for model in chain])}
    lacks = [one.model_dump(exclude_defaults=True) for one in capabilities_of(folder, chain)]
    if any(lacks):
        found["MODEL_CHAIN_CAPABILITIES"] = compact_json([{"tools": True} | one for one in lacks])
    return found


def calls(folder: Folder, space: Space) -> list[Row]:
    """Return the time, caller and task of each run that the companion recorded, oldest first."""
    try:
        stored = parse_json(read_text(folder.data_dir / SPEAKERS_FOLDER / f"{space.id}.json"))
        return [
            {"at": int(call["at"]), "id": call["id"]}
            | ({"task": call["task"]} if "task" in call else {})
            for call in stored["calls"]
        ]
    except (ValueError, TypeError, KeyError):  # The companion starts afresh too.
        return []


def speakers(folder: Folder, space: Space, history: list[Row]) -> dict[str, str]:
    """Return HISTORY_SPEAKERS: the latest recorded callers, up to the last user message."""
    times = [row["createdAt"] for row in history if row["role"] == "user"]
    named = [
        call | {"name": space.member(call["id"]).get("name")}
        for call in calls(folder, space)[-PASSED_CALLS:]
        if times and isinstance(times[-1], int | float) and call["at"] <= times[-1]
    ]
    return {"HISTORY_SPEAKERS": compact_json(named)} if named else {}


def of_caller(space: Space, given: Variables, permissions: list[str]) -> dict[str, str]:
    members = compact_json(space.members)
    optional = {
        "SCHEDULED_TASK": given.scheduled,
        "MERCURY_DENIED_CLIS": ",".join(given.denied),
        "SPACE_MEMBERS": members if len(members.encode()) <= MAX_VARIABLE_BYTES else "",
    }
    return {
        "SPACE_ID": space.id,
        "CALLER_ID": given.caller or "",
        "CALLER_PERMISSIONS": ",".join(permissions),
        "PERSONA_EXCLUSIVE": str(space.exclusive).lower(),
        **{name: value for name, value in optional.items() if value},
    }


def host_text(folder: Folder, space: Space, extensions: str = "") -> dict[str, str]:
    """Return the variables for the host's prompt text, which starts with what extensions add."""
    stored = folder.database.rows("SELECT value FROM project_config WHERE key = 'character'")
    character = stored[0]["value"] if stored else None
    parts = {
        "profile": folder.profile.prompt,
        "character": character and f"{CHARACTER_HEADING}\n{character}",
        "space": space.setting("system_prompt"),
    }
    present = {name: text for name, text in parts.items() if text}
    known = {name: fingerprint(text).model_dump() for name, text in present.items()}
    whole = "\n\n".join(filter(None, (extensions, *present.values())))
    text = {"MERCURY_EXT_SYSTEM_PROMPT": whole} if whole else {}
    return text | {"HOST_PROMPT_PARTS": compact_json(known)}


def configured_models(folder: Folder) -> list[Model]:
    config = folder.config
    models = folder.settings("MODEL_CHAIN", "MODEL_PROVIDER", "MODEL").chain
    provider, model = (config.get(f"MODEL_FALLBACK{end}").strip() for end in ("_PROVIDER", ""))
    if provider and model and not config.get("MODEL_CHAIN"):
        models.append(Model(provider=provider, model=model))
    return models


def models_file(folder: Folder) -> Path:
    """Return the settings file that names the models."""
    named = filter(None, map(folder.config.find, ("MODEL_CHAIN", "MODEL", "MODEL_FALLBACK")))
    return next((value.file for value in named), folder.config.env_file)


def models_of(folder: Folder, space: Space) -> tuple[list[Model], list[Notice]]:
    """Return a space's models, with a notice if its `model.active` is ignored."""
    models, active = configured_models(folder), space.setting("model.active").strip()
    chosen = [model for model in models if f"{model.provider}:{model.model}" == active]
    if chosen or not active:
        return chosen[:1] or models, []
    return models, [
        Notice(
            f"model.active is '{active}', which is not in the model chain, so it is ignored.",
            code="model_ignored",
        )
    ]


def capabilities_override(folder: Folder) -> Capabilities | None:
    """Return what MODEL_CAPABILITIES says of every model. The host ignores a malformed value."""
    try:
        fields = parse_json(folder.config.get("MODEL_CAPABILITIES"))
        given = Capabilities.model_validate(fields, strict=True)
    except ValueError:
        return None
    given.vision &= "vision" in given.model_fields_set
    return given


def capabilities_of(folder: Folder, models: list[Model]) -> list[Capabilities]:
    """Return what the host says of each model. To it, an override that omits `vision` denies it."""
    if given := capabilities_override(folder):
        return [given] * len(models)
    path = folder.capabilities_file
    document = read_yaml(path)

    def has(model: Model, name: str) -> bool:
        given = look_up(document, ["models", model.model, name], path)
        if given is None and name == "vision":
            return not look_up(document, ["models", model.model], path)
        return str(given).lower() != "false"

    return [
        Capabilities(**{n: has(model, n) for n in Capabilities.model_fields}) for model in models
    ]


def shortened_budget_ms(folder: Folder) -> int | None:
    """Return the chain's time budget if the host shortens it, or else None.

    The host caps the budget so that it ends before the container's timeout.
    """
    settings = folder.settings("MODEL_CHAIN_BUDGET_MS", "CONTAINER_TIMEOUT_MS")
    most = max(0, (settings.container_timeout_ms or _DEFAULT_TIMEOUT_MS) - _SPARE_MS)
    return most if most < settings.model_chain_budget_ms else None


def credentials(
    folder: Folder, beneath: Mapping[str, str]
) -> tuple[dict[str, str], list[tuple[str, Notice]]]:
    """Return a run's variables from `.env` and the logins, and (provider, notice) pairs.

    `beneath` is the user's shell environment. A refresh token works only once, so it is left to the
    host.
    """
    passed, notices = passed_by_host(folder), _dropped_key_notices(folder)
    for provider, (name, *others) in _LOGINS.items():
        given = folder.config.get(name) if name in passed else beneath.get(name, "").strip()
        has_key = any((passed.get(other) or beneath.get(other, "")).strip() for other in others)
        if given.lstrip().startswith("{"):
            login = given
        elif given or has_key or not (login := _stored_login(folder, provider)):
            continue
        passed[name] = access_token(login)
        if not (passed[name] or has_key):
            notices.append((provider, _unusable_login(provider)))
    return passed, notices


def _stored_login(folder: Folder, provider: str) -> str:
    """Return the OAuth login that `mercury auth login` stored, as JSON for a variable, or ""."""
    if not folder.hosted:
        return ""
    with suppress(ValueError, LookupError, TypeError):
        login = parse_json(read_text(folder.auth_file))[provider]
        if login["type"] == "oauth":
            return compact_json(login)
    return ""


def _unusable_login(provider: str) -> Notice:
    return Notice(
        f"The login for {provider} has expired or is damaged, and only the host may refresh it. "
        "Send the bot a message, or run `mercury auth login`.",
        code="login_unusable",
    )


def dropped_keys(folder: Folder) -> dict[str, list[str]]:
    """Map each key in `.env` that `claimed` passthrough drops to the providers that need it."""
    config, passed = folder.config, passed_by_host(folder)
    declared = folder.settings("MODEL_PROVIDERS").model_providers
    needs = {
        provider: keys.named([declared.get(provider)]) - set(VARIABLES)
        | {keys.key_variable(provider) or "", *keys.AMBIENT_WITHOUT.get(provider, ())}
        for provider in (*declared, *(model.provider for model in configured_models(folder)))
    }
    dropped = set(keys.CREDENTIALS).union(*needs.values()) - passed.keys()
    return {
        name: [provider for provider in needs if name in needs[provider]]
        for name in sorted(filter(config.find, dropped))
    }


def why_dropped(folder: Folder, name: str) -> Notice:
    cause = f"{PREFIX}{name} is dropped, as the host passes on only the keys that it knows."
    fix = "Set agent.env_passthrough to all, or name it in MODEL_PROVIDERS, as in "
    fix += f'"apiKey": "${name}"' + (
        "." if folder.has_companion else ", and install the companion."
    )
    return Notice(cause, fix, code="key_not_passed")


def _dropped_key_notices(folder: Folder) -> list[tuple[str, Notice]]:
    return [
        (provider, why_dropped(folder, name).about(folder.config.env_file.name))
        for name, providers in dropped_keys(folder).items()
        for provider in providers
    ]
