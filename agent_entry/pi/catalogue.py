"""Keep model names working that pi once knew."""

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
        "contextWindow": 1_000_000,
        "maxTokens": 64_000,
        "compat": {"supportsStrictTools": True},
    }
    for model in ("claude-sonnet-4-5", "claude-sonnet-4-5-20250929")
]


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
