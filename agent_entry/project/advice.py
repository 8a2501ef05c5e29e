"""What works in a project, but could be safer. Unlike a finding, it may well be meant."""

from collections.abc import Iterator

from agent_entry.machine import PREFIX
from agent_entry.pi.catalogue import is_listed
from agent_entry.project import companion, models
from agent_entry.project.findings import INSTALL, Finding
from agent_entry.project.project import Project

_OPEN_WITHOUT = {
    "API_SECRET": "the host's API and dashboard are open to any container",
    "CHAT_API_KEY": "any container can post to the host's /chat under any caller's id",
}


def advise(project: Project) -> list[Finding]:
    advice = [*_on_secrets(project), *_on_models(project), *_on_companion(project)]
    for one in advice:
        one.file = project.shorten(one.file)
    return advice


def _on_secrets(project: Project) -> Iterator[Finding]:
    env_file = str(project.config.env_file)
    for name, risk in _OPEN_WITHOUT.items():
        if not project.config.find(name):
            yield Finding(
                "secrets",
                env_file,
                f"{PREFIX}{name} is not set, so {risk}, and an agent can go round the relay.",
                "Set it to a long random value, and restart the host.",
            )
    if project.config.get("AGENT_SECRETS").strip().lower() != "private":
        yield Finding(
            "secrets",
            env_file,
            "AGENT_SECRETS is shared, so every caller's commands can read the providers' keys, "
            "and an admin's the host's secret.",
            f"Set {PREFIX}AGENT_SECRETS=private, unless a skill needs those keys.",
        )


def _on_models(project: Project) -> Iterator[Finding]:
    config = project.config
    providers = project.settings("MODEL_PROVIDERS").model_providers
    named = config.find("MODEL_CHAIN") or config.find("MODEL") or config.find("MODEL_FALLBACK")
    for leg in dict.fromkeys(models.configured_legs(project)):
        listed = providers.get(leg.provider, {}).get("models")
        declared = isinstance(listed, list) and any(
            isinstance(model, dict) and model.get("id") == leg.model for model in listed
        )
        if not declared and is_listed(leg.provider, leg.model) is False:
            yield Finding(
                "model",
                str(named.file if named else config.env_file),
                f"pi does not list {leg}, so its limits and prices are unknown.",
                f"Check the id, or declare the model in {PREFIX}MODEL_PROVIDERS.",
            )


def _on_companion(project: Project) -> Iterator[Finding]:
    if project.has_companion and companion.outdated_files(project.companion_dir):
        cause = "It is not this release's companion, so runs may get less than a preview shows."
        yield Finding("companion", str(project.companion_dir), cause, INSTALL)
