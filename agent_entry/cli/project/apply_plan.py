"""Decide what `apply` would change, and find what would stop it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from agent_entry.cli import diffs
from agent_entry.cli.project.applied import Applied
from agent_entry.cli.project.comparing import (
    Difference,
    SpaceComparison,
    in_manifest,
    is_past,
)
from agent_entry.cli.project.findings import Finding, shortened
from agent_entry.cli.project.profile_folder import SPACES, ProfileProject
from agent_entry.cli.project.secret_text import Secrets
from agent_entry.cli.project.space_contents import MOST_FILE_MB
from agent_entry.cli.project.space_file import Task
from agent_entry.cli.project.tasks import SYSTEM, Pair, moment
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import approval, guarded_files
from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.record import history_db

# Only the console's route sets these keys.
CONSOLE_KEYS = ("system_prompt", "persona.exclusive", "model.active")

# The folders in which agent-entry keeps its own records of a space.
_RECORDS = (history_db.FOLDER, guarded_files.FOLDER, approval.KEPT_FOLDER)


class Step(NamedTuple):
    space: str
    # `files`, `space`, `approval`, or a section of `space.yaml`; and the path or the key in it.
    section: str
    key: str
    # add, change or remove; name, for a task that is right but new to us; or approve.
    change: str
    # From the bot's text to the folder's.
    diff: list[str]


class Plan:
    """What `apply` would do now, what it would leave, and what stops it."""

    def __init__(self, profile: ProfileProject, spaces: list[str]) -> None:
        assert profile.live
        self.profile, self.live, self.spaces = profile, profile.live, spaces
        secrets = Secrets(self.live)
        self.differences = [
            one
            for space in spaces
            for one in SpaceComparison(profile, self.live, space, secrets).differences()
        ]
        self.steps = [
            Step(one.space, one.section, one.key, one.change, diffs.diff(*one.texts[::-1]))
            for one in self.differences
            if one.change
        ]
        self.steps += [step for space in spaces for step in self._bookkeeping(space)]
        left = (*in_manifest(profile, self.live, secrets), *self.differences)
        self.left = shortened(profile, (one.finding for one in left if not one.change))

    def afresh(self) -> "Plan":
        return Plan(ProfileProject(self.profile.folder, self.live.root), self.spaces)

    def refusals(self) -> list[Finding]:
        """Return all that is known to make a step fail."""
        profile = self.profile
        found = [
            Finding("setting", why.about(str(path)), [space])
            for space in self.spaces
            for path, why in (*profile.space_flaws(space), *self._unusable_files(space))
        ]
        for one in self.differences:
            found += (
                Finding("setting", why.about(why.source or one.notice.source), [one.space])
                for why in self._obstacles(one)
            )
        return shortened(profile, found)

    def pair(self, space: str, name: str) -> Pair:
        return next(pair for pair in self.profile.task_pairs[space] if pair.name == name)

    def _bookkeeping(self, space: str) -> Iterator[Step]:
        changed = {step.key for step in self.steps if step[:2] == (space, "tasks")}
        for name, _, kept, _ in self.profile.task_pairs[space]:
            if kept and name not in {*changed, kept.name}:
                yield Step(space, "tasks", name, "name", [])
        if Applied.read(self.live, space).approving:
            yield Step(space, "approval", "", "approve", [])

    def _unusable_files(self, space: str) -> Iterator[tuple[Path | str, Notice]]:
        folder = self.profile.folder / SPACES / space
        for parent, folders, _ in os.walk(folder):
            for link in filter(os.path.islink, (os.path.join(parent, one) for one in folders)):
                if "node_modules" not in link.split(os.sep):
                    yield link, Notice("It is a link to a folder.", "Put a copy there.")
        for path in (*self.profile.own_files(space), *self.profile.space_files[space].remove_files):
            if any(
                f"{path}/".startswith(f"{one}/") or one.startswith(f"{path}/") for one in _RECORDS
            ):
                cause = f"{path} would change agent-entry's own records of the space."
                yield folder, Notice(cause, "Take it out of the folder.")
        for file in self.profile.own_files(space).values():
            if not file.is_file() or file.stat().st_size > MOST_FILE_MB * MEGABYTE:
                cause = f"It is not a regular file of at most {MOST_FILE_MB} MB."
                yield file, Notice(cause, "Take it out of the folder, and copy it by hand.")

    def _file_obstacles(self, one: Difference) -> Iterator[Notice]:
        if one.notice.fault and one.key in self.profile.space_overlays(one.space):
            yield one.notice
        root = self.live.workspace(one.space)
        for path in (*guarded_files.folders_above(one.key), one.key) if one.change else ():
            if (root / path).is_symlink() or (path != one.key and (root / path).is_file()):
                cause = f"In the bot, {path} is a link or a file that is in the way."
                yield Notice(cause, "Remove it there, or take this out of the folder.")

    def _obstacles(self, one: Difference) -> Iterator[Notice]:
        file, live = self.profile.space_files[one.space], self.live
        if one.section == "files":
            yield from self._file_obstacles(one)
        elif not one.change:
            return
        elif one.section == "config" and one.key in CONSOLE_KEYS:
            if not live.config.get("API_SECRET"):
                cause = f"The host sets {one.key} only for a caller with its API secret."
                yield Notice(cause, "Run `agent-entry install` to make one, and restart the host.")
        elif one.section == "members":
            role = self.profile.space(one.space).role(one.key, live.admins)
            if role != (file.members or {})[one.key].role:
                cause = f"The host always gives {one.key} the role {role}."
                yield Notice(cause, "Give that role here, or change the host's list of admins.")
        elif one.section == "tasks" and (pair := self.pair(one.space, one.key)).wanted:
            yield from () if pair.kept else self._task_obstacles(one.space, one.key, pair.wanted)
            for old in pair.outdated:
                if old.may_be_another(pair.name, pair.wanted):
                    yield Notice(
                        f"The bot's task {old.id} has another prompt than '{pair.name}', and may "
                        "only share its number.",
                        f"Rename yours {old.name} to replace it, or anything else to keep both.",
                    )

    def _task_obstacles(self, space_id: str, name: str, task: Task) -> Iterator[Notice]:
        if not (task.cron or task.at):
            yield Notice(f"The task '{name}' has no schedule.", "Give it cron or at.")
        elif task.at and not moment(task, ""):
            cause = f"The task '{name}' has an at that is not an ISO time."
            yield Notice(cause, "Write it in the form 2040-01-25 17:00.")
        elif is_past(task, self.live):
            yield Notice(f"The time of the task '{name}' has passed.", "Give one in the future.")
        space = self.profile.space(space_id)
        role = space.role(task.created_by or SYSTEM, self.live.admins)
        if "tasks.create" not in space.permissions(role, self.live.profile)[0]:
            yield Notice(
                f"The task '{name}' runs as {task.created_by}, who may not create tasks.",
                "Set its created_by to someone who may, or to system. It then has their rights.",
            )


def label(step: Step) -> str:
    if step.section == "approval":
        return "what an earlier run applied"
    if step.section == "space":
        return "the space"
    return step.key if step.section == "files" else f"{step.section}.{step.key}"
