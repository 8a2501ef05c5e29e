"""Export a live space as a profile folder, and compare a profile folder with the live bot."""

import os
import re
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from agent_entry.cli import diffs
from agent_entry.cli.documents import to_yaml
from agent_entry.cli.project import environment
from agent_entry.cli.project.config import read_bytes
from agent_entry.cli.project.findings import Finding, shortened
from agent_entry.cli.project.profile_folder import MANIFEST, SPACE_FILE, SPACES, ProfileProject
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.run_spec import RunSpec, build_spec, unmounted_instructions
from agent_entry.cli.project.run_vars import Variables
from agent_entry.cli.project.startup import files_in
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.prompt.instructions import NAMES
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.text import decode

_AUTHORED = (*NAMES, ".pi/skills", ".pi/agents", "knowledge", "MEMORY.md")
# Files that the agent writes as it works, as opposed to those an author keeps in a repository.
_MEMORY = re.compile(r"MEMORY\.md$|knowledge/(episodes|members)/")
_ENV_FILE = re.compile(r"(^|/)\.env[^/]*$|\.env$")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]++)["']?[ \t]*[:=][ \t]*["']?([^\s"',]+)""")
_MOST_FILE_MB = 25
# The `updated_by` of config rows that the host seeded, and that no person chose.
_SEEDED_BY = ("system", "dm-auto-space")
_APPLY = "Run `mercury profiles apply` and restart the host, or change the folder."
_BY_HAND = "Change the bot to match, or take its version into the folder."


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
    spec = build_spec(project, Variables(space=space))
    workspace = spec.workspace
    sections, notices = _sections(project, space, members=members)
    notices += unmounted_instructions(project)
    sections |= {"history": _history(spec)} if history else {}
    files = {SPACE_FILE: to_yaml({"version": 1, **sections}).encode()}
    for path in _authored_files(workspace, memory=memory):
        try:
            if _ENV_FILE.search(path):
                raise Unreadable("It may hold secrets.", "")
            files[path] = _read(workspace, path)
            if (text := decode(files[path]).text) != _masked(text):
                cause = f"{path} seems to hold a secret. Read it before you commit it."
                notices.append(Notice(cause, code="dumped_secret"))
        except Unreadable as error:
            notices.append(Notice(f"{path} was left out. {error.why.cause}", code="not_dumped"))
    target.parent.mkdir(parents=True, exist_ok=True)
    # A full disk must not leave half a space that passes for the whole.
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as draft:
        for path, data in files.items():
            (file := Path(draft, "space", path)).parent.mkdir(parents=True, exist_ok=True)
            file.touch(0o777 if os.access(workspace.source(path), os.X_OK) else 0o666)
            file.write_bytes(data)
        os.rename(f"{draft}/space", target)
    written = [f"{SPACES}/{space}/{path}" for path in files]
    if not os.path.lexists(folder / MANIFEST):
        written += _start_manifest(project, folder)
    return written, notices


def differences(profile: ProfileProject, spaces: list[str]) -> list[Finding]:
    """Compare a profile folder with the live bot. Diffs go from the folder's text to the bot's."""
    if not (live := profile.live):
        return []
    findings = list(_in_manifest(profile, live))
    for space in (space for space in profile.space_files if space in spaces):
        findings += (one._replace(spaces=[space]) for one in _in_space(profile, live, space))
    return shortened(profile, findings)


def _in_manifest(profile: ProfileProject, live: Project) -> Iterator[Finding]:
    manifest, ours, theirs = profile.folder / MANIFEST, profile.profile, live.profile
    yield from _values(
        manifest, "profile_prompt", ours.prompt or None, theirs.prompt or None, _APPLY
    )
    lists = (
        one.member_permissions and sorted(set(one.member_permissions)) for one in (ours, theirs)
    )
    yield from _values(manifest, "member_permissions", next(lists), next(lists), _APPLY)
    pairs = {profile.agents_md: live.global_dir / "AGENTS.md"} if profile.agents_md else {}
    for name, source in profile.own_extensions.items():
        names = {*files_in(source), *files_in(live.extensions_dir / name)}
        pairs |= {source / path: live.extensions_dir / name / path for path in sorted(names)}
    for own, applied in pairs.items():
        yield from _files(
            own, str(applied), read_bytes(applied) if applied.exists() else None, _APPLY
        )
    needed = {*profile.manifest.capabilities, *(one.name for one in profile.manifest.extensions)}
    for name in sorted(needed - profile.extensions.keys()):
        cause = f"It needs the extension {name}, which the bot does not have."
        yield Finding.at("difference", manifest, cause, "Install that extension.")
    for one in profile.manifest.env:
        is_set = not one.key.startswith(PREFIX) or live.config.find(one.key.removeprefix(PREFIX))
        if one.required and not (is_set or one.default):
            cause = f"It needs {one.key}, which the bot's .env does not set."
            yield Finding.at("difference", manifest, cause, "Set it, and restart the host.")


def _in_space(profile: ProfileProject, live: Project, space: str) -> Iterator[Finding]:
    folder = profile.folder / SPACES / space
    if space not in live.space_ids():
        fix = "Create it in the host's dashboard, or rename the folder."
        yield Finding.at("difference", folder, f"The bot has no space '{space}'.", fix)
        return
    workspace = Mount("space", live.workspace(space), f"/spaces/{space}")
    for path in sorted({*profile.space_contents(space), *_authored_files(workspace, memory=False)}):
        try:
            data = _read(workspace, path) if workspace.exists(path) else None
            yield from _files(folder / path, workspace.source(path), data, _BY_HAND)
        except Unreadable as error:
            yield Finding("difference", error.why.about(workspace.source(path)))
    sections, _ = _sections(live, space, members=True, secrets=True)
    seeded = {row["key"] for row in _config(live, space) if row["updated_by"] in _SEEDED_BY}
    written = profile.space_files[space].model_dump(
        exclude_none=True, exclude={"version", "history"}
    )
    for section, ours in written.items():
        theirs = sections[section]
        for key in sorted(
            {*ours, *(key for key in theirs if section != "config" or key not in seeded)}
        ):
            old, new = ours.get(key), theirs.get(key)
            if section == "tasks" and old and new and "created_by" not in old:
                new.pop("created_by", None)
            is_secret = _is_secret(key, old) or _is_secret(key, new)
            for one in _values(folder / SPACE_FILE, f"{section}.{key}", old, new, _BY_HAND):
                yield one._replace(diff=[]) if is_secret else one


def _values(file: Path, name: str, ours: Any, theirs: Any, fix: str) -> Iterator[Finding]:
    if ours != theirs:
        texts = (
            v if isinstance(v, str) else "" if v is None else to_yaml(v) for v in (ours, theirs)
        )
        cause = f"{name} {_state(ours, theirs)}."
        yield Finding.at("difference", file, cause, fix, diff=_diff(*texts))


def _files(own: Path, source: str, theirs: bytes | None, fix: str) -> Iterator[Finding]:
    ours = read_bytes(own) if own.exists() else None
    old, new = (decode(data or b"") for data in (ours, theirs))
    is_text = not (old.damaged or new.damaged or "\0" in old.text + new.text)
    # The host makes an empty AGENTS.md, and git may have changed the line ends.
    if old.text != new.text if is_text else ours != theirs:
        diff = _diff(old.text, new.text) if is_text and not _ENV_FILE.search(own.name) else []
        cause = f"It {_state(ours, theirs)}: {source}."
        yield Finding.at("difference", own, cause, fix, diff=diff)


def _state(ours: object, theirs: object) -> str:
    if ours is None or theirs is None:
        return "is only in the bot" if ours is None else "is missing from the bot"
    return "differs in the bot"


def _diff(old: str, new: str) -> list[str]:
    return list(map(_masked, diffs.diff(old, new)))


def _masked(text: str) -> str:
    """Redact each value that is assigned to a secret's name, as in `apiKey: …`."""

    def mask(found: re.Match[str]) -> str:
        return (
            found[0].removesuffix(found[2]) + "[redacted]"
            if _is_secret(found[1], found[2])
            else found[0]
        )

    return _ASSIGNMENT.sub(mask, text)


