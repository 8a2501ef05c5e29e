"""The providers' keys and logins that the host would give a run. Never print these values."""

from collections.abc import Mapping
from contextlib import suppress

from agent_entry.cli.project import models, variables
from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.folder import Folder
from agent_entry.runtime.early_settings import PREFIX, VARIABLES
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import keys
from agent_entry.runtime.text import parse_json

# For each provider in `auth.json`: the variable for its access token, then any that override it.
_LOGINS = {
    "anthropic": ("ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "github-copilot": ("COPILOT_GITHUB_TOKEN",),
}


def for_a_run(
    folder: Folder, beneath: Mapping[str, str]
) -> tuple[dict[str, str], list[tuple[str, Notice]]]:
    """Return a run's variables from `.env` and the logins, and (provider, notice) pairs.

    `beneath` is the user's shell environment. A refresh token works only once, so it is left to the
    host.
    """
    passed, notices = variables.passed_by_host(folder), _dropped(folder)
    for provider, (name, *others) in _LOGINS.items():
        given = folder.config.get(name) if name in passed else beneath.get(name, "").strip()
        has_key = any((passed.get(other) or beneath.get(other, "")).strip() for other in others)
        if given.lstrip().startswith("{"):
            login = given
        elif given or has_key or not (login := _stored(folder, provider)):
            continue
        passed[name] = variables.access_token(login)
        if not (passed[name] or has_key):
            notices.append((provider, _unusable(provider)))
    return passed, notices


def _stored(folder: Folder, provider: str) -> str:
    """Return the OAuth login that `mercury auth login` stored, as JSON for a variable, or ""."""
    if not folder.hosted:
        return ""
    with suppress(ValueError, LookupError, TypeError):
        login = parse_json(read_text(folder.global_dir / "auth.json"))[provider]
        if login["type"] == "oauth":
            return variables.compact_json(login)
    return ""


def _unusable(provider: str) -> Notice:
    return Notice(
        f"The login for {provider} has expired or is damaged, and only the host may refresh it. "
        "Send the bot a message, or run `mercury auth login`.",
        code="login_unusable",
    )


def dropped_keys(folder: Folder) -> dict[str, list[str]]:
    """Map each key in `.env` that `claimed` passthrough drops to the providers that need it."""
    config, passed = folder.config, variables.passed_by_host(folder)
    declared = folder.settings("MODEL_PROVIDERS").model_providers
    needs = {
        provider: keys.named([declared.get(provider)]) - set(VARIABLES)
        | {keys.key_variable(provider) or "", *keys.AMBIENT_WITHOUT.get(provider, ())}
        for provider in (*declared, *(model.provider for model in models.configured_models(folder)))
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


def _dropped(folder: Folder) -> list[tuple[str, Notice]]:
    return [
        (provider, why_dropped(folder, name).about(folder.config.env_file.name))
        for name, providers in dropped_keys(folder).items()
        for provider in providers
    ]
