"""Name the bot's scheduled tasks, and pair them with those of a profile's `space.yaml`."""

from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

from agent_entry.cli.project.applied import Applied, prompt_hash
from agent_entry.cli.project.database import Row
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.space_file import SpaceFile, Task
from agent_entry.runtime.early_settings import find_zone
from agent_entry.runtime.mrctl.requests import other_names

# The host gives this caller every permission, and does not list it among a space's members.
SYSTEM = "system"


class StoredTask(NamedTuple):
    row: Row
    # Unique in its space. `dump` writes the task under this name.
    name: str
    # The name under which `apply` has recorded it, if any.
    applied_as: str | None

    @property
    def id(self) -> int:
        return int(self.row["id"])

    @property
    def task(self) -> Task:
        row, texts = self.row, ("cron", "at", "timezone", "created_by")
        return Task.model_validate(
            {"prompt": str(row["prompt"] or ""), "active": bool(row["active"])}
            | {"silent": bool(row.get("silent"))}
            | {field: str(row[field]) for field in texts if row.get(field)}
        )

    def may_be_another(self, name: str, wanted: Task) -> bool:
        """Whether nothing but its id ties it to the task that a profile has under `name`."""
        return name not in (self.name, self.applied_as) and not _has_prompt(self.task, wanted)


class Pair(NamedTuple):
    """A name in `space.yaml`, and the bot's tasks that answer to it."""

    name: str
    # With the fields that the file leaves to the bot filled in. None if it is to be removed.
    wanted: Task | None
    # The task that is as wanted, though it may need to be paused or resumed.
    kept: StoredTask | None
    outdated: list[StoredTask]


def stored_tasks(folder: Folder, space: str) -> list[StoredTask]:
    rows = folder.database.rows("SELECT * FROM tasks WHERE space_id = ? ORDER BY id", space)
    record, names = Applied.read(folder, space), dict[int, str]()
    for row in sorted(rows, key=lambda row: record.name_of(row) is None):
        name = record.name_of(row) or row["name"]
        if not name or name in names.values():
            # The id alone would also name an unrelated task of another project.
            name = f"task-{row['id']}-{prompt_hash(row)[:4]}"
        while name in names.values():
            name += "-again"
        names[row["id"]] = str(name)
    return [StoredTask(row, names[row["id"]], record.name_of(row)) for row in rows]


def pair_up(stored: list[StoredTask], file: SpaceFile, zone: str) -> list[Pair]:
    """Pair each task that the file has or removes with the bot's. `zone` is the bot's, or ""."""
    free, tasks = list(stored), file.tasks or {}
    own: dict[str, list[StoredTask]] = {name: [] for name in (*tasks, *file.remove_tasks)}
    for name_of in (attrgetter("applied_as"), _name_by_id, attrgetter("name")):
        unpaired = {name for name, found in own.items() if not found}
        for one in [one for one in free if name_of(one) in unpaired]:
            own[name_of(one)].append(one)
            free.remove(one)
    pairs = [Pair(name, None, None, own[name]) for name in dict.fromkeys(file.remove_tasks)]
    for name, task in tasks.items():
        # A task with no name of ours may be one that was renamed, or whose creation went unheard.
        equal = (one for one in (*own[name], *free) if _is_as_wanted(one.task, task, zone))
        kept = next(equal, None)
        free = [one for one in free if one is not kept]
        outdated = [one for one in own[name] if one is not kept]
        before = kept or next(iter(outdated), None)
        pairs.append(Pair(name, _completed(task, before.task) if before else task, kept, outdated))
    return pairs


def bots_zone(folder: Folder) -> str:
    return find_zone(folder.config.get("TZ"), folder.config.get("DEFAULT_TIMEZONE"))[0]


def moment(task: Task, zone: str) -> datetime | None:
    """Return the time of a one-off task, or None if `at` is not a time.

    Without an offset, it is in the task's zone, or else in `zone`, or else in this machine's.
    """
    with suppress(ValueError, OverflowError):
        at = datetime.fromisoformat((task.at or "").strip())
        name = find_zone(task.timezone or "", zone)[0]
        return at if at.tzinfo else at.replace(tzinfo=ZoneInfo(name)) if name else at.astimezone()
    return None


def _name_by_id(task: StoredTask) -> str:
    return "" if task.applied_as else f"task-{task.id}"


def _completed(task: Task, stored: Task) -> Task:
    schedule = {"cron": None, "at": None} if task.cron or task.at else {}
    return stored.model_copy(update=schedule | task.model_dump(exclude_none=True))


def _is_as_wanted(stored: Task, task: Task, zone: str) -> bool:
    wanted = _completed(task, stored)
    if wanted.at != stored.at and (moment(wanted, zone) or "") != moment(stored, ""):
        return False
    # The host applies a zone only to `cron`, and knows each zone under one of its names.
    is_moved = not wanted.at and wanted.timezone != stored.timezone
    if is_moved and stored.timezone not in other_names(wanted.timezone or ""):
        return False
    fields = attrgetter("cron", "silent", "created_by")
    return _has_prompt(stored, wanted) and fields(wanted) == fields(stored)


def _has_prompt(stored: Task, wanted: Task) -> bool:
    return stored.prompt.strip() == wanted.prompt.strip()
