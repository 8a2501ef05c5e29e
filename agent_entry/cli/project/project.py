"""Find a project, and the space, caller or task that a person means."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from agent_entry.cli.project import environment, startup
from agent_entry.cli.project.database import Row, Space
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.project.tasks import stored_tasks
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.conversation import SILENT
from agent_entry.runtime.text import first_few, repair

_LISTED = 30
_USUAL_SPACE = "main"
_STRANGER = "new-member"
# In place of a space's id: config for every space.
_ALL = "@global"
_REGISTERED = "agent-entry."


class OptionNames(NamedTuple):
    """How messages name the user's choices: as flags, or as the keys of a test case."""

    space: str = "--space"
    caller: str = "--as"
    task: str = "--task"


class Project(Folder):
    options = OptionNames()

    @classmethod
    def open(cls, directory: Path | None) -> Self:
        root = Path(os.path.realpath(os.path.expanduser(directory or ".")))
        advice = "Give --project the folder from which the host is started."
        if not root.is_dir():
            raise UsageError(f"{root} is not a folder. {advice}")
        project = cls(root)
        config = project.config
        if not (config.from_env or config.yaml_file.is_file() or project.data_dir.is_dir()):
            raise UsageError(
                f"{root} is not a Mercury project: it has no mercury.yaml, no .mercury folder "
                f"and no .env with MERCURY_ settings. {advice}"
            )
        return project

    def space_ids(self) -> list[str]:
        rows = self.database.rows("SELECT id FROM spaces WHERE id NOT IN ('', ?) ORDER BY id", _ALL)
        return [row["id"] for row in rows]

    def space(self, space_id: str | None) -> Space:
        """Return the space with this id or, for None, the project's only space."""
        known = self.space_ids()
        if space_id is None and len(known) == 1:
            space_id = known[0]
        if space_id is None or space_id not in known:
            problem = "Name a space" if space_id is None else f"There is no space '{space_id}'"
            raise UsageError(f"{problem}. {_choices(self.options.space, known)}")
        # Unlike the host's own keys, one that an extension registers has defaults.
        rows = self.database.rows("SELECT key, value FROM space_config WHERE space_id = ?", _ALL)
        defaults = self.config.extension_defaults | {row["key"]: row["value"] for row in rows}
        ours = {key: value for key, value in defaults.items() if str(key).startswith(_REGISTERED)}
        return Space(self.database, space_id, ours)

    def flaws(self) -> Iterator[tuple[Path, Notice]]:
        yield from super().flaws()
        value = self.config.find("MODEL_CAPABILITIES")
        if value and not (value.flaw or environment.capabilities_override(self)):
            cause = f"{value.name} is malformed, so the host ignores it."
            fix = 'Give true or false for each, as in {"tools": false}, and restart the host.'
            yield value.file, Notice(cause, fix, code="setting_ignored")

    def resolve(self, given: Variables) -> tuple[Space, Variables, list[Notice]]:
        """Return the space, and `given` with its caller, name and message filled in.

        The notices say what was assumed.
        """
        if given.task is not None:
            task = self._task(given.task, given.space)
            paused = Notice(f"Task {given.task} is paused, so it does not run.", code="task_paused")
            space, notices = self.space(task["space_id"]), [] if task["active"] else [paused]
            found = {
                "caller": task["created_by"] or "system",
                "message": task["prompt"] or "",
                "scheduled": given.scheduled or _as_scheduled(task),
            }
        else:
            space, notices = self._space_or_usual(given.space)
            caller, about_caller = self._caller(space, given.caller and repair(given.caller))
            notices += about_caller
            stored = space.member(caller).get("name") or None
            found = {"caller": caller, "name": stored if given.name is None else given.name}
        if given.scheduled:  # A run with an author's name counts as a chat message.
            found["name"] = ""
        return space, given.model_copy(update=found), notices

    def task_names(self, space: str) -> dict[int, str]:
        """Return the names that a profile has for a space's tasks, by id."""
        return {task.id: task.name for task in stored_tasks(self, space)}

    def lasting_place(self, source: str) -> str:
        """Return the file to edit so that a change survives a restart, relative to the project."""
        return self.shorten(startup.skill_origin(self, source).get("source", source))

    def as_edited(self, layer: LayerRecord) -> LayerRecord:
        """Return the layer with its `lasting_place` as the source, and that file's owner."""
        place = {"source": self.lasting_place(layer.source)}
        return layer.model_copy(update=startup.skill_origin(self, layer.source) | place)

    @cached_property
    def awaiting_restart(self) -> list[startup.Waiting]:
        return startup.waiting(self.hosted)

    def _space_or_usual(self, space: str | None) -> tuple[Space, list[Notice]]:
        if space is not None or len(known := self.space_ids()) < 2:
            return self.space(space), []
        space = _USUAL_SPACE if _USUAL_SPACE in known else known[0]
        choices = _choices(self.options.space, known)
        notice = Notice(f"No space was named, so this is {space}. {choices}", code="default_space")
        return self.space(space), [notice]

    def _caller(self, space: Space, caller: str | None) -> tuple[str, list[Notice]]:
        stored = [row["id"] for row in space.members if row["id"]]
        known = list(dict.fromkeys([*stored, *self.admins]))
        choices = _choices(self.options.caller, [*known, "system"])
        if caller and (caller in known or space.role(caller, self.admins) != "member"):
            return caller, []
        if caller:
            return caller, [
                Notice(
                    f"{caller} is unknown here, so counts as a new member. {choices}",
                    code="unknown_caller",
                )
            ]
        # Most messages come from ordinary members, who also get the least.
        ordinary = [name for name in known if space.role(name, self.admins) == "member"]
        caller = [*ordinary, _STRANGER][0]
        return caller, [
            Notice(
                f"No caller was named, so this is a message from {caller}. {choices}",
                code="default_caller",
            )
        ]

    def _task(self, task_id: int | str, space: str | None) -> Row:
        tasks = self.database.rows("SELECT * FROM tasks ORDER BY id")
        names = {space: self.task_names(space) for space in {row["space_id"] for row in tasks}}
        named = [row for row in tasks if task_id == names[row["space_id"]][row["id"]]]
        named += [row for row in tasks if task_id in (row["id"], row["name"], f"task-{row['id']}")]
        # Several spaces may have a task of one name.
        usual = (row for row in named if row["space_id"] == (space or _USUAL_SPACE))
        task = next(usual, named[0] if named else None)
        if task is None:
            choices = _choices(self.options.task, [_task_label(row) for row in tasks])
            raise UsageError(f"There is no task {task_id}. {choices}")
        if space not in (None, task["space_id"]):
            raise UsageError(
                f"Task {task_id} belongs to the space '{task['space_id']}'. "
                f"Leave out {self.options.space}."
            )
        return task


def _as_scheduled(task: Row) -> str:
    """Return SCHEDULED_TASK, as the companion gives it."""
    return f"{SILENT if task.get('silent') else ''}{task['id']} {task['name'] or ''}".strip()


def _task_label(task: Row) -> str:
    return f"{task['id']} ({task['name'] or (task['prompt'] or '')[:30]}, in {task['space_id']})"


def _choices(flag: str, names: list[str]) -> str:
    if not names:
        return "This project has none yet."
    return f"Choices for {flag}: {first_few(names, _LISTED)}."
