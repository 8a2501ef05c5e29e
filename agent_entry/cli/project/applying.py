"""Make the live spaces match a profile's folder.

Every step is derived from the present state, so a second run finishes what a first one left.
"""

import fcntl
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from agent_entry.cli.project import approving, memory_log
from agent_entry.cli.project.applied import Applied
from agent_entry.cli.project.apply_plan import CONSOLE_KEYS, Plan, Step, label
from agent_entry.cli.project.comparing import Difference, is_permission_list
from agent_entry.cli.project.config import DEFAULT_PORT, read_bytes
from agent_entry.cli.project.database import is_in_use
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.space_contents import SpaceContents
from agent_entry.cli.project.space_file import Task
from agent_entry.cli.project.tasks import SYSTEM, Pair, bots_zone, moment
from agent_entry.runtime.api import ApiError, HostApi
from agent_entry.runtime.early_settings import commas
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.mrctl.cli import request_in_any_zone
from agent_entry.runtime.mrctl.requests import path_segment
from agent_entry.runtime.prompt import guarded_files

_IN_THE_DATABASE = ("space", "config", "members", "preferences", "tasks")


class Outcome(NamedTuple):
    # Empty if every step was done, and the bot was then found to match.
    error: str
    done: Sequence[Step] = ()
    # A step that failed may still have changed something.
    has_begun: bool = False


def carry_out(shown: Plan, url: str | None) -> Outcome:
    """Take the steps of the plan that the operator was shown. `url` is the host's."""
    with _only_one_apply(shown.live):
        if (plan := shown.afresh()).steps != shown.steps:
            return Outcome("The bot or the folder has changed since this list was made.")
        return _Run(plan, url).finish()


