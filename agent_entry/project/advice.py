"""Advice on what works in a project but could be better. Unlike a finding, it may be intended."""

import re
from collections.abc import Iterator

from agent_entry import IMAGE
from agent_entry.machine import PREFIX
from agent_entry.pi.catalogue import is_listed
from agent_entry.project import companion, models, startup
from agent_entry.project.config import Config
from agent_entry.project.findings import INSTALL, Finding
from agent_entry.project.project import Project
from agent_entry.text import counted
from agent_entry.trace.index import TraceFile, newest_first

# `install` prints these lines for `.env`, and `check` advises them.
RECOMMENDED = {
    "AGENT_IMAGE": IMAGE,
    "AGENT_SECRETS": "private",
    "AGENT_NETWORK": "public",
    "OVERRIDE_PI_SYSTEM_PROMPT": "true",
}

# For each: the kind of advice, what happens without it, and when to leave it out.
_WITHOUT = {
    "AGENT_IMAGE": (
        "image",
        "The host seems to run its stock image.",
        ", unless you have given this image another name",
    ),
    "AGENT_SECRETS": (
        "secrets",
        "AGENT_SECRETS is shared, so any caller's commands can read the providers' keys. "
        "An admin's commands can also read the host's secret.",
        ", unless a skill needs those keys",
    ),
    "AGENT_NETWORK": (
        "network",
        "AGENT_NETWORK is open, so the bot's commands can reach your local network.",
        ", or list the hosts that the bot needs",
    ),
    "OVERRIDE_PI_SYSTEM_PROMPT": (
        "prompt",
        "OVERRIDE_PI_SYSTEM_PROMPT is off, so the prompt tells the bot that it is a coding "
        "assistant.",
        ", unless the bot is one",
    ),
}
# Any tag but that of the stock image, as a project may have a --full build, or several.
_OUR_IMAGE = re.compile(r"mercury-agent:(?!latest$).+")
_MOST_NOTICES = 20
_OPEN_WITHOUT = {
    "API_SECRET": "the host's API and dashboard are open to any container",
    "CHAT_API_KEY": "any container can post to the host's /chat under any caller's id",
}


def in_force(config: Config) -> dict[str, bool]:
    """Say of each recommended setting whether the project has it, or a stricter one."""
    return {
        "AGENT_IMAGE": bool(_OUR_IMAGE.fullmatch(config.get("AGENT_IMAGE"))),
        "AGENT_SECRETS": config.get("AGENT_SECRETS").strip().lower() == "private",
        "AGENT_NETWORK": config.get("AGENT_NETWORK", "open").strip().lower() != "open",
        "OVERRIDE_PI_SYSTEM_PROMPT": config.is_on("OVERRIDE_PI_SYSTEM_PROMPT"),
    }


def advise(project: Project, spaces: list[str] | None = None) -> list[Finding]:
    advice = [*_on_secrets(project), *_on_settings(project.config), *_on_models(project)]
    advice += [*_on_companion(project), *_on_notices(project, spaces)]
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
                f"{PREFIX}{name} is not set, so {risk}, and an agent can bypass the relay.",
                "Set it to a long random value, and restart the host.",
            )


def _on_settings(config: Config) -> Iterator[Finding]:
    followed = in_force(config)
    for name, (kind, cause, unless) in _WITHOUT.items():
        if not followed[name]:
            fix = f"Set {PREFIX}{name}={RECOMMENDED[name]}{unless}."
            yield Finding(kind, str(config.env_file), cause, fix)


def _on_models(project: Project) -> Iterator[Finding]:
    providers = project.settings("MODEL_PROVIDERS").model_providers
    for leg in dict.fromkeys(models.configured_legs(project)):
        listed = providers.get(leg.provider, {}).get("models")
        declared = isinstance(listed, list) and any(
            isinstance(model, dict) and model.get("id") == leg.model for model in listed
        )
        if not declared and is_listed(leg.provider, leg.model) is False:
            yield Finding(
                "model",
                str(models.file_of(project)),
                f"pi does not list {leg}, so its limits and prices are unknown.",
                f"Check the id, or declare the model in {PREFIX}MODEL_PROVIDERS.",
            )


def _on_companion(project: Project) -> Iterator[Finding]:
    if project.has_companion and companion.outdated_files(project.companion_dir):
        cause = "It is not this release's companion, so runs may get less than a preview shows."
        yield Finding("companion", str(project.companion_dir), cause, INSTALL)
    elif project.has_companion and startup.loaded(project) is None:
        cause = "The companion is installed, but no host has started with it yet."
        fix = "Restart the host. If this stays, look for agent-entry in the host's log."
        yield Finding("companion", str(project.companion_dir), cause, fix)


def _on_notices(project: Project, spaces: list[str] | None) -> list[Finding]:
    """Report the notices in stored traces. They are advice, as no fix could clear a past run."""
    folder = str(project.traces_dir)
    try:
        files = newest_first(project.traces_dir, every_run=True)
    except NotADirectoryError:  # A finding, if it matters.
        return []
    except OSError as error:
        cause = f"The traces cannot be read ({error.strerror}), so their notices are not shown."
        return [Finding("notice", folder, cause, "Run this as the user who runs the host.")]
    by_code: dict[str, list[TraceFile]] = {}
    for file in files:
        for code in file.notices if spaces is None or file.run.space in (*spaces, "") else ():
            by_code.setdefault(code, []).append(file)
    return [
        Finding(
            "notice",
            folder,
            f"{counted(len(runs), 'run')} raised a notice like this, the last on "
            f"{runs[0].started:%Y-%m-%d at %H:%M} UTC: {runs[0].notices[code]}",
            "See those runs with `agent-entry traces list --notices`.",
            sorted({file.run.space for file in runs} - {""}),
        )
        for code, runs in sorted(by_code.items(), key=lambda pair: -len(pair[1]))[:_MOST_NOTICES]
    ]
