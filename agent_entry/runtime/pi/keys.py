"""Provider API keys: which variables hold them, and how to take them out of MODEL_PROVIDERS."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agent_entry.runtime.early_settings import VARIABLES

_KEY_PREFIXES = """
    AI_GATEWAY ANT_LING ANTHROPIC AZURE_OPENAI BASETEN CEREBRAS CLOUDFLARE DEEPSEEK FIREWORKS GEMINI
    GOOGLE_CLOUD GROQ KIMI META MINIMAX MINIMAX_CN MISTRAL MOONSHOT NVIDIA OPENAI OPENCODE
    OPENROUTER QWEN_TOKEN_PLAN QWEN_TOKEN_PLAN_CN QWEN_TOKEN_PLAN_INDIVIDUAL
    QWEN_TOKEN_PLAN_INDIVIDUAL_CN QWEN_TOKEN_PLAN_TEAM QWEN_TOKEN_PLAN_TEAM_CN RADIUS TOGETHER
    TYPESAFE XAI XIAOMI XIAOMI_TOKEN_PLAN_AMS XIAOMI_TOKEN_PLAN_CN XIAOMI_TOKEN_PLAN_SGP ZAI
    ZAI_CODING_CN
"""
# Every credential variable that pi reads. A test checks this list against pi's source.
CREDENTIALS = frozenset(f"{prefix}_API_KEY" for prefix in _KEY_PREFIXES.split()) | {
    *("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "COPILOT_GITHUB_TOKEN", "HF_TOKEN"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "AWS_BEARER_TOKEN_BEDROCK",
}
# These only point at credentials, in a file or a service that a tool can reach as easily as pi.
AMBIENT = (
    *("ANTHROPIC_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
)
# With none of these keys, the provider looks for the machine's own credentials.
AMBIENT_WITHOUT = {
    "amazon-bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY"),
    "google-vertex": ("GOOGLE_CLOUD_API_KEY",),
}

# Any other provider's variable is its name in upper case, followed by _API_KEY.
_KEY_VARIABLES = {
    "amazon-bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "azure": "AZURE_OPENAI_API_KEY",
    "github-copilot": "COPILOT_GITHUB_TOKEN",
    "google": "GEMINI_API_KEY",
    "google-vertex": "GOOGLE_CLOUD_API_KEY",
    "huggingface": "HF_TOKEN",
    "kimi-coding": "KIMI_API_KEY",
    "opencode-go": "OPENCODE_API_KEY",
    "vercel-ai-gateway": "AI_GATEWAY_API_KEY",
    **dict.fromkeys(("cloudflare-ai-gateway", "cloudflare-workers-ai"), "CLOUDFLARE_API_KEY"),
    **dict.fromkeys(("moonshotai", "moonshotai-cn"), "MOONSHOT_API_KEY"),
}

_SECRET_WORD = "(?i)key|token|secret|pass|auth|cookie|credential"
# pi's notation: `$NAME` and `${NAME}`, with `$$` and `$!` as escapes.
_NOTATION = r"\$(?:([$!])|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\}|\{[^}]*\})"


def key_variable(provider: str) -> str | None:
    """Return the variable that holds this provider's key, or None if pi has no such variable."""
    name = _KEY_VARIABLES.get(provider, f"{provider.upper().replace('-', '_')}_API_KEY")
    return name if name in CREDENTIALS else None


def slots(providers: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each API key and header in MODEL_PROVIDERS, as the dict that holds it and its name."""
    for provider in _objects(providers):
        models = _objects(provider.get("models")) + _objects(provider.get("modelOverrides"))
        headers = _objects([part.get("headers") for part in (provider, *models)])
        for holder, name in [(provider, "apiKey"), *((h, name) for h in headers for name in h)]:
            if isinstance(holder.get(name), str) and holder[name].strip():
                yield holder, name


def _objects(collection: Any) -> list[dict[str, Any]]:
    """Return the dicts in a list or among a dict's values. Other shapes are for pi to reject."""
    items = list(collection.values()) if isinstance(collection, dict) else collection
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def credentials(providers: Any) -> set[str]:
    """Return pi's credential variables, and those that a secret in MODEL_PROVIDERS refers to."""
    return set(CREDENTIALS) | {
        used
        for holder, name in slots(providers)
        for used in _named_in(holder[name])
        # Skip non-secrets: a command may also use $HOME, and a header may use $SPACE_ID.
        if re.search(_SECRET_WORD, used if holder[name][0] == "!" else f"{name} {used}")
        and used not in VARIABLES
    }


def named(providers: Any) -> set[str]:
    """Return every variable that a key or header in MODEL_PROVIDERS refers to."""
    return {used for holder, name in slots(providers) for used in _named_in(holder[name])}


def _named_in(value: str) -> list[str]:
    found = re.findall(_NOTATION, value, re.ASCII)
    return [bare or braced for _, bare, braced in found if bare or braced]


def take_out(
    providers: Any, environ: Mapping[str, str], output_of: Callable[[str], str]
) -> dict[str, str]:
    """Replace each key and header by the name of a variable, and return those variables."""

    def expand(match: re.Match[str]) -> str:
        escaped, bare, braced = match.groups()
        return environ[bare or braced] if bare or braced else escaped or match[0]

    variables = {}
    for number, (holder, name) in enumerate(slots(providers), 1):
        # The name shows in pi's errors, and tells the redactor whether this is a secret.
        variable = f"MODEL_PROVIDERS_{number}_" + re.sub(r"\W", "_", name, flags=re.ASCII)
        value = holder[name]
        if value.startswith("!"):
            variables[variable] = output_of(value[1:])
        elif unset := [used for used in _named_in(value) if not environ.get(used)]:
            variable = unset[0]  # For pi to report.
        else:
            variables[variable] = re.sub(_NOTATION, expand, value, flags=re.ASCII)
        holder[name] = f"${variable}"
    return variables