def _sections(
    project: Project, space_id: str, *, members: bool, secrets: bool = False
) -> tuple[dict[str, Any], list[Notice]]:
    """Return the space's `space.yaml` sections from the database, and notices of omitted keys."""
    space = project.space(space_id)
    # The profile's permissions override the list that the host seeds into a direct chat.
    yields = ("dm-auto-space", "role.member.permissions", True)
    has_list = project.profile.member_permissions is not None
    rows = (
        r for r in _config(project, space_id) if (r["updated_by"], r["key"], has_list) != yields
    )
    config, preferences = (
        {row["key"]: str(row["value"] or "") for row in each}
        for each in (rows, space.preferences())
    )
    both = (*config.items(), *preferences.items())
    withheld = [key for key, value in both if not secrets and _is_secret(key, value)]
    tasks: dict[str, Any] = {}
    for row in project.database.rows(
        "SELECT * FROM tasks WHERE space_id = ? ORDER BY id", space_id
    ):
        name = row["name"] if row["name"] and row["name"] not in tasks else f"task-{row['id']}"
        # The creator's id may be a phone number.
        fields = ("cron", "at", "created_by") if members else ("cron", "at")
        tasks[name] = {"prompt": row["prompt"] or "", "active": bool(row["active"])}
        tasks[name] |= {field: str(row[field]) for field in fields if row.get(field)}
    sections: dict[str, Any] = {
        "preferences": {key: value for key, value in preferences.items() if key not in withheld},
        "config": {key: value for key, value in config.items() if key not in withheld},
        "tasks": tasks,
    }
    if members:
        sections["members"] = {
            row["id"]: ({"name": row["name"]} if row["name"] else {})
            | {"role": row["role"] or "member"}
            for row in space.members
        }
    text = "The setting {} was left out, as it may be a secret."
    return sections, [Notice(text.format(key), code="not_dumped") for key in withheld]


