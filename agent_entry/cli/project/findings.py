"""Find the problems in a project that `check` reports. Most come from a run's own layers."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

from agent_entry.cli.diffs import since_approval
from agent_entry.cli.project import approving, environment, memory_log, spelling, startup
from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.database import Space
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.run_spec import build_spec, unmounted_instructions
from agent_entry.cli.project.run_vars import Variables
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.errors import EntryError, SettingError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.catalogue import retired_on
from agent_entry.runtime.prompt import approval, guarded_files, kinds, skills
from agent_entry.runtime.prompt.conversation import local_zone
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.prompt.instructions import END_EXCLUSIVE
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.snapshot import UNFINISHED, Inputs, Snapshot, take_snapshot
from agent_entry.runtime.record.history_db import FOLDER as HISTORY
from agent_entry.runtime.text import first_few, repair

INSTALL = "Run `agent-entry install`, and restart the host."
_APPROVE = "run `agent-entry approve --space SPACE`."
_DRIFT = {
    "changed": ("It has changed since it was approved.", f"Undo that, or review it and {_APPROVE}"),
    "new": ("It is new since the last approval.", f"Delete it, or review it and {_APPROVE}"),
    "missing": ("It was approved, and is no longer sent.", f"Restore it, or {_APPROVE}"),
}
_KEPT = (
    "Put the approved text back with `agent-entry approve --space SPACE --restore`, "
    f"or review this and {_APPROVE}"
)
_KINDS = ("episode", "skill", "instructions", "member_note", "memory", "agent", "approval")


class Finding(NamedTuple):
    """A row of `check`'s report: a problem, or a piece of advice. The notice's source is a file."""

    kind: str
    notice: Notice
    # Empty if it concerns the whole project.
    spaces: Sequence[str] = ()
    # From the approved or the profile's text to today's, as the lines of a unified diff.
    diff: Sequence[str] = ()
    # Advice only: a line for `.env`, which only the operator may add.
    line: str = ""

    @classmethod
    def at(cls, kind: str, file: Path | str, cause: str, fix: str, **more: Any) -> Self:
        return cls(kind, Notice(cause, fix, source=str(file)), **more)


def find_all(project: Project, spaces: list[str]) -> list[Finding]:
    """Return the findings for the project and these spaces.

    As a side effect, malformed settings are removed from `project.config`.
    """
    malformed = list(_set_aside_malformed(project))
    in_spaces = _in_spaces(project, spaces)
    findings = [
        *malformed,
        *_in_settings(project),
        *_in_models(project),
        *_in_network(project),
        *_in_tracing(project),
        *(
            Finding.at("restart", file, cause, "Restart the host to load it.")
            for file, cause in project.awaiting_restart
        ),
        *(Finding("instructions", notice, spaces) for notice in unmounted_instructions(project)),
        *in_spaces,
        *_in_global_skills(project, spaces),
    ]
    return shortened(project, findings)


def shortened(project: Project, findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings with their paths relative to the project."""
    return [one._replace(notice=one.notice.map_text(project.shorten)) for one in findings]


def _in_spaces(project: Project, spaces: list[str]) -> list[Finding]:
    # A global file is met once in each space, and reported once.
    merged: dict[tuple[str, ...], Finding] = {}
    for space in spaces:
        for finding in _in_space(project, project.space(space)):
            key = (finding.notice.source, finding.notice.cause, *finding.diff)
            first = merged.get(key, finding)
            merged[key] = first._replace(spaces=[*first.spaces, space])
    return list(map(_naming_its_space, merged.values()))


def _naming_its_space(finding: Finding) -> Finding:
    """Complete the command in a finding's fix, if the finding concerns only one space."""
    if len(finding.spaces) > 1:
        return finding
    fix = finding.notice.fix.replace("--space SPACE", f"--space {finding.spaces[0]}")
    return finding._replace(notice=replace(finding.notice, fix=fix))


