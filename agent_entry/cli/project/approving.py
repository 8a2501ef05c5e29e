"""Approve the text that a space receives, and restore the approved files.

Some of that text is in the host's database. Admins change it from the chat, so runs always send the
current text, and only `check` compares it with the approved text.
"""

import hashlib
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from agent_entry.cli.diffs import approval_diff
from agent_entry.cli.project import Project
from agent_entry.cli.project.config import read_bytes
from agent_entry.cli.project.database import Row, Space
from agent_entry.cli.project.folder import Folder, publish
from agent_entry.cli.project.run_spec import UNMOUNTED, build_spec
from agent_entry.cli.project.run_vars import Variables
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import approval
from agent_entry.runtime.prompt import files as mount_writer
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.snapshot import Inputs, take_snapshot
from agent_entry.runtime.text import first_few

ASIDE_FOLDER = ".pi/unapproved"

_SPACE_AGENTS = "space/.pi/agents/"
_DRAFT = ".approved"

STORED_TEXTS = ("preferences", "character", "space-prompt", "tasks")

# Every space can read the approval record, so it has only hashes. No container sees this folder.
_STORED_FOLDER = "agent-entry/approved"


class FileChange(NamedTuple):
    source: str
    change: str
    # Where the replaced file was moved to.
    aside: str | None = None


def approve(project: Project, space: str, only: Collection[str] | None) -> list[FileChange]:
    """Record the space's current files as approved, and return how each has changed.

    This covers the text in the project's database, and the skills that the host's next start will
    copy. `only` limits the approval to these keys from `choices`, and leaves the rest of the
    record as it is.
    """
    inputs = _inputs(project, space)
    workspace = inputs.workspace
    today, coming = _sent(inputs), _sent(_inputs(project, space, restarted=True))
    old = _fields(inputs, required=only is not None)
    new: dict[str, dict[str, Any]] = {
        "files": {key: file.sha256 for key, file in coming.items()},
        "until_restart": {
            key: sha256
            for key in sorted(today.keys() | coming.keys())
            if (sha256 := _sha256(today, key)) != _sha256(coming, key)
        },
        "settings": _stored_hashes(project, project.space(space)),
    }

    def is_chosen(key: str) -> bool:
        return only is None or key in only

    record = {
        section: {key: one for key, one in old.get(section, {}).items() if not is_chosen(key)}
        | {key: one for key, one in entries.items() if is_chosen(key)}
        for section, entries in new.items()
    }
    for key, file in (*today.items(), *coming.items()):
        if is_chosen(key) and (data := file.in_place()):
            mount_writer.write(workspace, file.kept_path, data)
    _keep_stored(project, project.space(space), list(filter(is_chosen, STORED_TEXTS)))
    covers_agents = only is None or any(key.startswith(_SPACE_AGENTS) for key in only)
    covers = [approval.AGENTS] if covers_agents else old.get("covers")
    text = approval.as_text(space, datetime.now(UTC), covers=covers, **record)
    publish(inputs.global_dir.root / approval.record_path(space), text)
    with suppress(Unreadable):
        _drop_kept_text(
            workspace, but={*record["files"].values(), *record["until_restart"].values()}
        )
    before = old.get("files", {}) | old.get("settings", {})
    after = new["files"] | new["settings"]
    sources = {key: key for key in after} | {key: file.source for key, file in coming.items()}
    return [
        FileChange(
            sources.get(key) or _named(inputs, key).source, _change(before.get(key), after.get(key))
        )
        for key in after | before
        if is_chosen(key)
    ] + [
        # A copy that the next start replaces, but that runs get until then.
        FileChange(today[key].source, _change(before.get(key), sha256))
        for key, sha256 in new["until_restart"].items()
        if is_chosen(key) and sha256
        if sha256 not in (before.get(key), old.get("until_restart", {}).get(key))
    ]


def is_approved(project: Project, space: str) -> bool:
    """Return whether the space has a usable approval record."""
    return space in project.space_ids() and bool(_fields(_inputs(project, space)))


def drifted_texts(project: Project, space: str) -> set[str]:
    """Return the names of the database's texts that are not as they were approved."""
    approved = _fields(_inputs(project, space)).get("settings", {})
    hashes = _stored_hashes(project, project.space(space))
    return {name for name, sha256 in hashes.items() if approved.get(name) != sha256}


