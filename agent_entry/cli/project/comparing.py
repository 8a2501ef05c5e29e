"""Compare a profile's folder with the live bot, for `check` and `apply`."""

import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from agent_entry.cli import diffs
from agent_entry.cli.documents import to_yaml
from agent_entry.cli.project.config import read_bytes
from agent_entry.cli.project.findings import Finding, shortened
from agent_entry.cli.project.profile_folder import MANIFEST, SPACE_FILE, SPACES, ProfileProject
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.secret_text import ENV_FILE, Secrets
from agent_entry.cli.project.space_contents import SpaceContents
from agent_entry.cli.project.space_file import Task
from agent_entry.cli.project.startup import files_in
from agent_entry.cli.project.tasks import SYSTEM, bots_zone, moment, stored_tasks
from agent_entry.runtime.early_settings import PREFIX, commas
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.text import decode

_APPLY_MANIFEST = "Run `mercury profiles apply` and restart the host, or change the folder."
_APPLY = "Run `agent-entry apply`, or take the bot's version into the folder."
_ADD_OR_REMOVE = "Add it to the folder, or list it under remove_{} in space.yaml."
_ADD = "Add it to the folder, with the value that it should have."
_MEMORY = (
    "The bot wrote it, or may have, so `apply` leaves it alone. Edit the bot's copy, or delete "
    "that if the folder's should replace it."
)
_PAST = "Its time has passed, so `apply` does not create it. Take it out of the folder."


class Difference(NamedTuple):
    notice: Notice
    # The folder's text and the bot's, with secrets masked. Both are empty if they cannot be shown.
    texts: tuple[str, str] = ("", "")
    space: str = ""
    # `files`, `space`, or a section of `space.yaml`; and the path or the key in it.
    section: str = ""
    key: str = ""
    # What `apply` does: add, change or remove. Empty if it leaves the difference.
    change: str = ""

    @property
    def finding(self) -> Finding:
        spaces = [self.space] if self.space else []
        return Finding("difference", self.notice, spaces, diffs.diff(*self.texts))


def differences(profile: ProfileProject, spaces: list[str]) -> list[Finding]:
    """Return `check`'s findings. Diffs go from the folder's text to the bot's."""
    if not (live := profile.live):
        return []
    secrets = Secrets(live)
    found = list(in_manifest(profile, live, secrets))
    for space in (space for space in profile.space_files if space in spaces):
        in_space = SpaceComparison(profile, live, space, secrets).differences()
        found += in_space if space in live.space_ids() else in_space[:1]
    return shortened(profile, (one.finding for one in found))


def in_manifest(profile: ProfileProject, live: Project, secrets: Secrets) -> Iterator[Difference]:
    manifest, both = str(profile.folder / MANIFEST), (profile.profile, live.profile)
    lists = (one.member_permissions and sorted(set(one.member_permissions)) for one in both)
    values = {"profile_prompt": (one.prompt or None for one in both), "member_permissions": lists}
    for name, (ours, theirs) in values.items():
        if ours != theirs:
            notice = Notice(f"{name} {_state(ours, theirs)}.", _APPLY_MANIFEST, source=manifest)
            yield Difference(notice, _texts(ours, theirs, secrets))
    pairs = {profile.agents_md: live.global_dir / "AGENTS.md"} if profile.agents_md else {}
    for name, source in profile.own_extensions.items():
        names = {*files_in(source), *files_in(live.extensions_dir / name)}
        pairs |= {source / path: live.extensions_dir / name / path for path in sorted(names)}
    for own, applied in pairs.items():
        old, new = (read_bytes(path) if path.exists() else None for path in (own, applied))
        if not _is_same_file(old, new):
            notice = Notice(f"It {_state(old, new)}: {applied}.", _APPLY_MANIFEST, source=str(own))
            yield Difference(notice, _file_texts(own, old, new, secrets))
    needed = {*profile.manifest.capabilities, *(one.name for one in profile.manifest.extensions)}
    for name in sorted(needed - profile.extensions.keys()):
        cause = f"It needs the extension {name}, which the bot does not have."
        yield Difference(Notice(cause, "Install that extension.", source=manifest))
    for one in profile.manifest.env:
        is_set = not one.key.startswith(PREFIX) or live.config.find(one.key.removeprefix(PREFIX))
        if one.required and not (is_set or one.default):
            cause = f"It needs {one.key}, which the bot's .env does not set."
            yield Difference(Notice(cause, "Set it, and restart the host.", source=manifest))


