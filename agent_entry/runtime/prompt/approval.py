"""Approval of rule files: the record, the stored copies, and drift from the approved text."""

import hashlib
import json
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple, Self

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.prompt.layers import Approval, Layer
from agent_entry.runtime.text import first_few, parse_json

VERSION = 1
# Holds the copies, in the space. The agent can write there, so each copy's hash is checked.
KEPT_FOLDER = ".pi/approved"
# A record that lacks this under `covers` predates support for agent files in a space.
AGENTS = "agents"


class Approved(NamedTuple):
    mount: Mount
    path: str
    sha256: str

    @classmethod
    def named(cls, key: str, sha256: str, global_dir: Mount, workspace: Mount) -> Self:
        mount, _, path = key.partition("/")
        return cls(workspace if mount == workspace.name else global_dir, path, sha256)

    @property
    def source(self) -> str:
        return self.mount.source(self.path)

    @property
    def kept_path(self) -> str:
        return f"{KEPT_FOLDER}/{self.sha256}"

    def current(self) -> bytes:
        """Return the file's bytes as they are now. A missing or unreadable file has none."""
        return _bytes(self.mount, self.path) or b""

    def in_place(self) -> bytes | None:
        """Return the file's bytes if they still have the approved hash, else None."""
        return self._vouched(self.mount, self.path)

    def kept(self, workspace: Mount) -> bytes | None:
        return self._vouched(workspace, self.kept_path)

    def _vouched(self, mount: Mount, path: str) -> bytes | None:
        data = _bytes(mount, path)
        return data if data and hashlib.sha256(data).hexdigest() == self.sha256 else None


class ApprovalRecord(NamedTuple):
    files: list[Approved]
    covers_agents: bool


def record_path(space: str) -> str:
    """Return a space's record path in the global directory, which containers cannot write."""
    return f".pi/approved/{space}.json"


def as_text(space: str, now: datetime, files: dict[str, str], **more: object) -> str:
    record = {
        "v": VERSION,
        "space": space,
        "approved_at": now.isoformat(timespec="seconds"),
        **{name: value for name, value in more.items() if value},
        "files": dict(sorted(files.items())),
    }
    return json.dumps(record, indent=2, ensure_ascii=False) + "\n"


def read_fields(global_dir: Mount, space: str) -> dict[str, Any] | None:
    """Return the record's JSON fields, or None if the space has never been approved.

    Raises `Unreadable` if the record is malformed or has an unknown version.
    """
    if not global_dir.exists(record_path(space)):
        return None
    try:
        record = parse_json(global_dir.read_whole(record_path(space)).text)
    except ValueError:
        raise Unreadable("It is not valid JSON.", "") from None
    if not isinstance(record, dict) or not isinstance(record.get("files"), dict):
        raise Unreadable("It lists no files.", "")
    if record.get("v") != VERSION:
        raise Unreadable("This release does not know its version.", "")
    record = {"until_restart": {}, "settings": {}} | record
    for section in ("files", "until_restart", "settings"):
        if not isinstance(record[section], dict) or not all(
            map(_is_entry, record[section].items())
        ):
            raise Unreadable("It has an entry that is not a file and its hash.", "")
    return record


def _is_entry(entry: tuple[str, object]) -> bool:
    key, sha256 = entry
    return not ({"", ".", ".."} & set(key.split("/")) or "\0" in key) and str(sha256).isalnum()


def read_record(global_dir: Mount, workspace: Mount, space: str) -> ApprovalRecord | None:
    """Return the space's record, or None if it has never been approved. Raises `Unreadable`."""
    if (record := read_fields(global_dir, space)) is None:
        return None
    files = {
        k: Approved.named(k, str(v), global_dir, workspace) for k, v in record["files"].items()
    }
    # `files` lists extensions' skills as the host will copy them at its next start. Until then, the
    # copies that existed at approval time are accepted too.
    for key, sha256 in record["until_restart"].items():
        if (copy := Approved.named(key, str(sha256), global_dir, workspace)).in_place():
            files[key] = copy
        elif sha256 is None and not copy.mount.exists(copy.path):
            files.pop(key, None)
    if not all(file.path for file in files.values()):
        raise Unreadable("It has an entry that is not a file and its hash.", "")
    covers = record.get("covers")
    return ApprovalRecord(list(files.values()), isinstance(covers, list) and AGENTS in covers)


def command(space: str) -> str:
    return f"`agent-entry approve --space {space}`"


def review(
    layers: list[Layer], global_dir: Mount, workspace: Mount, space: str
) -> tuple[list[Layer], Notice | None]:
    """Mark each file's layer with its approval state, and add a layer for each missing file.

    Return the layers, and a notice that describes the drift, or None if there is none.
    """
    try:
        record = read_record(global_dir, workspace, space)
    except Unreadable as error:
        cause = f"The approval record is unusable. {error.why.cause}"
        why = Notice(cause, f"To replace it, run {command(space)}.", fault=True)
        source = global_dir.source(record_path(space))
        return [
            *layers,
            Layer("approval", kinds.APPROVAL, source).excluded(why),
        ], Notice(cause, why.fix, code="drift", source=source)
    if record is None:
        return layers, None
    approved = {file.source: file for file in record.files}
    states: dict[str, Approval] = {}
    for layer in layers:
        if layer.stamp and layer.sent:
            known = approved.pop(layer.source, None)
            same = known and known.sha256 == layer.stamp.sha256
            states[layer.source] = "approved" if same else "changed" if known else "new"
    states.update(dict.fromkeys(approved, "missing"))
    sources = {layer.source for layer in layers}
    lost = [
        _lost(file, workspace, space) for file in approved.values() if file.source not in sources
    ]
    layers = [replace(layer, approval=states.get(layer.source)) for layer in layers + lost]
    drifted = [
        f"{one.source} ({one.approval})" for one in layers if one.approval not in (None, "approved")
    ]
    advice = f"Undo it, or review it and run {command(space)}."
    drift = Notice(f"Drift since approval: {first_few(drifted, 3)}.", advice, code="drift")
    return layers, drift if drifted else None


def _lost(file: Approved, workspace: Mount, space: str) -> Layer:
    kind = (kinds.SPACE_FILE if file.mount is workspace else kinds.GLOBAL_FILE).named("missing")
    why = Notice("It was approved, and is gone.", f"Restore it, or run {command(space)}.")
    return Layer(f"missing.{file.mount.name}/{file.path}", kind, file.source).excluded(why)


def _bytes(mount: Mount, path: str) -> bytes | None:
    try:
        return mount.read_whole(path).data
    except Unreadable:
        return None
