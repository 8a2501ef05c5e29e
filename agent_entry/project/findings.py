"""What will go wrong in a project. A run's own blocks supply most of it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from agent_entry.context.block import Block
from agent_entry.context.request import local_zone
from agent_entry.context.snapshot import Snapshot
from agent_entry.project.project import Project
from agent_entry.project.space import Space

_INSTALL = "Run `agent-entry install`, and restart the host."
_APPROVE = "run `agent-entry approve --space SPACE`."
_DRIFT = {
    "changed": ("It has changed since it was approved.", f"Undo that, or review it and {_APPROVE}"),
    "new": ("It is new since the last approval.", f"Delete it, or review it and {_APPROVE}"),
    "missing": ("It was approved, and is no longer sent.", f"Restore it, or {_APPROVE}"),
}
# By the start of a block's id.
_KINDS = ("episode", "skill", "instructions", "member_note", "memory", "agent", "approval")


@dataclass
class Finding:
    """One that names no spaces concerns the whole project."""

    kind: str
    file: str
    cause: str
    fix: str
    spaces: list[str] = field(default_factory=list)


def find_all(project: Project, spaces: list[str]) -> list[Finding]:
    merged: dict[tuple[str, str], Finding] = {}
    for space in spaces:
        # A global file is met once in each space, and reported once.
        for finding in _in_space(project, project.space(space)):
            merged.setdefault((finding.file, finding.cause), finding).spaces.append(space)
    findings = [*_in_settings(project), *_in_tracing(project), *merged.values()]
    for finding in findings:
        finding.file, finding.cause = map(project.shorten, (finding.file, finding.cause))
        if len(finding.spaces) == 1:
            finding.fix = finding.fix.replace("--space SPACE", f"--space {finding.spaces[0]}")
    return findings


def _in_space(project: Project, space: Space) -> Iterator[Finding]:
    snapshot = project.snapshot(space.id)
    agents = [agent.block for agent in snapshot.agents.values()]
    for block in snapshot.rules + snapshot.user + agents:
        yield from _in_block(block)
    if not space.setting("context.mode"):
        yield Finding(
            "history",
            str(project.database.path),
            "context.mode is unset, so the bot gets no history.",
            "In that space, have the bot run `mrctl config set context.mode context`. "
            "If no history is wanted, set it to `clear`.",
        )
    if space.exclusive:
        yield from _in_persona(project, snapshot)


def _in_block(block: Block) -> Iterator[Finding]:
    kind = next((kind for kind in _KINDS if block.id.startswith(kind)), "file")
    if block.why.fault:
        yield Finding(kind, block.source, block.why.cause, block.why.fix)
    if block.approval in _DRIFT:
        yield Finding("approval", block.source, *_DRIFT[block.approval])
    for flaw in block.flaws:
        yield Finding(kind, block.source, flaw.cause, flaw.fix)


def _in_persona(project: Project, snapshot: Snapshot) -> Iterator[Finding]:
    if not project.has_companion:
        cause = "persona.exclusive is set, but Mercury 0.9.0 ignores it without the companion."
        yield Finding("persona", str(project.database.path), cause, _INSTALL)
    if not any(block.id == "instructions.space" and block.sent for block in snapshot.rules):
        yield Finding(
            "persona",
            snapshot.inputs.workspace.source("AGENTS.md"),
            "persona.exclusive is set and this file gives no persona, so runs are refused.",
            "Write the persona there, or unset persona.exclusive.",
        )


def _in_settings(project: Project) -> Iterator[Finding]:
    """Names only: a value may be a secret."""
    config = project.config
    for line in config.unreadable_env_lines:
        cause = f"Line {line} is not NAME=value, so the host may skip or misread it."
        yield Finding("setting", str(config.env_file), cause, "Correct it, or start it with #.")
    for name, written in config.from_yaml.items():
        if winner := config.overriding(name):
            yield Finding(
                "setting",
                str(written.file),
                f"{written.name} has no effect, because {winner} overrides it.",
                "Remove one of the two, and restart the host.",
            )
    zone = config.find("TZ") or config.find("DEFAULT_TIMEZONE")
    if zone and local_zone(project.settings("TZ", "DEFAULT_TIMEZONE"))[1]:
        cause = f"{zone.name} names no known time zone, so the bot's clock is in UTC."
        yield Finding("setting", str(zone.file), cause, "Use a name such as Europe/Paris.")


def _in_tracing(project: Project) -> Iterator[Finding]:
    settings = project.settings("TRACE_RUNS", "TRACE_DIR")
    switch, folder = project.config.find("TRACE_RUNS"), project.config.find("TRACE_DIR")
    if not switch or not settings.trace_runs:
        return
    # Without the companion, only a variable reaches the container.
    arrives = project.has_companion or switch.file == project.config.env_file
    if folder and not _in_workspace(folder.text):
        yield Finding(
            "tracing",
            str(folder.file),
            f"{folder.name} lies outside the workspace, so each trace is lost with its container.",
            "Unset it, and let the companion keep the traces (`agent-entry install`).",
        )
    elif not project.has_companion and not (folder and arrives):
        cause = f"{switch.name} is on, but without the companion no trace is kept."
        yield Finding("tracing", str(switch.file), cause, _INSTALL)
    elif not folder and _is_no_folder(project.traces_dir):
        cause = "It is not a folder, so no trace is kept."
        yield Finding("tracing", str(project.traces_dir), cause, "Move it out of the way.")


def _in_workspace(trace_dir: str) -> bool:
    path = PurePosixPath(os.path.normpath(trace_dir))
    return path.parent.is_relative_to("/spaces") if path.is_absolute() else ".." not in path.parts


def _is_no_folder(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_dir()
