"""Approve what a space receives, and put it back."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from agent_entry.context import approval
from agent_entry.context.block import Block
from agent_entry.context.files import Mount, Unreadable
from agent_entry.context.snapshot import Inputs, take_snapshot
from agent_entry.errors import EntryError
from agent_entry.project import mount_writer
from agent_entry.project.atomic import publish
from agent_entry.text import first_few

ASIDE_FOLDER = ".pi/unapproved"

_CHANGES = {"approved": "unchanged", "changed": "changed", "missing": "removed"}


class Change(NamedTuple):
    source: str
    change: str
    # Where the text that stood there went.
    aside: str | None = None


def approve(inputs: Inputs) -> list[Change]:
    blocks, refusals = _as_they_are(inputs)
    if refusals:
        raise EntryError(f"Nothing was approved, as runs would be refused. {refusals[0]}")
    workspace, space = inputs.workspace, inputs.caller.space
    files = [_file(inputs, block) for block in blocks if block.stamp and block.sent]
    for file in files:
        if data := file.in_place():
            mount_writer.write(workspace, file.kept_path, data)
    record = approval.record_text(space, blocks, datetime.now(UTC), [approval.AGENTS])
    publish(inputs.global_dir.root / approval.record_path(space), record)
    with suppress(Unreadable):
        _drop_kept_text(workspace, but={file.sha256 for file in files})
    return [
        Change(block.source, _CHANGES.get(block.approval or "", "new"))
        for block in blocks
        if (block.stamp and block.sent) or block.approval
    ]


def restore(inputs: Inputs, spaces: list[str]) -> list[Change]:
    """Nothing is deleted: what was not approved is moved aside, in its own mount."""
    workspace, space = inputs.workspace, inputs.caller.space
    differing = [file for file in _recorded(inputs, space, required=True) if not file.in_place()]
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
    changes = []
    for file, data in wanted:
        moved = _move_aside(file, aside) if file.mount.exists(file.path) else None
        mount_writer.write(file.mount, file.path, data or b"")
        changes.append(Change(file.source, "restored", moved))
    # A file that is moved away may have hidden another of the same name.
    while True:
        drifted = [b for b in _as_they_are(inputs)[0] if b.approval not in (None, "approved")]
        new = [_file(inputs, block) for block in drifted if block.approval == "new"]
        if not (new := [file for file in new if file.mount is workspace]):
            return changes + [Change(block.source, "left") for block in drifted]
        changes += [Change(file.source, "moved", _move_aside(file, aside)) for file in new]


def _as_they_are(inputs: Inputs) -> tuple[list[Block], list[str]]:
    """The files' blocks whatever CONTEXT_DRIFT says, and the other reasons to refuse a run."""
    fresh = replace(
        inputs,
        settings=inputs.settings.model_copy(update={"context_drift": "notice"}),
        # A mount remembers where its links led.
        global_dir=replace(inputs.global_dir),
        workspace=replace(inputs.workspace),
    )
    snapshot = take_snapshot(fresh, datetime.now(UTC), seconds_left=0)
    return [*snapshot.rules, *(one.block for one in snapshot.agents.values())], snapshot.refusals


def _file(inputs: Inputs, block: Block) -> approval.Approved:
    assert block.stamp
    return approval.Approved.named(*block.stamp, inputs.global_dir, inputs.workspace)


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


def _drop_kept_text(workspace: Mount, but: set[str]) -> None:
    for name in workspace.names(approval.KEPT_FOLDER):
        path = f"{approval.KEPT_FOLDER}/{name}"
        if re.fullmatch("[0-9a-f]{64}", name) and name not in but and not workspace.is_folder(path):
            mount_writer.remove(workspace, path)
