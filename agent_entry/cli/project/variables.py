"""Work out the container's variables from the project's settings and the host's prompt text."""

import json
import time
from contextlib import suppress

from agent_entry.cli.project import models
from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.database import Row
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.project.space import Space
from agent_entry.runtime.early_settings import (
    NETWORK_ADDITION,
    PASSED_BY_COMPANION,
    PASSED_BY_PREVIEW,
    VARIABLES,
)
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.pi import keys
from agent_entry.runtime.prompt.instructions import CHARACTER_HEADING, fingerprint
from agent_entry.runtime.settings import Model
from agent_entry.runtime.text import parse_json

# Only what a run reads is taken from `.env`, so provider keys and the API secret stay there.
OWN = set(VARIABLES)
# The companion's limit. Linux refuses to start a program with a variable of 128 KB.
MAX_VARIABLE_BYTES = 96_000
# In the data folder, which no container sees.
SPEAKERS_FOLDER = "agent-entry/speakers"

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
    if (budget := models.shortened_budget_ms(folder)) is not None:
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
    lacks = [one.model_dump(exclude_defaults=True) for one in models.capabilities_of(folder, chain)]
    if any(lacks):
        found["MODEL_CHAIN_CAPABILITIES"] = compact_json([{"tools": True} | one for one in lacks])
    return found


def speakers(folder: Folder, space: Space, history: list[Row]) -> dict[str, str]:
    """Return HISTORY_SPEAKERS: the callers the companion recorded, up to the last user message."""
    times = [row["createdAt"] for row in history if row["role"] == "user"]
    try:
        stored = parse_json(read_text(folder.data_dir / SPEAKERS_FOLDER / f"{space.id}.json"))
        named = [
            {"at": call["at"], "id": call["id"], "name": space.member(call["id"]).get("name")}
            for call in stored["calls"]
            if times and call["at"] <= times[-1]
        ]
    except (ValueError, TypeError, KeyError):  # The companion starts afresh too.
        return {}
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
