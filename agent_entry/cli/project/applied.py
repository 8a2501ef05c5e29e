"""What `apply` remembers about a space from one run to the next. No container sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.database import Row
from agent_entry.cli.project.folder import Folder, publish
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.record.history_db import digest
from agent_entry.runtime.record.history_scan import is_memory

_FOLDER = "agent-entry/applied"


class TaskName(BaseModel):
    name: str
    # A task's prompt never changes, so this tells it from a later task that was given its id.
    prompt_sha256: str


class Applied(BaseModel):
    version: Literal[1] = 1
    # The names that a profile gave to tasks, by id. The host's API cannot name a task.
    tasks: dict[int, TaskName] = {}
    # The approval keys of what an unfinished run set out to change.
    approving: list[str] = []
    # The hashes of the knowledge and memory that came from a profile, and so not from the bot.
    knowledge: list[str] = []

    @classmethod
    def read(cls, folder: Folder, space: str) -> Self:
        path = _path(folder, space)
        try:
            return cls.model_validate_json(read_text(path)) if path.exists() else cls()
        except ValidationError:
            raise EntryError(
                f"{path} is damaged, or from a newer release. Upgrade agent-entry, or delete the "
                "file: `apply` then finds the tasks again by their prompts and schedules."
            ) from None

    def save(self, folder: Folder, space: str) -> None:
        publish(_path(folder, space), self.model_dump_json(indent=2) + "\n")

    def name_of(self, task: Row) -> str | None:
        known = self.tasks.get(task["id"])
        return known.name if known and known.prompt_sha256 == prompt_hash(task) else None

    def name(self, task: Row, name: str) -> None:
        self.tasks[task["id"]] = TaskName(name=name, prompt_sha256=prompt_hash(task))

    def note_files(self, texts: Mapping[str, bytes | None]) -> None:
        hashes = (digest(data) for path, data in texts.items() if data and is_memory(path))
        self.knowledge = sorted({*self.knowledge, *hashes})


def _path(folder: Folder, space: str) -> Path:
    return folder.data_dir / _FOLDER / f"{space}.json"


def prompt_hash(task: Row) -> str:
    return digest(str(task["prompt"] or "").encode(errors="replace"))