def choices(project: Project, space: str) -> dict[str, str]:
    """Map each path that a person might type to its approval key, approved yet or not."""
    inputs = _inputs(project, space)
    recorded = {key: _named(inputs, key) for key in _fields(inputs).get("files", {})}
    views = (inputs, _inputs(project, space, restarted=True))
    present = [
        (layer.source, layer.stamp.key)
        for view in views
        for layer in _as_they_are(view)[0]
        if layer.stamp
    ]
    return (
        {file.source: key for key, file in recorded.items()}
        | dict(present)
        | {str(project.root / project.lasting_place(source)): key for source, key in present}
    )


def _inputs(project: Project, space: str, *, restarted: bool = False) -> Inputs:
    return build_spec(project, Variables(space=space), restarted=restarted).inputs


def _sent(inputs: Inputs) -> dict[str, approval.Approved]:
    layers, refusals = _as_they_are(inputs)
    if refusals:
        raise EntryError(f"Nothing was approved, as runs would be refused. {refusals[0]}")
    return {layer.stamp.key: _file(inputs, layer) for layer in layers if layer.stamp and layer.sent}


def _sha256(files: dict[str, approval.Approved], key: str) -> str | None:
    return files[key].sha256 if key in files else None


def _change(before: str | None, after: str | None) -> str:
    if before is None or after is None:
        return "removed" if before else "new"
    return "unchanged" if before == after else "changed"


def _fields(inputs: Inputs, *, required: bool = False) -> dict[str, Any]:
    with suppress(Unreadable):
        if fields := approval.read_fields(inputs.global_dir, inputs.caller.space):
            return fields
    if required:
        raise EntryError(
            "Nothing was approved: the space has no usable record, so its other files would "
            f"count as new. Review them all, and run {approval.command(inputs.caller.space)}."
        )
    return {}


def restore(project: Project, space: str, only: Collection[str] | None) -> list[FileChange]:
    """Restore the approved files, and return what was done to each.

    Nothing is deleted: an unapproved file is moved to `.pi/unapproved` in its own mount.
    """
    inputs, spaces = _inputs(project, space), project.space_ids()
    workspace = inputs.workspace
    sources = {_named(inputs, key).source for key in only or ()}

    def is_chosen(source: str) -> bool:
        return only is None or source in sources

    # An earlier release could approve a global file that is not mounted. No run would get it back.
    recorded = [
        file
        for file in _recorded(inputs, space, required=True)
        if file.mount is workspace or file.path not in UNMOUNTED
    ]
    differing = [file for file in recorded if is_chosen(file.source) and not file.in_place()]
    # Every space gets a global file, so one space's record must not undo another's.
    others = [file for other in spaces if other != space for file in _recorded(inputs, other)]
    taken = {file.source for file in others if file.mount is not workspace and file.in_place()}
    wanted = [(file, file.kept(workspace)) for file in differing if file.source not in taken]
    if lost := [file.source for file, data in wanted if not data]:
        raise EntryError(
            f"Nothing was restored: the approved text of {first_few(lost, 3)} was not kept, or has "
            f"been altered. Undo the change, or review it and run {approval.command(space)}."
        )
    aside = f"{ASIDE_FOLDER}/{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    # All texts are written before any file moves, so that a full disk leaves each in place.
    try:
        for file, data in wanted:
            mount_writer.write(file.mount, f"{aside}/{file.path}{_DRAFT}", data or b"")
    except EntryError as error:
        for file, _ in wanted:
            with suppress(EntryError):
                mount_writer.remove(file.mount, f"{aside}/{file.path}{_DRAFT}")
        raise EntryError(f"Nothing was restored. {error}") from None
    changes = []
    for file, _ in wanted:
        moved = _move_aside(file, aside) if file.mount.exists(file.path) else None
        mount_writer.move(file.mount, f"{aside}/{file.path}{_DRAFT}", file.path)
        changes.append(FileChange(file.source, "restored", moved))
    # A file that is moved away may have hidden another of the same name.
    while True:
        drifted = [b for b in _as_they_are(inputs)[0] if b.approval not in (None, "approved")]
        drifted = [layer for layer in drifted if is_chosen(layer.source)]
        new = [_file(inputs, layer) for layer in drifted if layer.approval == "new"]
        if not (new := [file for file in new if file.mount is workspace]):
            return changes + [FileChange(layer.source, "left") for layer in drifted]
        changes += [FileChange(file.source, "moved", _move_aside(file, aside)) for file in new]


