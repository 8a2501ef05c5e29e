"""A profile's folder: Mercury's manifest, and our `space.yaml` for each space.

It is read as a project, either by itself or laid over a project as if it had been applied.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from agent_entry.cli.documents import Document, Keys, unknown_key
from agent_entry.cli.project import space_file
from agent_entry.cli.project.config import Profile, Value
from agent_entry.cli.project.database import Database, FirstDatabase, Row
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.space_contents import SpaceContents
from agent_entry.cli.project.space_file import SpaceFile, Task, blank_as
from agent_entry.cli.project.startup import files_in, skills_at_next_start
from agent_entry.cli.project.tasks import Pair, bots_zone, pair_up, stored_tasks
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import ROLE_DEFAULTS
from agent_entry.runtime.text import parse_yaml

MANIFEST = "mercury-profile.yaml"
SPACES, SPACE_FILE = "spaces", "space.yaml"

# The keys of the manifest's `defaults` that a run reads.
_DEFAULTS = ("model_provider", "model", "bot_username")
_WRITTEN_TABLES = (
    "spaces",
    "messages",
    "space_roles",
    "space_config",
    "space_preferences",
    "tasks",
)
_SPACE_ID = re.compile("[a-z0-9-]+")
# What the host's YAML parser takes for null, a boolean or a number, unless it is in quotes.
_NOT_TEXT = re.compile(
    r"|~|null|Null|NULL|true|True|TRUE|false|False|FALSE|0x[0-9a-fA-F]+|0o[0-7]+"
    r"|[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"
)


class Extension(BaseModel):
    name: str = Field(pattern=r"^[^/.][^/]*$")
    source: str

    @property
    def is_local(self) -> bool:
        """Whether the source is a relative path. The host copies only such extensions."""
        return self.source.startswith(("./", "../"))


class Variable(BaseModel):
    key: str
    required: bool = False
    default: str | None = None


class Manifest(BaseModel, extra="allow"):
    """Mercury's profile manifest. Unknown keys are allowed, as a later host may define more."""

    name: str = Field(pattern="^[a-z0-9-]+$")
    description: str = ""
    version: str = ""
    agents_md: Annotated[str | None, blank_as(None)] = None
    profile_prompt: Annotated[str | None, blank_as(None)] = None
    member_permissions: Annotated[list[str] | None, blank_as(None)] = None
    extensions: Annotated[list[Extension], blank_as([])] = []
    capabilities: Annotated[list[str], blank_as([])] = []
    env: Annotated[list[Variable], blank_as([])] = []
    defaults: Annotated[dict[str, Any], blank_as({})] = {}


def open_project(project: Path | None, profile: Path | None) -> Project:
    """Open the project that `--project` and `--profile` name. Either may be None."""
    if profile is None and project and _is_profile(Path.cwd()) and not _is_profile(_real(project)):
        profile = Path()
    if profile is not None:
        return ProfileProject(_real(profile), Project.open(project).root if project else None)
    folder = _real(project or Path())
    return ProfileProject(folder, None) if _is_profile(folder) else Project.open(project)


def _is_profile(folder: Path) -> bool:
    """Return whether the folder is only a profile.

    Once a host has been started in a profile's folder, the folder counts as an ordinary project.
    """
    return (folder / MANIFEST).is_file() and not Project(folder).data_dir.is_dir()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


