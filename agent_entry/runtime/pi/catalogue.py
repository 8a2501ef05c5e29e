"""The models in pi's catalogue, and the settings for models that are not in it."""

import json
from datetime import date
from pathlib import Path
from typing import Any

_RENAMED_PROVIDERS = {"azure-openai-responses": "azure"}

_RETIREMENTS = dict.fromkeys(
    ("anthropic/claude-sonnet-4-5", "anthropic/claude-sonnet-4-5-20250929"), date(2026, 11, 30)
)
_THINKING_LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
# Anthropic's format needs an output limit, and every model that speaks it allows this much.
_PLAIN_OUTPUT_TOKENS = 8192


def listed_models() -> dict[str, str]:
    """Return pi's model ids, space-separated, by provider. They are a copy: `check` needs no pi."""
    return dict(json.loads(Path(__file__).with_name("listed.json").read_bytes()))


def delisted_models() -> dict[str, dict[str, Any]]:
    """Return the parameters that an earlier pi gave each `provider/id` that this one lacks.

    They name no address, so that a model goes to its provider's, which may be a gateway.
    """
    return dict(json.loads(Path(__file__).with_name("delisted.json").read_bytes()))


def is_listed(provider: str, model: str) -> bool | None:
    """Return whether this exact model id is known, or None if the provider is not built into pi."""
    if (ids := listed_models().get(provider_name(provider))) is None:
        return None
    return _id(model) in ids.split() or _full_id(provider, model) in delisted_models()


def retired_on(provider: str, model: str, today: date) -> date | None:
    """Return the retirement date that the model's provider announced, once that day has come."""
    day = _RETIREMENTS.get(_full_id(provider, model))
    return day if day and day <= today else None


def with_delisted(available: list[list[str]]) -> list[list[str]]:
    """Add to pi's pairs of provider and id the same providers' delisted models, unless retired."""
    providers = {provider for provider, _ in available}
    pairs = (name.split("/", 1) for name in delisted_models() if name not in _RETIREMENTS)
    return available + [pair for pair in pairs if pair[0] in providers]


def thinking_level(model: str) -> str:
    """Return the thinking level that ends a model name, as in claude-opus-4-8:high, or ""."""
    _, colon, level = model.rpartition(":")
    return level if colon and level in ("off", *_THINKING_LEVELS) else ""


def plain_model(name: str) -> dict[str, Any]:
    """Return plain settings for an unlisted model. pi would otherwise copy another model's."""
    return {
        "reasoning": thinking_level(name) in _THINKING_LEVELS,
        "maxTokens": _PLAIN_OUTPUT_TOKENS,
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
    }


def provider_name(provider: str) -> str:
    return _RENAMED_PROVIDERS.get(provider, provider)


def models_file(operators: dict[str, dict[str, Any]], provider: str, model: str) -> dict[str, Any]:
    """Build pi's `models.json`: the operator's providers, and its model if that is delisted."""
    providers = {provider_name(name): dict(config) for name, config in operators.items()}
    if parameters := delisted_models().get(_full_id(provider, model)):
        config = providers.setdefault(provider_name(provider), {})
        if provider_name(provider) == "azure":
            # pi needs an address here, but prefers the one that Azure's variables give.
            config.setdefault("baseUrl", "AZURE_OPENAI_BASE_URL is not set")
        # pi explains a malformed list better than we could.
        if isinstance(theirs := config.get("models", []), list):
            declared = [one.get("id") for one in theirs if isinstance(one, dict)]
            if _id(model) not in declared:
                config["models"] = [*theirs, {"id": _id(model), **parameters}]
    return {"providers": providers}


def _id(model: str) -> str:
    return model.rpartition(":")[0] if thinking_level(model) else model


def _full_id(provider: str, model: str) -> str:
    return f"{provider_name(provider)}/{_id(model)}"
