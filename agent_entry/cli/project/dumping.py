"""Export a live space as a profile's folder."""

import os
import re
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agent_entry.cli.documents import to_yaml
from agent_entry.cli.project import environment
from agent_entry.cli.project.config import read_bytes
from agent_entry.cli.project.profile_folder import MANIFEST, SPACE_FILE, SPACES
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.run_spec import RunSpec, build_spec, unmounted_instructions
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.project.secret_text import ENV_FILE, Secrets
from agent_entry.cli.project.space_contents import USUAL_MEMORY, SpaceContents
from agent_entry.cli.project.tasks import SYSTEM, stored_tasks
from agent_entry.runtime.early_settings import TRUSTED_ROLES
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.text import first_few

_HOLDS_A_SECRET = Notice(
    "It seems to hold a secret.", "Move that to the project's .env, or copy the rest by hand."
)
_A_MEMBERS_TASK = Notice(
    "A member wrote it, and without its creator it would be applied with every permission.",
    "--members copies it with its creator.",
)


def dump(
    project: Project,
    space: str,
    folder: Path,
    *,
    history: bool,
    memory: bool,
    members: bool,
) -> tuple[list[str], list[Notice]]:
    """Export a space into `folder`, and return the paths written and any notices.

    No existing file is replaced.
    """
    if os.path.lexists(target := folder / SPACES / space):
        raise EntryError(f"{target} already exists. Remove it first, or name another folder.")
    live, secrets = SpaceContents(project, space), Secrets(project)
    sections, notices = _sections(live, secrets, members=members)
    if history:
        sections["history"] = _history(build_spec(project, Variables(space=space)), secrets)
    files, of_files = _files(live, secrets, memory=memory)
    files = {SPACE_FILE: to_yaml({"version": 1, **sections}).encode()} | files
    notices += [*unmounted_instructions(project), *of_files]
    target.parent.mkdir(parents=True, exist_ok=True)
    # A full disk must not leave half a space that passes for the whole.
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as draft:
        for path, data in files.items():
            (file := Path(draft, "space", path)).parent.mkdir(parents=True, exist_ok=True)
            file.touch(0o777 if os.access(live.workspace.source(path), os.X_OK) else 0o666)
            file.write_bytes(data)
        os.rename(f"{draft}/space", target)
    written = [f"{SPACES}/{space}/{path}" for path in files]
    if not os.path.lexists(folder / MANIFEST):
        written += _start_manifest(project, folder, secrets, notices)
    return written, notices


def _left_out(name: str, why: Notice) -> Notice:
    return Notice(f"{name} was left out. {why.cause}", why.fix, code="not_dumped")


def _files(
    live: SpaceContents, secrets: Secrets, *, memory: bool
) -> tuple[dict[str, bytes], list[Notice]]:
    files, notices, paths = {}, [], live.paths()
    private = set() if memory else set(filter(live.is_memory, paths))
    for path in (path for path in paths if path not in private):
        try:
            data = live.read(path) or b""
        except Unreadable as error:
            notices.append(_left_out(path, Notice(error.why.cause)))
            continue
        if ENV_FILE.search(path) or secrets.are_in(data):
            notices.append(_left_out(path, _HOLDS_A_SECRET))
        else:
            files[path] = data
    unsure = [one for one in paths if one in private and not USUAL_MEMORY.match(one)]
    if unsure:
        cause = f"The bot wrote these, or may have, so they were left out: {first_few(unsure, 30)}."
        fix = "Copy those that are yours by hand, or add --memory to copy all of the bot's memory."
        notices.append(Notice(cause, fix, code="not_dumped"))
    return files, notices


def _sections(
    live: SpaceContents, secrets: Secrets, *, members: bool
) -> tuple[dict[str, Any], list[Notice]]:
    """Return the sections of `space.yaml`, and notices of the keys that were left out."""
    sections: dict[str, Any] = {"preferences": {}, "config": {}, "tasks": {}}
    notices = []
    for section, values in (("preferences", live.preferences), ("config", live.config)):
        for key, value in values.items():
            if secrets.are_in_setting(key, value):
                notices.append(_left_out(f"The setting {key}", _HOLDS_A_SECRET))
            else:
                sections[section][key] = value
    space = live.project.space(live.id)
    for one in stored_tasks(live.project, live.id):
        role = space.role(one.task.created_by or SYSTEM, live.project.admins)
        if secrets.are_in(one.task.prompt):
            notices.append(_left_out(f"The task {one.name}", _HOLDS_A_SECRET))
        elif not (members or role in TRUSTED_ROLES):
            notices.append(_left_out(f"The task {one.name}", _A_MEMBERS_TASK))
        else:
            private = set() if members else {"created_by"}  # The id may be a phone number.
            sections["tasks"][one.name] = one.task.model_dump(exclude_none=True, exclude=private)
    if members:
        sections["members"] = {
            row["id"]: ({"name": row["name"]} if row["name"] else {})
            | {"role": row["role"] or "member"}
            for row in live.members
        }
    return sections, notices


def _history(spec: RunSpec, secrets: Secrets) -> list[dict[str, str]]:
    """Return the history rows that a run would get today."""
    return [
        {
            "role": row["role"],
            "content": secrets.masked(row["content"] or ""),
            "at": datetime.fromtimestamp((row["createdAt"] or 0) / 1e3, UTC).isoformat(),
        }
        for row in spec.payload["messages"]
        if row["role"] in ("user", "assistant", "ambient")
    ]


def _start_manifest(
    project: Project, folder: Path, secrets: Secrets, notices: list[Notice]
) -> list[str]:
    """Write a starter manifest, so that the folder can be tried at once. Return the paths written.

    The bot's instructions go in global/AGENTS.md, as an AGENTS.md at the top of the folder may be
    meant for coding agents.
    """
    name = re.sub("[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") or "profile"
    instructions, prompt = read_bytes(project.global_dir / "AGENTS.md"), project.profile.prompt
    if secrets.are_in(instructions):
        instructions = b""
        notices.append(_left_out("global/AGENTS.md", _HOLDS_A_SECRET))
    if secrets.are_in(prompt or ""):
        prompt = None
        notices.append(_left_out("profile_prompt", _HOLDS_A_SECRET))
    files = {"global/AGENTS.md": instructions} if instructions else {}
    model = environment.configured_models(project)[0]
    manifest = {
        "name": name,
        "agents_md": next(iter(files), None),
        "profile_prompt": prompt,
        "member_permissions": project.profile.member_permissions,
        "defaults": {"model_provider": model.provider, "model": model.model},
    }
    files[MANIFEST] = to_yaml({k: v for k, v in manifest.items() if v is not None}).encode()
    files = {path: data for path, data in files.items() if not os.path.lexists(folder / path)}
    for path, data in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(data)
    return list(files)
