"""The models in pi's catalogue, and the settings for models that are not in it."""

import json
from datetime import date
from pathlib import Path
from typing import Any

_RENAMED_PROVIDERS = {"azure-openai-responses": "azure"}

# As pi 0.84.2 listed them. If they were not declared, pi would use a newer model's parameters.
_DELISTED_ANTHROPIC = [
    {
        "id": model,
        "name": "Claude Sonnet 4.5",
        "reasoning": True,
        "input": ["text", "image"],
        "cost": {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75},
        "contextWindow": 200_000,
        "maxTokens": 64_000,
        "compat": {"supportsStrictTools": True},
    }
    for model in ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929")
]
_RETIREMENTS = {("anthropic", one["id"]): date(2026, 11, 30) for one in _DELISTED_ANTHROPIC}
_THINKING_LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
# Anthropic's format needs an output limit, and every model that speaks it allows this much.
_PLAIN_OUTPUT_TOKENS = 8192


def listed_models() -> dict[str, str]:
    """Return pi's model ids, space-separated, by provider. They are a copy: `check` needs no pi."""
    return dict(json.loads(Path(__file__).with_name("listed.json").read_bytes()))


def is_listed(provider: str, model: str) -> bool | None:
    """Return whether pi knows this exact model id, or None if the provider is not built into pi."""
    if (ids := listed_models().get(provider_name(provider))) is None:
        return None
    model = model.rpartition(":")[0] if thinking_level(model) else model
    return model in ids.split() or is_stand_in(provider, model, {})


def retired_on(provider: str, model: str, today: date) -> date | None:
    """Return the retirement date that the model's provider announced, once that day has come."""
    model = model.rpartition(":")[0] if thinking_level(model) else model
    day = _RETIREMENTS.get((provider, model))
    return day if day and day <= today else None


def thinking_level(model: str) -> str:
    """Return the thinking level that ends a model name, as in claude-opus-4-8:high, or ""."""
    _, colon, level = model.rpartition(":")
    return level if colon and level in ("off", *_THINKING_LEVELS) else ""


def is_stand_in(provider: str, model: str, operators: dict[str, dict[str, Any]]) -> bool:
    """Return whether this is a delisted model that we declare, and the operator does not."""
    models = models_file(operators)["providers"].get(provider, {}).get("models", [])
    return any(
        one is ours and ours["id"] == model for one in models for ours in _DELISTED_ANTHROPIC
    )


def plain_model(name: str) -> dict[str, Any]:
    """Return plain settings for an unlisted model. pi would otherwise copy another model's."""
    return {
        "reasoning": thinking_level(name) in _THINKING_LEVELS,
        "maxTokens": _PLAIN_OUTPUT_TOKENS,
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
    }


def provider_name(provider: str) -> str:
    return _RENAMED_PROVIDERS.get(provider, provider)


def models_file(operators: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Build pi's `models.json`: the operator's providers, and the models that pi has delisted."""
    providers = {provider_name(name): dict(config) for name, config in operators.items()}
    anthropic = providers.setdefault("anthropic", {})
    # pi explains a malformed list better than we could.
    if isinstance(theirs := anthropic.get("models", []), list):
        declared = [model.get("id") for model in theirs if isinstance(model, dict)]
        anthropic["models"] = [
            *theirs,
            *(m for m in _DELISTED_ANTHROPIC if m["id"] not in declared),
        ]
    return {"providers": providers}