class SpaceComparison:
    def __init__(
        self, profile: ProfileProject, live: Project, space: str, secrets: Secrets
    ) -> None:
        self._profile, self._space, self._secrets = profile, space, secrets
        self._live, self._file = SpaceContents(live, space), profile.space_files[space]
        self._folder = profile.folder / SPACES / space

    def differences(self) -> list[Difference]:
        """Return the differences in the order in which `apply` makes them good.

        The host may refuse any config key, so those come first. Roles come before the tasks that
        are created in their holders' names.
        """
        parts = (self._itself, self._config, self._members, self._preferences, self._tasks)
        found = [one for part in (*parts, self._files) for one in part()]
        return [one._replace(space=self._space) for one in found]

    def _itself(self) -> Iterator[Difference]:
        if self._space not in self._live.project.space_ids():
            cause = f"The bot has no space '{self._space}'."
            fix = "Run `agent-entry apply` to create it, or rename the folder."
            notice = Notice(cause, fix, source=str(self._folder))
            yield Difference(notice, section="space", key=self._space, change="add")

    def _config(self) -> Iterator[Difference]:
        ours, live = self._file.config, self._live
        chosen = {key: value for key, value in live.config.items() if key not in live.seeded}
        theirs = chosen | {key: live.config[key] for key in ours or () if key in live.config}
        for key, value in (ours or {}).items():
            if is_permission_list(key) and {*commas(value)} == {*commas(theirs.get(key, "-"))}:
                theirs[key] = value
        return self._settings("config", ours, theirs, _ADD)

    def _members(self) -> Iterator[Difference]:
        """Compare the roles alone, as the host takes each name from the chat."""
        members = self._file.members
        ours = None if members is None else {id: {"role": one.role} for id, one in members.items()}
        roles = {row["id"]: row["role"] or "member" for row in self._live.members}
        # Everyone who writes in the chat becomes an ordinary member.
        notable = (id for id, role in roles.items() if role != "member" or id in (members or ()))
        return self._settings("members", ours, {id: {"role": roles[id]} for id in notable}, _ADD)

    def _preferences(self) -> Iterator[Difference]:
        theirs = dict(self._live.preferences)
        for key in self._file.remove_preferences:  # First, to make room.
            if key in theirs:
                yield self._value("preferences", key, None, theirs.pop(key))
        fix = _ADD_OR_REMOVE.format("preferences")
        yield from self._settings("preferences", self._file.preferences, theirs, fix)

    def _tasks(self) -> Iterator[Difference]:
        unpaired = {one.id: one for one in stored_tasks(self._live.project, self._space)}
        for name, wanted, kept, outdated in self._profile.task_pairs[self._space]:
            stored = [*outdated, kept] if kept else outdated
            unpaired = {id: one for id, one in unpaired.items() if one not in stored}
            if outdated or (wanted and not (kept and kept.task.active == wanted.active)):
                theirs = [_fields(one.task) for one in stored]
                is_over = wanted and not stored and is_past(wanted, self._profile)
                # The operator should see whose rights a new task gets.
                creator = {} if stored else {"created_by": SYSTEM}
                yield self._value(
                    "tasks",
                    name,
                    wanted and creator | _fields(wanted),
                    theirs if theirs[1:] else next(iter(theirs), None),
                    left=_PAST if is_over else "",
                )
        for one in unpaired.values() if self._file.tasks is not None else ():
            fix = _ADD_OR_REMOVE.format("tasks")
            yield self._value("tasks", one.name, None, _fields(one.task), left=fix)

    def _files(self) -> Iterator[Difference]:
        live, own = self._live, self._profile.own_files(self._space)
        removed = live.paths(self._file.remove_files)
        authored = (path for path in live.paths() if not live.is_memory(path))
        for path in sorted({*own, *removed, *authored}):
            file, source = self._folder / path, live.workspace.source(path)
            try:
                ours, theirs = read_bytes(file) if path in own else None, live.read(path)
            except Unreadable as error:
                yield Difference(error.why.about(source), section="files", key=path)
                continue
            is_removed = ours is None and path in removed
            is_absent = theirs is None and ours is not None and path != "AGENTS.md"
            if not _is_same_file(ours, theirs) or is_removed or is_absent:
                cause = f"It {_state(ours, theirs)}: {source}."
            elif (ours or b"").startswith(b"#!") and _may_run(file) and not _may_run(source):
                cause = f"It is not executable in the bot: {source}."
            else:
                continue
            left = "" if path in own or is_removed else _ADD_OR_REMOVE.format("files")
            left = _MEMORY if live.must_keep(path) else left
            yield Difference(
                Notice(cause, left or _APPLY, source=str(file)),
                _file_texts(file, ours, theirs, self._secrets),
                section="files",
                key=path,
                change="" if left else _change(ours, theirs),
            )

    def _settings(
        self, section: str, ours: Mapping[str, Any] | None, theirs: Mapping[str, Any], fix: str
    ) -> Iterator[Difference]:
        """Compare a section, unless the file lacks it. `fix` is for a key that only the bot has."""
        for key in () if ours is None else sorted({*ours, *theirs}):
            if ours is not None and _trimmed(ours.get(key)) != _trimmed(theirs.get(key)):
                left = "" if key in ours else fix
                yield self._value(section, key, ours.get(key), theirs.get(key), left)

    def _value(self, section: str, key: str, ours: Any, theirs: Any, left: str = "") -> Difference:
        """`left` is the fix for a difference that `apply` leaves."""
        cause, secrets = f"{section}.{key} {_state(ours, theirs)}.", self._secrets
        texts = [one for one in (ours, theirs) if isinstance(one, str)]
        is_secret = any(secrets.are_in_setting(key, one) for one in texts)
        return Difference(
            Notice(cause, left or _APPLY, source=str(self._folder / SPACE_FILE)),
            ("", "") if is_secret else _texts(ours, theirs, secrets),
            section=section,
            key=key,
            change="" if left else _change(ours, theirs),
        )