def _in_space(project: Project, space: Space) -> Iterator[Finding]:
    inputs = build_spec(project, Variables(space=space.id)).inputs
    # Check the current files, even if runs are sent the approved text.
    settings = inputs.settings.model_copy(update={"context_drift": "notice"})
    snapshot = take_snapshot(replace(inputs, settings=settings), datetime.now(UTC), seconds_left=0)
    diffs = since_approval(inputs.global_dir, inputs.workspace, space.id)
    agents = [agent.layer for agent in snapshot.agents.values()]
    for layer in snapshot.rules + snapshot.user + agents:
        yield from _in_layer(layer, diffs.get(layer.source, []))
    yield from _in_approval(project, space, inputs)
    yield from _in_guard(inputs.workspace)
    yield from _in_pi_extensions(inputs)
    yield from _in_needs(project, snapshot)
    try:
        if project.hosted:
            memory_log.entries(memory_log.open_history(project.hosted, space.id), space.id)
    except EntryError as error:
        cause = "The history of memory cannot be read."
        yield Finding.at("memory", inputs.workspace.source(HISTORY), cause, str(error))
    for notice in environment.models_of(project, space)[1]:
        fix = "Add that model to the chain, or set model.active to one that is in it."
        yield Finding.at("setting", project.database.path, notice.cause, fix)
    if not space.setting("context.mode"):
        yield Finding.at(
            "history",
            project.database.path,
            "context.mode is unset, so the bot gets no history.",
            "Set it to `context`, in a profile's space.yaml or by having the bot run "
            "`mrctl config set context.mode context` there. "
            "If no history is wanted, set it to `clear`.",
        )
    if space.exclusive:
        yield from _in_persona(project, space, snapshot)


def _in_approval(project: Project, space: Space, inputs: Inputs) -> Iterator[Finding]:
    record, mode = approval.record_path(space.id), inputs.settings.context_drift
    if mode != "notice" and project.hosted and not inputs.global_dir.exists(record):
        cause = f"CONTEXT_DRIFT is {mode}, but without this record nothing is checked."
        fix = f"Review the space's files, and {_APPROVE}"
        yield Finding.at("approval", inputs.global_dir.source(record), cause, fix)
    for name, diff in approving.stored_drift(project, space, inputs).items():
        cause = f"The text of the {name} has changed since it was approved."
        fix = f"Undo that, or review it and run `agent-entry approve {name} --space SPACE`."
        yield Finding.at("approval", project.database.path, cause, fix, diff=diff)


def _in_guard(workspace: Mount) -> Iterator[Finding]:
    if guarded_files.is_unfinished(workspace):
        fix = "Send the bot any message in that space: its run undoes such a change first."
        yield Finding.at(
            "instructions", workspace.source(guarded_files.RECORD), UNFINISHED.cause, fix
        )
    if names := guarded_files.attempts(workspace):
        newest = first_few([repair(name) for name in reversed(names)], 3)
        yield Finding.at(
            "instructions",
            workspace.source(guarded_files.ATTEMPTS),
            f"Changes to the rules were undone during members' runs, and are kept here: {newest}.",
            "Read them, take back any edit of your own, and delete the folder.",
        )


def _in_pi_extensions(inputs: Inputs) -> Iterator[Finding]:
    cause = "It is a pi extension, and a run loads none, as it could read the provider's keys."
    fix = "Make it a skill with a script, or a Mercury extension. Or delete it."
    for mount, folder in (
        (inputs.workspace, ".pi/extensions"),
        (inputs.global_dir, ".pi/extensions"),
        (inputs.global_dir, "extensions"),
    ):
        with suppress(Unreadable):
            for name in mount.names(folder):
                path = f"{folder}/{name}"
                is_code = name.endswith((".ts", ".js", ".mjs")) or mount.is_folder(path)
                if is_code and name[0] != "." and name not in skills.TOOLING:
                    yield Finding.at("skill", mount.source(path), cause, fix)


def _in_needs(project: Project, snapshot: Snapshot) -> Iterator[Finding]:
    """Report skills and extensions that need a capability which the first model lacks.

    Fallback models are not checked, as a fallback may well be less capable.
    """
    settings = snapshot.inputs.settings
    lacks = [c.model_dump(exclude_defaults=True) for c in settings.model_chain_capabilities[:1]]
    declared = {layer.source: skills.needs(layer) for layer in snapshot.rules if layer.sent}
    declared |= {str(path): startup.extension_needs(path) for path in project.extensions.values()}
    for source, needs in declared.items():
        if unmet := [need for need in needs if lacks and need in lacks[0]]:
            cause = f"It needs {' and '.join(unmet)}, which {settings.chain[0]} lacks."
            yield Finding.at(
                "skill", source, cause, "Choose a model that has it, or remove the skill."
            )