class _Run:
    def __init__(self, plan: Plan, url: str | None) -> None:
        self._plan, self._live = plan, plan.live
        self._is_url_given = bool(url)
        self._url = url or f"http://127.0.0.1:{plan.live.config.get('PORT', DEFAULT_PORT)}"
        self._records = {space: Applied.read(plan.live, space) for space in plan.spaces}

    def finish(self) -> Outcome:
        plan = self._plan
        if error := _error_of(self._check_host):
            return Outcome(f"Preferences, config, roles and tasks need the host, but {error}")
        for space in {step.space for step in plan.steps if step.section == "files"}:
            with memory_log.changing(self._live, space):  # Raises while a run is in progress.
                pass
        drifted = {space: self._note_approvals(space) for space in plan.spaces}
        errors = [_error_of(self._take_steps)]
        after = plan.afresh()
        errors += [_error_of(partial(self._approve, after, one, drifted[one])) for one in drifted]
        # What counts as done is what the project now shows, whatever the host answered.
        remaining = {
            step[:3]: step
            for step in after.steps
            if step.section != "approval" or Applied.read(self._live, step.space).approving
        }
        errors += (
            f"Every change was accepted, but {label(one)} differs." for one in remaining.values()
        )
        done = [step for step in plan.steps if step[:3] not in remaining]
        return Outcome(next(filter(None, errors), ""), done, has_begun=True)

    def _check_host(self) -> None:
        """Another project's host would take our ids for those of its own tasks."""
        in_database = (one for one in self._plan.steps if one.section in _IN_THE_DATABASE)
        needing = {one.space for one in in_database if one.change != "name"}
        # A copy of a project has the original's port, secret and tasks.
        if needing and not (self._is_url_given or is_in_use(self._live.database.path)):
            raise EntryError("none is running on this project. Start it, or give --host.")
        for space in sorted(needing & {*self._live.space_ids()}):
            try:
                listed = self._listed_tasks(space)
            except ApiError as error:
                if error.status:
                    raise EntryError(f"it answered {error}. Check its API secret.") from None
                raise EntryError(f"{error}. Start it, or give --host.") from None
            if listed.keys() != self._live.task_names(space).keys():
                raise EntryError(
                    f"the one at {self._url} has other tasks than this project's database, so it "
                    "may be another project's. Check the port, or give --host."
                )

    def _take_steps(self) -> None:
        for step in (one for one in self._plan.steps if one.section in _IN_THE_DATABASE):
            try:
                self._take(step)
            except EntryError as error:
                raise EntryError(f"{label(step)} in {step.space} failed: {error}") from None
        for space in self._plan.spaces:
            if paths := [one.key for one in self._plan.steps if one[:2] == (space, "files")]:
                self._write(space, paths)

    def _take(self, step: Step) -> None:
        space, key = step.space, step.key
        file, request = self._plan.profile.space_files[space], self._api(space).request
        match step.section, step.change:
            case "space", _:
                request("GET", "/spaces/current")  # Any request creates its space.
            case "config", _:
                self._configure(space, key, (file.config or {})[key])
            case "members", "change" if (file.members or {})[key].role == "member":
                request("DELETE", f"/roles/{path_segment(key)}")
            case "members", _:
                role = (file.members or {})[key].role
                request("POST", "/roles", {"platformUserId": key, "role": role})
            case "preferences", "remove":
                request("DELETE", f"/prefs/{path_segment(key)}")
            case "preferences", _:
                request("PUT", "/prefs", {"key": key, "value": (file.preferences or {})[key]})
            case "tasks", _:
                self._settle_task(space, self._plan.pair(space, key))

    def _configure(self, space: str, key: str, value: str) -> None:
        request = self._api(space).request
        if is_permission_list(key):
            role = key.removeprefix("role.").removesuffix(".permissions")
            request("PUT", "/permissions", {"role": role, "permissions": commas(value)})
        else:
            console = f"/console/spaces/{path_segment(space)}" if key in CONSOLE_KEYS else ""
            request("PUT", f"{console}/config", {"key": key, "value": value})

    def _settle_task(self, space: str, pair: Pair) -> None:
        """Replace a task, which the host cannot change.

        The old one is paused first and deleted last. So wherever this stops, the two do not both
        run, and the next run still finds the fields that the folder leaves to the bot.
        """
        request, record = self._api(space).request, self._records[space]
        name, wanted, kept, outdated = pair
        running = [one for one in outdated if one.task.active] if wanted else []
        for one in running:
            request("POST", f"/tasks/{one.id}/pause")
        if wanted:
            was_cron = any(one.task.cron for one in outdated)
            try:
                row = kept.row if kept else self._create(space, wanted, is_new=not was_cron)
            except ApiError as error:
                for one in running if error.status and error.status < 500 else ():  # None was made.
                    request("POST", f"/tasks/{one.id}/resume")
                raise
            for named in (row, *(one.row for one in outdated)):
                record.name(named, name)
            record.save(self._live, space)
            if wanted.active != bool(row["active"]):
                request("POST", f"/tasks/{row['id']}/{'resume' if wanted.active else 'pause'}")
        for one in outdated:
            request("DELETE", f"/tasks/{one.id}")
            if record.tasks.pop(one.id, None):
                record.save(self._live, space)

    def _create(self, space: str, task: Task, *, is_new: bool) -> dict[str, Any]:
        """Create a task in its creator's name, as it runs with that caller's rights."""
        zone, before = bots_zone(self._live), self._listed_tasks(space)
        body: dict[str, object] = {"prompt": task.prompt, "silent": bool(task.silent)}
        if at := moment(task, zone):
            body["at"] = at.isoformat()
        else:
            # A task that had no zone must not move to the bot's, which the host may not share.
            name = task.timezone or (zone if is_new else "")
            body |= {"cron": task.cron, **({"timezone": name} if name else {})}
        request_in_any_zone(self._api(space, task.created_by or SYSTEM), "POST", "/tasks", body)
        for task_id, row in self._listed_tasks(space).items():
            if task_id not in before and row["prompt"].strip() == task.prompt.strip():
                return row
        raise EntryError("the host does not list the task that it has just accepted.")

    def _listed_tasks(self, space: str) -> dict[int, dict[str, Any]]:
        reply = self._api(space).request("GET", "/tasks")
        try:
            return {row["id"]: row for row in reply["tasks"]}
        except (KeyError, TypeError):
            raise EntryError(f"{self._url} is not a Mercury host. Give --host.") from None

    def _api(self, space: str, caller: str = SYSTEM) -> HostApi:
        return HostApi(self._url, caller, space, secret=self._live.config.get("API_SECRET"))

    def _write(self, space: str, paths: list[str]) -> None:
        live, own = SpaceContents(self._live, space), self._plan.profile.own_files(space)
        paths = [path for path in paths if not live.must_keep(path)]  # A run may just have ended.
        texts = {path: read_bytes(own[path]) if path in own else None for path in paths}
        executable = [path for path in paths if path in own and os.access(own[path], os.X_OK)]
        self._records[space].note_files(texts)
        self._records[space].save(self._live, space)
        try:
            memory_log.write_files(self._live, space, texts, executable)
        except EntryError as error:
            cause = str(error).removeprefix(memory_log.UNCHANGED)
            raise EntryError(f"The files of {space} failed: {cause}") from None
        for path in texts.keys() - own.keys():
            with suppress(OSError):  # It ends at the first folder that is not empty.
                for folder in reversed(guarded_files.folders_above(path)):
                    (live.workspace.root / folder).rmdir()

    def _note_approvals(self, space: str) -> set[str]:
        """Record what must be approved afterwards, and return the texts that have drifted."""
        if not approving.is_approved(self._live, space):
            return set()
        record = self._records[space]
        keys = {_approval_key(step) for step in self._plan.steps if step.space == space} - {""}
        if not keys <= {*record.approving}:
            record.approving = sorted({*record.approving, *keys})
            record.save(self._live, space)
        return approving.drifted_texts(self._live, space)

    def _approve(self, after: Plan, space: str, drifted: set[str]) -> None:
        """Approve what was applied, and nothing that someone else has changed."""
        record, file = self._records[space], after.profile.space_files[space]
        if not record.approving:
            return
        differing = {_approval_key(one) for one in after.differences if one.space == space}
        # One hash covers all preferences, and one all tasks, also those that the folder lacks.
        unlisted = {name for name in ("preferences", "tasks") if getattr(file, name) is None}
        doubtful = (differing | unlisted) & drifted | (differing - {*approving.STORED_TEXTS})
        if approving.is_approved(after.live, space):
            covered = {*approving.choices(after.live, space).values(), *approving.STORED_TEXTS}
            if keys := covered & {*record.approving} - doubtful:
                approving.approve(after.live, space, keys)
        record.approving = []
        record.save(self._live, space)


def _approval_key(step: Step | Difference) -> str:
    if step.section == "files":
        return f"space/{step.key}"
    if step.section in ("preferences", "tasks") and step.change != "name":
        return step.section
    return "space-prompt" if (step.section, step.key) == ("config", "system_prompt") else ""


def _error_of(work: Callable[[], None]) -> str:
    try:
        work()
    except (EntryError, OSError) as error:
        return f"{str(error).removesuffix('.')}."
    except KeyboardInterrupt:
        return "It was interrupted."
    return ""


@contextmanager
def _only_one_apply(project: Project) -> Iterator[None]:
    """Two at once would each create the new tasks."""
    descriptor = os.open(project.data_dir, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