class ProfileProject(Project):
    def __init__(self, folder: Path, live: Path | None) -> None:
        """Read the profile in `folder`, laid over the project at `live`.

        Without `live`, the settings come from the folder's own `.env`.
        """
        if not (folder / MANIFEST).is_file():
            raise UsageError(f"{folder} has no {MANIFEST}. Give --profile a profile's folder.")
        super().__init__(live or folder)
        self.folder, self.live = folder, Project(live) if live else None
        self._document = Document.read(folder / MANIFEST)
        self.manifest = manifest = self._document.as_model(Manifest)
        self.agents_md = (
            self._named(manifest.agents_md, "agents_md") if manifest.agents_md else None
        )
        self.own_extensions = {
            one.name: self._named(one.source, "extensions", index)
            for index, one in enumerate(manifest.extensions)
            if one.is_local
        }
        for misnamed in folder.glob(f"{SPACES}/*/space.yml"):
            raise UsageError(f"{misnamed} is not read. Rename it {SPACE_FILE}.")
        found = (path for path in sorted(folder.glob(f"{SPACES}/*/")) if path.name[0] != ".")
        self._space_documents = {
            path.name: Document.read(file) if os.path.lexists(file := path / SPACE_FILE) else None
            for path in found
        }
        self.space_files = {
            name: document.as_model(SpaceFile) if document else SpaceFile(version="1")
            for name, document in self._space_documents.items()
        }
        if not live:
            self.config = replace(self.config, from_yaml=self._defaults() | self.config.from_yaml)

    @cached_property
    def database(self) -> Database:
        """A private copy of the database, with the profile's spaces written into it.

        The writes go to temporary tables without constraints, which shadow the host's tables.
        """
        pairs, live_spaces = self.task_pairs, self.live.space_ids() if self.live else []
        database = self.live.database if self.live else FirstDatabase(self.folder / SPACES)
        if self.live:
            del self.live.database  # The live project then loads its own, unchanged copy.
        elif self.space_files and "main" not in self.space_files:
            database.rows("DELETE FROM spaces")
        for table in _WRITTEN_TABLES:
            database.rows(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table}")
        columns = {row["name"] for row in database.rows("PRAGMA temp.table_info(tasks)")}
        for column in Task.model_fields.keys() - columns:
            database.rows(f"ALTER TABLE temp.tasks ADD {column}")
        for space, file in self.space_files.items():
            _lay_over(database, space, file, with_history=space not in live_spaces)
            _lay_tasks_over(database, space, pairs[space])
        return database

    @cached_property
    def task_pairs(self) -> dict[str, list[Pair]]:
        """For each space, the tasks that the folder names, paired with the live bot's."""
        return {
            space: pair_up(
                stored_tasks(self.live, space) if self.live else [], file, bots_zone(self)
            )
            for space, file in self.space_files.items()
        }

    def task_names(self, space: str) -> dict[int, str]:
        kept = {pair.kept.id: pair.name for pair in self.task_pairs.get(space, ()) if pair.kept}
        return super().task_names(space) | kept

    @property
    def is_new(self) -> bool:
        return bool(self.live and self.live.is_new)

    @cached_property
    def profile(self) -> Profile:
        manifest = self.manifest
        return Profile.model_validate(
            {
                "profilePrompt": manifest.profile_prompt,
                "memberPermissions": manifest.member_permissions,
            }
        )

    @cached_property
    def extensions(self) -> dict[str, Path]:
        return (self.live.extensions if self.live else {}) | self.own_extensions

    @property
    def hosted(self) -> Project | None:
        return self.live

    @property
    def has_companion(self) -> bool:
        return self.live.has_companion if self.live else True

    @cached_property
    def global_overlays(self) -> Mapping[str, Path | None]:
        return skills_at_next_start(self) | (
            {"AGENTS.md": self.agents_md} if self.agents_md else {}
        )

    def workspace(self, space: str) -> Path:
        return self.live.workspace(space) if self.live else self.folder / SPACES / space

    def space_overlays(self, space: str) -> Mapping[str, Path | None]:
        if not self.live:
            return {SPACE_FILE: None}
        removed: list[str] = []
        if (file := self.space_files.get(space)) and file.remove_files:
            live = SpaceContents(self.live, space)
            removed = [one for one in live.paths(file.remove_files) if not live.must_keep(one)]
        return {**dict.fromkeys(removed), **self.own_files(space)}

    def own_files(self, space: str) -> dict[str, Path]:
        """Return the workspace files that the profile has for this space, keyed by path."""
        root = self.folder / SPACES / space
        files = {name: path for name, path in files_in(root).items() if name != SPACE_FILE}
        for path in files.values():
            if not path.resolve().is_relative_to(root.resolve()) or not path.exists():
                raise UsageError(f"{path} is a link that leads out of its space. Put a copy there.")
        return files

    def sources(self, space: str) -> dict[str, str]:
        file, path = self.space_files.get(space), str(self.folder / SPACES / space / SPACE_FILE)
        is_ours = {
            "preferences": file and file.preferences,
            "members": file and file.members,
            "tasks": file and file.tasks,
            "host.space": file and "system_prompt" in (file.config or {}),
        }
        in_file = {layer: path for layer, ours in is_ours.items() if ours or not self.live}
        return in_file | {"host.profile": str(self._document.path)}

    def flaws(self) -> Iterator[tuple[Path, Notice]]:
        yield from super().flaws()
        for key in self.manifest.model_extra or ():
            cause = f"{unknown_key(key, list(Manifest.model_fields))}."
            yield (
                self._document.path,
                Notice(cause, "Mercury 0.9.0 does not use it.", code="manifest_key"),
            )
        for keys in _not_texts(self._document):
            cause = f"Line {self._document.lines.get(keys, 1)}: the host refuses the manifest, as "
            cause += f"{keys[-1]} is not text."
            fix = "Put the value in quotes, or remove the key."
            yield self._document.path, Notice(cause, fix, code="host_refuses")
        yield from _lost_text(self._document)
        for space in self.space_files:
            yield from self.space_flaws(space)

    def space_flaws(self, space: str) -> Iterator[tuple[Path, Notice]]:
        """Yield the mistakes in a space's folder, any of which stops `apply`."""
        file, folder = self.space_files[space], self.folder / SPACES / space
        is_live = self.live and space in self.live.space_ids()
        if not (is_live or _SPACE_ID.fullmatch(space)):
            cause = f"The host refuses '{space}' as the id of a space."
            fix = "Rename the folder, with only lower-case letters, digits and hyphens."
            yield folder, Notice(cause, fix, code="host_refuses")
        known = {*ROLE_DEFAULTS, *(self.live.space(space).roles if self.live and is_live else ())}
        for role in sorted({one.role for one in (file.members or {}).values()} - known):
            if f"role.{role}.permissions" not in (file.config or {}):
                cause = f"The role '{role}' has no permissions."
                fix = f"Check its name, or set role.{role}.permissions under config."
                yield folder / SPACE_FILE, Notice(cause, fix, code="unknown_role")
        for refusal in self._refusals(space):
            yield folder / SPACE_FILE, replace(refusal, code="host_refuses")
        if document := self._space_documents[space]:
            yield from _lost_text(document)

    def _refusals(self, space: str) -> Iterator[Notice]:
        """Apply the host's rules to the values that it does not have yet."""
        file, live = self.space_files[space], self.live and SpaceContents(self.live, space)
        preferences, config = (live.preferences, live.config) if live else ({}, {})
        for key, value in (file.preferences or {}).items():
            if value != preferences.get(key):
                yield from space_file.preference_refusals(key, value)
        after = {*preferences, *(file.preferences or ())} - {*file.remove_preferences}
        if len(after) > (most := space_file.MOST_PREFERENCES) and after - preferences.keys():
            cause = f"The space would have {len(after)} preferences, and the host allows {most}."
            yield Notice(cause, "Merge some, or list the bot's old ones under remove_preferences.")
        for key, value in (file.config or {}).items():
            if value != config.get(key):
                yield from space_file.config_refusals(key, value)
        for name, wanted, kept, _ in self.task_pairs[space]:
            if wanted and not kept:
                yield from space_file.task_refusals(name, wanted)

    def caveats(self) -> list[Notice]:
        absent = [one for one in self.manifest.extensions if one.name not in self.extensions]
        return super().caveats() + [
            Notice(
                f"The extension {one.name} is not in the folder, so its skill is left out. "
                "The host copies only a source that begins with ./ or ../.",
                code="extension_absent",
            )
            for one in absent
        ]

    def _named(self, name: str, *keys: str | int) -> Path:
        """Resolve a manifest path. Raise if it is missing, as the host would skip it silently."""
        path = Path(os.path.normpath(self.folder / name))
        if not (os.path.isfile if keys == ("agents_md",) else os.path.isdir)(path):
            raise UsageError(
                f"{self._document.place(keys)}: {path} is missing. Correct the path, or add it."
            )
        return path

    def _defaults(self) -> dict[str, Value]:
        path, manifest = self._document.path, self.manifest
        of_variables = {
            one.key.removeprefix(PREFIX): Value(one.default, path, one.key)
            for one in manifest.env
            if one.default and one.key.startswith(PREFIX)
        }
        return of_variables | {
            key.upper(): Value(str(manifest.defaults[key]), path, f"defaults.{key}")
            for key in _DEFAULTS
            if key in manifest.defaults
        }