def _in_layer(layer: Layer, diff: list[str]) -> Iterator[Finding]:
    kind = layer.kind.name if layer.kind.name in _KINDS else "file"
    if layer.why.fault:
        yield Finding(kind, layer.why.about(layer.source))
    if layer.approval in _DRIFT:
        cause, fix = _DRIFT[layer.approval]
        yield Finding.at("approval", layer.source, cause, _KEPT if diff else fix, diff=diff)
    for flaw in layer.flaws:
        yield Finding(kind, flaw.about(layer.source))


def _in_global_skills(project: Project, spaces: list[str]) -> Iterator[Finding]:
    for folder in startup.hand_placed_skills(project):
        yield Finding.at(
            "skill",
            folder / "SKILL.md" if (folder / "SKILL.md").is_file() else folder,
            "The host deletes this skill at its next start, as no extension has its folder's name.",
            "Move the folder into a space's .pi/skills or, for all spaces, into an extension.",
            spaces=list(spaces),
        )


def _in_persona(project: Project, space: Space, snapshot: Snapshot) -> Iterator[Finding]:
    if not project.has_companion:
        cause = "persona.exclusive is set, but Mercury 0.9.0 ignores it without the companion."
        yield Finding.at("persona", project.database.path, cause, INSTALL)
    written = any(one.kind is kinds.SPACE_INSTRUCTIONS and one.sent for one in snapshot.rules)
    if not written and not space.setting("system_prompt").strip():
        yield Finding.at(
            "persona",
            snapshot.inputs.workspace.source("AGENTS.md"),
            "The persona is exclusive, but neither this file nor the space's system_prompt defines "
            "one, so only admins get an answer.",
            f"Write the persona there. {END_EXCLUSIVE}",
        )


def _set_aside_malformed(project: Project) -> Iterator[Finding]:
    """Report each setting that would fail every run, and remove it so the rest can be checked."""
    config = project.config
    while True:
        try:
            environment.passed_settings(project)
            project.settings("MODEL_PROVIDERS")  # Read even where the host would drop it.
            environment.capabilities_of(project, environment.configured_models(project))
            return
        except SettingError as error:
            places = (config.from_env, config.from_yaml)
            faulty = [(p, name) for p in places for name in p if str(p[name]) == error.name]
            if not faulty:
                raise
            value = faulty[0][0].pop(faulty[0][1])
            cause = f"{value.name} is malformed, so every run fails: {error.problem}."
            yield Finding.at("setting", value.file, cause, "Correct it, and restart the host.")


def _in_models(project: Project) -> Iterator[Finding]:
    config = project.config
    for model in dict.fromkeys(environment.configured_models(project)):
        if day := retired_on(model.provider, model.model, datetime.now(UTC).date()):
            cause = f"Its provider retired {model} on {day}."
            yield Finding.at(
                "model", environment.models_file(project), cause, "Choose a newer model."
            )
    code = _extensions_code(project)
    for name, providers in environment.dropped_keys(project).items():
        if providers or name not in code:  # An extension may claim it for its own use.
            why = environment.why_dropped(project, name)
            yield Finding("setting", why.about(str(config.from_env[name].file)))


def _in_network(project: Project) -> Iterator[Finding]:
    config = project.config
    policy = config.get("AGENT_NETWORK").strip().lower()
    if policy == "open":
        return
    if policy not in ("", "off") and config.get("CONTAINER_RUNTIME").strip() == "runsc":
        cause = (
            f"{PREFIX}AGENT_NETWORK cannot be enforced under gVisor, so commands get only mrctl."
        )
        yield Finding.at("network", config.env_file, cause, "Set it to open, or do without gVisor.")
    for name in environment.network_additions(project):
        if name not in _extensions_code(project):
            cause = f"{PREFIX}{name} is dropped, as the host passes on only claimed variables."
            yield Finding.at("network", config.from_env[name].file, cause, INSTALL)


