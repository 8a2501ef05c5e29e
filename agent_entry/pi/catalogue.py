"""Which models pi lists, and what becomes of those that it does not."""

import json
from datetime import date
from pathlib import Path
from typing import Any

_RENAMED_PROVIDERS = {"azure-openai-responses": "azure"}

# As pi 0.84.2 listed them. Undeclared, they would borrow the parameters of a newer model.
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
    """By provider, the ids in pi's catalogue. It is a copy, so that `check` needs no pi."""
    return dict(json.loads(Path(__file__).with_name("listed.json").read_bytes()))


def is_listed(provider: str, model: str) -> bool | None:
    """Whether pi knows this id without guessing; None for a provider that is not pi's own."""
    if (ids := listed_models().get(provider_name(provider))) is None:
        return None
    model = model.rpartition(":")[0] if thinking_level(model) else model
    return model in ids.split() or is_stand_in(provider, model, {})


def retired_on(provider: str, model: str, today: date) -> date | None:
    """The day that its provider announced, if that has come."""
    model = model.rpartition(":")[0] if thinking_level(model) else model
    day = _RETIREMENTS.get((provider, model))
    return day if day and day <= today else None


def thinking_level(model: str) -> str:
    """The one that a name ends in, as in claude-opus-4-8:high, or none."""
    _, colon, level = model.rpartition(":")
    return level if colon and level in ("off", *_THINKING_LEVELS) else ""


def is_stand_in(provider: str, model: str, operators: dict[str, dict[str, Any]]) -> bool:
    """Whether it is only we who declare it."""
    models = models_file(operators)["providers"].get(provider, {}).get("models", [])
    return any(
        one is ours and ours["id"] == model for one in models for ours in _DELISTED_ANTHROPIC
    )


def plain_model(name: str) -> dict[str, Any]:
    """What replaces the settings that pi would borrow from another model for an unlisted id."""
    return {
        "reasoning": name.rpartition(":")[2] in _THINKING_LEVELS,
        "maxTokens": _PLAIN_OUTPUT_TOKENS,
        "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
    }


def provider_name(provider: str) -> str:
    return _RENAMED_PROVIDERS.get(provider, provider)


def models_file(operators: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """pi's `models.json`: the operator's providers, and the models that pi no longer lists."""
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
