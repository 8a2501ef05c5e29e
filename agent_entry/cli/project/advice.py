"""Advice on what works in a project but could be better. Unlike a finding, it may be intended."""

import re
from collections.abc import Iterator
from contextlib import suppress

from agent_entry.cli.project import companion, environment, skill_access, startup, switching
from agent_entry.cli.project.config import DEFAULT_PORT, Config
from agent_entry.cli.project.findings import INSTALL, Finding, shortened
from agent_entry.cli.project.overlap import overlaps
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.run_spec import only_by_companion
from agent_entry.cli.project.skill_access import Skill
from agent_entry.cli.traces.index import TraceFile, newest_first
from agent_entry.runtime.early_settings import (
    HOST_SECRETS,
    NETWORK_ADDITION,
    PREFIX,
    EarlySettings,
    commas,
)
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.pi.catalogue import is_listed
from agent_entry.runtime.pi.environment import withheld
from agent_entry.runtime.text import counted

_MOST_NOTICES = 20
_MOST_PLACES = 20
_OPEN_WITHOUT = {
    "API_SECRET": "use its dashboard, and call its API as any caller",
    "CHAT_API_KEY": "post to its /chat as any caller",
}
# The values that turn a safe default off: the kind of advice, and what each one allows.
_LOOSENED = {
    ("AGENT_SECRETS", "shared"): ("secrets", "read all the providers' keys"),
    ("AGENT_NETWORK", "open"): ("network", "reach your local network"),
}
_ADD_IT = "add this line to .env, and restart the host:"


def advise(project: Project, spaces: list[str]) -> list[Finding]:
    advice = overlaps(project, spaces)
    if not project.hosted:  # The rest is about a host, which a profile's folder does not have.
        return shortened(project, advice)
    advice += [*_on_passwords(project.config), *_on_image(project.config)]
    advice += [*_on_settings(project.config), *_on_gvisor(project.config)]
    advice += [*on_skills(project, spaces), *_on_models(project)]
    return shortened(project, [*advice, *_on_companion(project), *_on_notices(project, spaces)])


def before_switching(project: Project) -> list[Finding]:
    """Return what an operator should know before `install` adds its settings."""
    config = project.config
    advice = [Finding("setting", why.about(str(path))) for path, why in project.flaws()]
    try:
        environment.passed_settings(project)
    except SettingError as error:
        cause = project.shorten(str(error))
        advice.append(Finding.at("setting", config.env_file, cause, "Until then, runs fail."))
    if "AGENT_IMAGE" not in switching.missing(config):
        advice += _on_image(config)
    elif (stock := config.find("AGENT_IMAGE")) and stock.file == config.yaml_file:
        cause = f"{stock.name} names the stock image, and will have no effect."
        advice.append(Finding.at("image", stock.file, cause, "Delete it after the switch."))
    return shortened(project, [*advice, *_on_gvisor(config), *on_skills(project, None)])


def _on_passwords(config: Config) -> Iterator[Finding]:
    for name, risk in _OPEN_WITHOUT.items():
        if not config.find(name):
            cause = f"{PREFIX}{name} is not set, so whoever reaches the host's port can {risk}."
            yield Finding.at("secrets", config.env_file, cause, INSTALL)


def _on_image(config: Config) -> Iterator[Finding]:
    if "AGENT_IMAGE" in switching.missing(config):
        yield Finding.at("image", config.env_file, "The host runs its stock image.", INSTALL)
    elif not switching.selects_our_image(config) and (own := config.find("AGENT_IMAGE")):
        cause = f"{own.name} names another image, so the bot may not be switched to this one."
        fix = f"Unless that is your name for this image, {_ADD_IT}"
        yield Finding.at("image", own.file, cause, fix, line=switching.line("AGENT_IMAGE"))


def _on_settings(config: Config) -> Iterator[Finding]:
    for (name, loose), (kind, risk) in _LOOSENED.items():
        if (value := config.find(name)) and value.text.strip().lower() == loose:
            cause = f"{name} is {loose}, so any member's commands can {risk}."
            fix = "Unless you want that, remove it. `check` then says what your skills need."
            yield Finding.at(kind, value.file, cause, fix)
    if not config.is_on(name := "OVERRIDE_PI_SYSTEM_PROMPT"):
        cause = f"{name} is off, so the prompt tells the bot that it is a coding assistant."
        fix = f"Set {switching.line(name)}, unless the bot is one."
        yield Finding.at("prompt", config.env_file, cause, fix)


def _on_gvisor(config: Config) -> Iterator[Finding]:
    runtime, policy = config.find("CONTAINER_RUNTIME"), config.get("AGENT_NETWORK").strip().lower()
    if runtime and runtime.text.strip() == "runsc" and policy != "open":
        whose = "every caller's" if policy else "a member's"
        yield Finding.at(
            "network",
            runtime.file,
            f"{runtime.name} selects gVisor, under which connections cannot be filtered. So "
            f"{whose} commands get mrctl and no other network.",
            f"To let every member's commands reach the internet and your local network, {_ADD_IT}",
            line=f"{PREFIX}AGENT_NETWORK=open",
        )