def _extensions_code(project: Project) -> str:
    return "".join(read_text(path / "index.ts") for path in project.extensions.values())


def _in_settings(project: Project) -> Iterator[Finding]:
    """Report ignored or misread settings, by name only, as a value may be a secret."""
    config = project.config
    for path, why in project.flaws():
        yield Finding("setting", why.about(str(path)))
    for name in environment.dropped_settings(project):
        cause = f"{PREFIX}{name} is dropped, as the host passes on only claimed variables."
        yield Finding.at("setting", config.env_file, cause, INSTALL)
    for name, meant in spelling.near_misses(project):
        value = config.from_env.get(name.removeprefix(PREFIX))
        cause = f"{name} is not a setting, but it is close to {meant}."
        fix = (
            "Rename it, and restart the host. If it is your own, name it in the skill that uses it."
        )
        yield Finding.at("setting", value.file if value else config.env_file, cause, fix)
    if (budget := config.find("MAX_DAY_COST_USD")) and not project.has_companion:
        cause = f"{budget.name} has no effect without the companion."
        yield Finding.at("setting", budget.file, cause, INSTALL)
    if retries := config.find("MODEL_RETRY_MAX_PER_LEG"):
        cause = f"{retries.name} has no effect, as the host gives every run its own value."
        fix = f"Rename it {PREFIX}MODEL_MAX_RETRIES_PER_LEG."
        yield Finding.at("setting", retries.file, cause, fix)
    switch = config.find("OVERRIDE_PI_SYSTEM_PROMPT")
    if switch and not switch.flaw and switch.text.lower() not in ("true", "1", "false", "0"):
        cause = f"{switch.name} is off, as the host takes only true or 1 for on."
        yield Finding.at("setting", switch.file, cause, "Write true or false.")
    for name, written in config.from_yaml.items():
        if winner := config.overriding(name):
            yield Finding.at(
                "setting",
                written.file,
                f"{written.name} has no effect, because {winner} overrides it.",
                "Remove one of the two, and restart the host.",
            )
    zone = config.find("TZ") or config.find("DEFAULT_TIMEZONE")
    if zone and local_zone(project.settings("TZ", "DEFAULT_TIMEZONE"))[1]:
        cause = f"{zone.name} names no known time zone, so the bot's clock is in UTC."
        yield Finding.at("setting", zone.file, cause, "Use a name such as Europe/Paris.")


def _in_tracing(project: Project) -> Iterator[Finding]:
    faults = environment.tracing_faults(project)
    for name, fault in faults.items():
        # A line that the host misreads has its own finding.
        if (value := project.config.find(name)) and not value.flaw:
            cause = f"{value.name} is malformed, so runs ignore it: {fault.problem}."
            yield Finding.at("tracing", value.file, cause, "Correct it, and restart the host.")
    switch, folder = project.config.find("TRACE_RUNS"), project.config.find("TRACE_DIR")
    if not switch or "TRACE_RUNS" in faults or not project.settings("TRACE_RUNS").trace_runs:
        return
    # Without the companion, only a variable reaches the container.
    passed = "TRACE_RUNS" in project.config.from_env and project.config.passes_all
    arrives = project.has_companion or passed
    if folder and not _in_workspace(folder.text):
        yield Finding.at(
            "tracing",
            folder.file,
            f"{folder.name} lies outside the workspace, so each trace is lost with its container.",
            "Unset it, and let the companion keep the traces (`agent-entry install`).",
        )
    elif not project.has_companion and not (folder and arrives):
        cause = f"{switch.name} is on, but without the companion no trace is kept."
        yield Finding.at("tracing", switch.file, cause, INSTALL)
    elif not folder and _is_no_folder(project.traces_dir):
        cause = "It is not a folder, so no trace is kept."
        yield Finding.at("tracing", project.traces_dir, cause, "Move it out of the way.")


def _in_workspace(trace_dir: str) -> bool:
    path = PurePosixPath(os.path.normpath(trace_dir))
    return path.parent.is_relative_to("/spaces") if path.is_absolute() else ".." not in path.parts


def _is_no_folder(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_dir()