def _config(project: Project, space: str) -> list[dict[str, Any]]:
    return project.database.rows(
        "SELECT * FROM space_config WHERE space_id = ? ORDER BY key", space
    )


def _is_secret(key: str, value: object) -> bool:
    return isinstance(value, str) and Redactor({key: value}).reply(value) != value


def _history(spec: RunSpec) -> list[dict[str, str]]:
    """Return the history rows that a run would get today."""
    return [
        {
            "role": row["role"],
            "content": row["content"] or "",
            "at": datetime.fromtimestamp((row["createdAt"] or 0) / 1e3, UTC).isoformat(),
        }
        for row in spec.payload["messages"]
        if row["role"] in ("user", "assistant", "ambient")
    ]


def _authored_files(workspace: Mount, *, memory: bool) -> list[str]:
    paths = []
    for name in filter(workspace.exists, _AUTHORED):
        # A symlink counts as one entry, which `Mount` reads only if it points inside the mount.
        place = workspace.root / name
        is_folder = place.is_dir() and place.resolve() == workspace.root.resolve() / name
        paths += [f"{name}/{path}" for path in files_in(place)] if is_folder else [name]
    return [path for path in paths if memory or not _MEMORY.match(path)]


def _read(workspace: Mount, path: str) -> bytes:
    file = workspace.read(path, _MOST_FILE_MB * MEGABYTE)
    if not file.whole:
        raise Unreadable(f"It is over {_MOST_FILE_MB} MB.", "Compare it by hand.")
    return file.data


def _start_manifest(project: Project, folder: Path) -> list[str]:
    """Write a starter manifest, so that the folder can be tried at once. Return the paths written.

    The bot's instructions go in global/AGENTS.md, as an AGENTS.md at the top of the folder may be
    meant for coding agents.
    """
    name = re.sub("[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") or "profile"
    instructions, profile = read_bytes(project.global_dir / "AGENTS.md"), project.profile
    files = {"global/AGENTS.md": instructions} if instructions else {}
    model = environment.configured_models(project)[0]
    manifest = {
        "name": name,
        "agents_md": next(iter(files), None),
        "profile_prompt": profile.prompt,
        "member_permissions": profile.member_permissions,
        "defaults": {"model_provider": model.provider, "model": model.model},
    }
    files[MANIFEST] = to_yaml({k: v for k, v in manifest.items() if v is not None}).encode()
    files = {path: data for path, data in files.items() if not os.path.lexists(folder / path)}
    for path, data in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(data)
    return list(files)
