"""The container's variables that follow from the project's settings and the host's text."""

import json

from agent_entry.context.host_text import CHARACTER_HEADING, fingerprint
from agent_entry.project.folder import Folder
from agent_entry.project.space import Space
from agent_entry.settings import Leg, Settings

# Only what a run reads is taken from `.env`, so provider keys and the API secret stay there.
PASSED = (
    *("BOT_USERNAME", "OVERRIDE_PI_SYSTEM_PROMPT", "CONTAINER_TIMEOUT_MS"),
    *("MODEL_RETRY_MAX_PER_LEG", "MODEL_CHAIN_BUDGET_MS", "MODEL_STALL_MS", "MODEL_PROVIDERS"),
    *("TZ", "DEFAULT_TIMEZONE", "CONTEXT_DRIFT", "AGENT_SANDBOX", "DISABLE_BUBBLEWRAP"),
    *("TRACE_RUNS", "TRACE_DIR", "TRACE_TTL_DAYS"),
)
# With those that the host or the image sets, every setting of a run's own.
OWN = {*PASSED, *map(str.upper, Settings.model_fields), "PI_BIN", "DOCS_DIR", "DENIED_CLIS"}
# The companion's limit. Linux refuses to start a program with a variable of 128 KB.
MAX_VARIABLE_BYTES = 96_000

_HOSTS_OWN = ("API_SECRET", "CHAT_API_KEY")
_CREDENTIALS = ("_API_KEY", "_OAUTH_TOKEN")


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def passed_by_host(folder: Folder) -> dict[str, str]:
    """What the host passes on from `.env`, with the providers' keys, so not for printing.

    In `claimed` mode that is those keys alone, as only a running host knows what extensions claim.
    """
    config = folder.config
    return {
        name: value.text
        for name, value in config.from_env.items()
        if name not in _HOSTS_OWN and (config.passes_all or name.endswith(_CREDENTIALS))
    }


def passed_settings(folder: Folder) -> dict[str, str]:
    folder.settings(*PASSED)  # Fails here, where the error can name the file.
    return {name: text for name in PASSED if (text := folder.config.get(name))}


def model_chain(folder: Folder, space: Space) -> tuple[str, list[str]]:
    config, notices = folder.config, []
    legs = folder.settings("MODEL_CHAIN", "MODEL_PROVIDER", "MODEL").chain
    provider, model = config.get("MODEL_FALLBACK_PROVIDER"), config.get("MODEL_FALLBACK")
    if provider and model and not config.get("MODEL_CHAIN"):
        legs.append(Leg(provider=provider, model=model))
    if active := space.setting("model.active"):
        provider, _, model = (part.strip() for part in active.partition(":"))
        if not provider or not model:
            notices.append(f"model.active is '{active}', not PROVIDER:MODEL, and is ignored here.")
        else:
            if (chosen := Leg(provider=provider, model=model)) not in legs:
                notices.append(f"model.active names {chosen}, which is not in the model chain.")
            legs = [chosen]
    return compact_json([leg.model_dump(exclude={"tools"}) for leg in legs]), notices


def host_text(folder: Folder, space: Space) -> dict[str, str]:
    stored = folder.database.rows("SELECT value FROM project_config WHERE key = 'character'")
    character = stored[0]["value"] if stored else None
    parts = {
        "profile": folder.profile.prompt,
        "character": character and f"{CHARACTER_HEADING}\n{character}",
        "space": space.setting("system_prompt"),
    }
    present = {name: text for name, text in parts.items() if text}
    known = {name: fingerprint(text).model_dump() for name, text in present.items()}
    text = {"MERCURY_EXT_SYSTEM_PROMPT": "\n\n".join(present.values())} if present else {}
    return text | {"HOST_PROMPT_PARTS": compact_json(known)}