def is_permission_list(key: str) -> bool:
    return key.startswith("role.") and key.removeprefix("role.").endswith(".permissions")


def is_past(task: Task, project: Project) -> bool:
    at = moment(task, bots_zone(project))
    return at is not None and at <= datetime.now(UTC)


def _fields(task: Task) -> dict[str, Any]:
    return task.model_dump(exclude_none=True)


def _trimmed(value: object) -> object:
    """A YAML block ends in a newline, which the host need not store."""
    return value.strip() if isinstance(value, str) else value


def _state(ours: object, theirs: object) -> str:
    if ours is None or theirs is None:
        return "is only in the bot" if ours is None else "is missing from the bot"
    return "differs in the bot"


def _change(ours: object, theirs: object) -> str:
    return "remove" if ours is None else "add" if theirs is None else "change"


def _texts(ours: object, theirs: object, secrets: Secrets) -> tuple[str, str]:
    old, new = (
        secrets.masked(one if isinstance(one, str) else "" if one is None else to_yaml(one))
        for one in (ours, theirs)
    )
    return old, new


def _as_text(data: bytes | None) -> str | None:
    text, damaged = decode(data or b"")
    return None if damaged or "\0" in text else text


def _is_same_file(ours: bytes | None, theirs: bytes | None) -> bool:
    # The host makes an empty AGENTS.md, and git may have changed the line ends.
    return ours == theirs or ((text := _as_text(ours)) is not None and text == _as_text(theirs))


def _file_texts(
    file: Path, ours: bytes | None, theirs: bytes | None, secrets: Secrets
) -> tuple[str, str]:
    texts = _as_text(ours), _as_text(theirs)
    return ("", "") if None in texts or ENV_FILE.search(file.name) else _texts(*texts, secrets)


def _may_run(path: Path | str) -> bool:
    return os.access(path, os.X_OK)