def _not_texts(manifest: Document) -> list[Keys]:
    """Return the places where the host needs a string, and will read something else."""

    def marked(scalar: Any) -> str:
        is_text = scalar.style or scalar.tag or not _NOT_TEXT.fullmatch(scalar.value)
        return str(scalar.value) if is_text else f"\0{scalar.value}"

    content = parse_yaml(manifest.text, scalar=marked)
    values: dict[Keys, str] = {(key,): content.get(key, "") for key in ("version", "agents_md")}
    for index, row in enumerate(rows if isinstance(rows := content.get("env"), list) else ()):
        values["env", index, "default"] = row.get("default", "")
    return [keys for keys, value in values.items() if value.startswith("\0")]


def _lost_text(document: Document) -> Iterator[tuple[Path, Notice]]:
    for notice in document.notices:
        cause = str(notice).removeprefix(f"{document.path}, ").capitalize()
        yield document.path, Notice(cause, code=notice.code)


def _lay_over(database: Database, space: str, file: SpaceFile, *, with_history: bool) -> None:
    def put(table: str, key: str, row: Row) -> None:
        database.rows(f"DELETE FROM {table} WHERE space_id = ? AND {key} = ?", space, row[key])
        _insert(database, table, row | {"space_id": space})

    if not database.rows("SELECT id FROM spaces WHERE id = ?", space):
        _insert(database, "spaces", {"id": space})
    for said in file.history if with_history else ():
        at = round(said.at.replace(tzinfo=said.at.tzinfo or UTC).timestamp() * 1e3)
        row = {"role": said.role, "content": said.content}
        put("messages", "id", {"id": _next_id(database, "messages"), "created_at": at, **row})
    for key, value in (file.config or {}).items():
        put("space_config", "key", {"key": key, "value": value, "updated_by": "profile"})
    for key in file.remove_preferences:
        database.rows("DELETE FROM space_preferences WHERE space_id = ? AND key = ?", space, key)
    for key, value in (file.preferences or {}).items():
        put("space_preferences", "key", {"key": key, "value": value})
    for caller, member in (file.members or {}).items():
        query = "SELECT * FROM space_roles WHERE space_id = ? AND platform_user_id = ?"
        # A member of the file has been there for all of its history, and so may recall it.
        new = {"platform_user_id": caller} | ({"created_at": 0} if with_history else {})
        stored = next(iter(database.rows(query, space, caller)), new)
        name = {"display_name": member.name} if member.name else {}
        put("space_roles", "platform_user_id", stored | name | {"role": member.role})


def _lay_tasks_over(database: Database, space: str, pairs: list[Pair]) -> None:
    for name, wanted, kept, outdated in pairs:
        task_id = outdated[0].id if outdated else _next_id(database, "tasks")
        for one in outdated:
            database.rows("DELETE FROM tasks WHERE id = ?", one.id)
        if wanted and kept:  # It keeps its spelling, or `check` would report drift since approval.
            database.rows("UPDATE tasks SET active = ? WHERE id = ?", wanted.active, kept.id)
        elif wanted:
            row = {"id": task_id, "space_id": space, "name": name}
            _insert(database, "tasks", row | wanted.model_dump())


def _insert(database: Database, table: str, row: Row) -> None:
    places = ", ".join("?" * len(row))
    database.rows(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({places})", *row.values())


def _next_id(database: Database, table: str) -> int:
    return int(database.rows(f"SELECT ifnull(max(id), 0) + 1 AS id FROM {table}")[0]["id"])