def _as_they_are(inputs: Inputs) -> tuple[list[Layer], list[Notice]]:
    """Return the current files' layers and any reasons to refuse a run, ignoring CONTEXT_DRIFT."""
    fresh = replace(
        inputs,
        settings=inputs.settings.model_copy(update={"context_drift": "notice"}),
        # An admin is spared some refusals.
        caller=replace(inputs.caller, role="member"),
        # Fresh mounts, as a mount caches its resolved symlinks.
        global_dir=replace(inputs.global_dir),
        workspace=replace(inputs.workspace),
    )
    snapshot = take_snapshot(fresh, datetime.now(UTC), seconds_left=0)
    return [*snapshot.rules, *(one.layer for one in snapshot.agents.values())], snapshot.refusals


def _file(inputs: Inputs, layer: Layer) -> approval.Approved:
    assert layer.stamp
    return approval.Approved.named(*layer.stamp, inputs.global_dir, inputs.workspace)


def _named(inputs: Inputs, key: str) -> approval.Approved:
    return approval.Approved.named(key, "", inputs.global_dir, inputs.workspace)


def _recorded(inputs: Inputs, space: str, *, required: bool = False) -> list[approval.Approved]:
    try:
        record = approval.read_record(inputs.global_dir, inputs.workspace, space)
        problem = f"{space} has never been approved."
    except Unreadable as error:
        record, problem = None, f"the approval record is unusable. {error.why.cause}"
    if required and not record:
        raise EntryError(
            f"Nothing was restored: {problem} Review the files, and run {approval.command(space)}."
        )
    return record.files if record else []


def _move_aside(file: approval.Approved, folder: str) -> str:
    mount_writer.move(file.mount, file.path, f"{folder}/{file.path}")
    return file.mount.source(f"{folder}/{file.path}")


def _drop_kept_text(workspace: Mount, but: set[str | None]) -> None:
    for name in workspace.names(approval.KEPT_FOLDER):
        path = f"{approval.KEPT_FOLDER}/{name}"
        if re.fullmatch("[0-9a-f]{64}", name) and name not in but and not workspace.is_folder(path):
            mount_writer.remove(workspace, path)


def _stored_hashes(folder: Folder, space: Space) -> dict[str, str]:
    return {name: _hash(text.encode()) for name, text in _stored_texts(folder, space).items()}


def _keep_stored(folder: Folder, space: Space, names: list[str]) -> None:
    for name, text in _stored_texts(folder, space).items():
        if name in names:
            publish(_stored_copy(folder, space, name), text)


def stored_drift(folder: Folder, space: Space, inputs: Inputs) -> dict[str, list[str]]:
    """Return a diff, by name, for each text that has changed since it was approved.

    The diff is empty if the approved text was not kept.
    """
    approved = {}
    with suppress(Unreadable):  # Reported as a separate finding.
        approved = (approval.read_fields(inputs.global_dir, space.id) or {}).get("settings", {})
    found = {}
    for name, text in _stored_texts(folder, space).items():
        if name in approved and approved[name] != _hash(text.encode()):
            kept = read_bytes(_stored_copy(folder, space, name))
            found[name] = (
                approval_diff(kept.decode(), text) if _hash(kept) == approved[name] else []
            )
    return found


def _stored_texts(folder: Folder, space: Space) -> dict[str, str]:
    character = folder.database.rows("SELECT value FROM project_config WHERE key = 'character'")
    tasks = folder.database.rows("SELECT * FROM tasks WHERE space_id = ? ORDER BY id", space.id)
    texts = (
        "\n".join(f"{row['key']}: {row['value']}" for row in space.preferences()),
        "".join(str(row["value"] or "") for row in character),
        space.setting("system_prompt"),
        "\n".join(map(_task_text, tasks)),
    )
    return dict(zip(STORED_TEXTS, texts, strict=True))


def _task_text(row: Row) -> str:
    """Format a task as text, without the columns that change each time it runs."""
    facts = (row["name"], row.get("cron"), row.get("at"), f"by {row['created_by']}")
    about = ", ".join(map(str, filter(None, (*facts, "" if row["active"] else "paused"))))
    return f"{row['id']} ({about}): {row['prompt']}"


def _stored_copy(folder: Folder, space: Space, name: str) -> Path:
    return folder.data_dir / _STORED_FOLDER / space.id / f"{name}.txt"


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