def on_skills(project: Project, spaces: list[str] | None) -> Iterator[Finding]:
    config, passed = project.config, skill_access.passed_by_extensions(project)
    names = ("AGENT_SECRETS", "AGENT_NETWORK", "MODEL_PROVIDERS", NETWORK_ADDITION)
    settings = {name: config.get(name) for name in config.from_env}
    given = {name: text for name, text in (passed | settings).items() if name.startswith(names)}
    # A malformed setting is reported by itself.
    with suppress(SettingError):
        machine = EarlySettings(given)
        policy = machine.network_for("member")
        # No line shares a secret of the host, and under gVisor no entry allows an address.
        lacking = withheld(machine) - set(passed) - set(HOST_SECRETS)
        is_filtered = config.get("CONTAINER_RUNTIME").strip() != "runsc"
        hosts_api = f"host.docker.internal:{config.get('PORT', DEFAULT_PORT)}"
        for skill in skill_access.skills_of(project, spaces):
            if needed := sorted(skill.variables & lacking):
                listed = [n for n in commas(config.get("AGENT_SECRETS")) if n.lower() != "private"]
                cause = f"It seems to use {', '.join(needed)}, which commands do not get."
                grant = f"read {'those keys' if needed[1:] else 'that key'}"
                yield _allowing(project, skill, cause, grant, "AGENT_SECRETS", listed + needed)
            closed = [
                str(place)
                for place in skill.places
                if policy and is_filtered and not place.is_allowed(policy)
                if str(place) != hosts_api
            ][:_MOST_PLACES]
            if closed:
                name = NETWORK_ADDITION + re.sub(r"[^A-Z0-9]", "_", skill.name.upper())[:40]
                cause = f"It seems to use {', '.join(closed)}, which is closed to members."
                has_ports = all(":" in place for place in closed)
                grant = "connect there" if has_ports else "connect there, on any port"
                yield _allowing(
                    project, skill, cause, grant, name, commas(config.get(name)) + closed
                )


def _allowing(
    project: Project, skill: Skill, cause: str, grant: str, name: str, entries: list[str]
) -> Finding:
    doubt = "A member may have written this skill. " if skill.spaces else ""
    return Finding.at(
        "skill",
        project.lasting_place(str(skill.file)),
        cause,
        f"{doubt}If any command of any member, in every space, may {grant}, {_ADD_IT}",
        spaces=skill.spaces,
        line=f"{PREFIX}{name}={','.join(entries)}",
    )


def _on_models(project: Project) -> Iterator[Finding]:
    providers = project.settings("MODEL_PROVIDERS").model_providers
    for model in dict.fromkeys(environment.configured_models(project)):
        listed = providers.get(model.provider, {}).get("models")
        declared = isinstance(listed, list) and any(
            isinstance(one, dict) and one.get("id") == model.model for one in listed
        )
        if not declared and is_listed(model.provider, model.model) is False:
            yield Finding.at(
                "model",
                environment.models_file(project),
                f"pi does not list {model}, so its limits and prices are unknown.",
                f"Check the id, or declare the model in {PREFIX}MODEL_PROVIDERS.",
            )


def _on_companion(project: Project) -> Iterator[Finding]:
    if not project.has_companion:
        cause = (
            "The companion is missing. Without it, no run is recorded and no alert is sent. The "
            "bot recalls no older messages, and is not told who the members are, who wrote what, "
            "or that it is running a task."
        )
        if "DEFAULT_TIMEZONE" in only_by_companion(project) and not project.config.find("TZ"):
            cause += " Its clock is in UTC, and not in the project's time zone."
        yield Finding.at("companion", project.companion_dir, cause, INSTALL)
    elif companion.outdated_files(project.companion_dir):
        cause = "It is not this release's companion, so runs may get less than `inspect` shows."
        yield Finding.at("companion", project.companion_dir, cause, INSTALL)
    elif startup.loaded(project) is None:
        cause = "The companion is installed, but no host has started with it yet."
        fix = "Restart the host. If this stays, look for agent-entry in the host's log."
        yield Finding.at("companion", project.companion_dir, cause, fix)


def _on_notices(project: Project, spaces: list[str]) -> list[Finding]:
    """Report the notices in stored traces. They are advice, as no fix could clear a past run."""
    folder = str(project.traces_dir)
    try:
        files = newest_first(project.traces_dir, every_run=True)
    except NotADirectoryError:  # A finding, if it matters.
        return []
    except OSError as error:
        cause = f"The traces cannot be read ({error.strerror}), so their notices are not shown."
        return [Finding.at("notice", folder, cause, "Run this as the user who runs the host.")]
    by_code: dict[str, list[TraceFile]] = {}
    for file in files:
        for code in file.notices if file.run.space in (*spaces, "") else ():
            by_code.setdefault(code, []).append(file)
    return [
        Finding.at(
            "notice",
            folder,
            f"{counted(len(runs), 'run')} raised a notice like this, the last on "
            f"{runs[0].started:%Y-%m-%d at %H:%M} UTC: {runs[0].notices[code]}",
            "See those runs with `agent-entry traces list --notices`.",
            spaces=sorted({file.run.space for file in runs} - {""}),
        )
        for code, runs in sorted(by_code.items(), key=lambda pair: -len(pair[1]))[:_MOST_NOTICES]
    ]
