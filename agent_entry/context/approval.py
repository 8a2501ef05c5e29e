"""Compare the instructions and skills with what a person approved."""

import json
from dataclasses import replace
from datetime import datetime

from agent_entry.context import kinds
from agent_entry.context.block import Approval, Block, Why
from agent_entry.context.files import Mount, Unreadable
from agent_entry.text import parse_json

VERSION = 1


def record_path(space: str) -> str:
    """Where a space's record lies in the global directory, which containers cannot write."""
    return f".pi/approved/{space}.json"


def record_text(space: str, blocks: list[Block], now: datetime) -> str:
    files = dict(sorted(block.stamp for block in blocks if block.stamp and block.sent))
    record = {
        "v": VERSION,
        "space": space,
        "approved_at": now.isoformat(timespec="seconds"),
        "files": files,
    }
    return json.dumps(record, indent=2, ensure_ascii=False) + "\n"


def review(
    blocks: list[Block], global_dir: Mount, workspace: Mount, space: str
) -> tuple[list[Block], str | None]:
    """Mark each file's approval. Gives the blocks, with one for each lost file, and any drift."""
    path = record_path(space)
    if not global_dir.exists(path):
        return blocks, None
    approve = f"run `agent-entry approve --space {space}`."
    try:
        approved = _read_record(global_dir, path)
    except Unreadable as error:
        why = Why(
            f"The approval record is unusable. {error.why.cause}",
            f"To replace it, {approve}",
            fault=True,
        )
        record = Block("approval", kinds.APPROVAL, global_dir.source(path)).excluded(why)
        return [*blocks, record], f"{record.source}: {why}"
    states: dict[str, Approval] = {}
    for block in blocks:
        if block.stamp and block.sent:
            known = approved.pop(block.stamp.key, None)
            same = known == block.stamp.sha256
            states[block.source] = "approved" if same else "changed" if known else "new"
    sources = {block.source for block in blocks}
    for key in approved:
        mount_name, _, file = key.partition("/")
        mount = workspace if mount_name == workspace.name else global_dir
        if (source := mount.source(file)) not in sources:
            kind = (kinds.SPACE_FILE if mount is workspace else kinds.GLOBAL_FILE).named("missing")
            why = Why("It was approved, and is gone.", f"Restore it, or {approve}")
            blocks = [*blocks, Block(f"missing.{key}", kind, source).excluded(why)]
        states[source] = "missing"
    blocks = [replace(block, approval=states.get(block.source)) for block in blocks]
    drifted = [f"{b.source} ({b.approval})" for b in blocks if b.approval not in (None, "approved")]
    if not drifted:
        return blocks, None
    named = ", ".join(drifted[:3]) + (f" and {len(drifted) - 3} more" if len(drifted) > 3 else "")
    return blocks, f"Drift since approval: {named}. Undo it, or review it and {approve}"


def _read_record(global_dir: Mount, path: str) -> dict[str, str]:
    try:
        record = parse_json(global_dir.read_whole(path).text)
    except ValueError:
        raise Unreadable("It is not valid JSON.", "") from None
    if not isinstance(record, dict) or not isinstance(record.get("files"), dict):
        raise Unreadable("It lists no files.", "")
    if record.get("v") != VERSION:
        raise Unreadable("This release does not know its version.", "")
    return dict(record["files"])
