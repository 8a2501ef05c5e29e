"""A profile's folder: Mercury's manifest, and our `space.yaml` for each space.

It is read as a project, either by itself or laid over a project as if it had been applied.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from agent_entry.cli.documents import Document, Strict, Time, unknown_key
from agent_entry.cli.project.config import Profile, Value
from agent_entry.cli.project.database import Database, FirstDatabase, Row
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.startup import files_in, skills_at_next_start
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import ROLE_DEFAULTS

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


def _blank_as(empty: Any) -> BeforeValidator:
    """Return a validator that turns a blank or null YAML value into `empty`.

    The parser reads a key with nothing after it as an empty string.
    """
    return BeforeValidator(lambda value: empty if value in ("", "~", "null") else value)


def _text_as(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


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
    agents_md: Annotated[str | None, _blank_as(None)] = None
    profile_prompt: Annotated[str | None, _blank_as(None)] = None
    member_permissions: Annotated[list[str] | None, _blank_as(None)] = None
    extensions: Annotated[list[Extension], _blank_as([])] = []
    capabilities: Annotated[list[str], _blank_as([])] = []
    env: Annotated[list[Variable], _blank_as([])] = []
    defaults: Annotated[dict[str, Any], _blank_as({})] = {}


class SpaceMember(Strict):
    name: str | None = None
    role: str = "member"


class Task(Strict):
    prompt: str
    cron: str | None = None
    at: str | None = None
    active: bool = True
    created_by: str | None = None


class Message(Strict):
    role: Literal["user", "assistant", "ambient"]
    content: str
    at: Time


class SpaceFile(Strict):
    """A space's rows in the host's database. A section that is None is left to the host."""

    version: Literal["1"]
    preferences: Annotated[dict[str, str] | None, _blank_as({})] = None
    config: Annotated[dict[str, str] | None, _blank_as({})] = None
    # Keyed by member id or task name. A plain string is the member's role, or the task's prompt.
    members: Annotated[
        dict[str, Annotated[SpaceMember, _text_as("role")]] | None, _blank_as({})
    ] = None
    tasks: Annotated[dict[str, Annotated[Task, _text_as("prompt")]] | None, _blank_as({})] = None
    history: Annotated[list[Message], _blank_as([])] = Field([])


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
        database = self.live.database if self.live else FirstDatabase(self.folder / SPACES)
        if self.live:
            del self.live.database  # The live project then loads its own, unchanged copy.
        elif self.space_files:
            database.rows("DELETE FROM spaces")
        for table in _WRITTEN_TABLES:
            database.rows(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table}")
        for space, file in self.space_files.items():
            _lay_over(database, space, file)
        return database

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
        return self.space_contents(space) if self.live else {SPACE_FILE: None}

    def space_contents(self, space: str) -> dict[str, Path]:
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
        for name, file in self.space_files.items():
            live = (
                self.live.space(name).roles if self.live and name in self.live.space_ids() else ()
            )
            known = {*ROLE_DEFAULTS, *live}
            for role in sorted({one.role for one in (file.members or {}).values()} - known):
                if f"role.{role}.permissions" not in (file.config or {}):
                    cause = f"The role '{role}' has no permissions."
                    fix = f"Check its name, or set role.{role}.permissions under config."
                    yield (
                        self.folder / SPACES / name / SPACE_FILE,
                        Notice(cause, fix, code="unknown_role"),
                    )
        for document in filter(None, (self._document, *self._space_documents.values())):
            for notice in document.notices:
                cause = str(notice).removeprefix(f"{document.path}, ").capitalize()
                yield document.path, Notice(cause, code=notice.code)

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


def _lay_over(database: Database, space: str, file: SpaceFile) -> None:
    def put(table: str, key: str, row: dict[str, str | int | None]) -> None:
        database.rows(f"DELETE FROM {table} WHERE space_id = ? AND {key} = ?", space, row[key])
        places = ", ".join("?" * len(row))
        query = f"INSERT INTO {table} (space_id, {', '.join(row)}) VALUES (?, {places})"
        database.rows(query, space, *row.values())

    def next_id(table: str) -> int:
        return int(database.rows(f"SELECT ifnull(max(id), 0) + 1 AS id FROM {table}")[0]["id"])

    config = file.config or {}
    if not database.rows("SELECT id FROM spaces WHERE id = ?", space):
        database.rows("INSERT INTO spaces (id) VALUES (?)", space)
        config = {"context.mode": "context"} | config
        for said in file.history:  # A live space keeps its own history.
            at = round(said.at.replace(tzinfo=said.at.tzinfo or UTC).timestamp() * 1e3)
            row = {"role": said.role, "content": said.content}
            put("messages", "id", {"id": next_id("messages"), "created_at": at, **row})
    for key, value in config.items():
        put("space_config", "key", {"key": key, "value": value, "updated_by": "profile"})
    for key, value in (file.preferences or {}).items():
        put("space_preferences", "key", {"key": key, "value": value})
    for caller, member in (file.members or {}).items():
        person = {"platform_user_id": caller, "display_name": member.name, "role": member.role}
        put("space_roles", "platform_user_id", {**person})
    for name, task in (file.tasks or {}).items():
        query = "SELECT * FROM tasks WHERE space_id = ? AND ? IN (name, 'task-' || id)"
        new = {"id": next_id("tasks"), "name": name, "prompt": "", "active": 1, "created_by": None}
        stored: Row = (database.rows(query, space, name) or [new])[0]
        stored.pop("space_id", None)
        # A live task keeps its other columns, or `check` would take it for changed since approval.
        fields = task.model_dump(exclude_none=True).items()
        put("tasks", "id", stored | {key: value for key, value in fields if key in stored})
