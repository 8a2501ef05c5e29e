"""Approve the prompt text that is stored in the host's database.

Admins change this text from the chat, so runs always send the current text. Only `check` compares
it with the approved text.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from agent_entry.cli.diffs import approval_diff
from agent_entry.cli.project.atomic import publish
from agent_entry.cli.project.config import read_bytes
from agent_entry.cli.project.database import Row
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.space import Space
from agent_entry.runtime.prompt import approval
from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.prompt.snapshot import Inputs

NAMES = ("preferences", "character", "space-prompt", "tasks")

# Every space can read the approval record, so it has only hashes. No container sees this folder.
_KEPT_FOLDER = "agent-entry/approved"


def hashes(folder: Folder, space: Space) -> dict[str, str]:
    return {name: _hash(text.encode()) for name, text in _texts(folder, space).items()}


def keep(folder: Folder, space: Space, names: list[str]) -> None:
    for name, text in _texts(folder, space).items():
        if name in names:
            publish(_kept(folder, space, name), text)


def drift(folder: Folder, space: Space, inputs: Inputs) -> dict[str, list[str]]:
    """Return a diff, by name, for each text that has changed since it was approved.

    The diff is empty if the approved text was not kept.
    """
    approved = {}
    with suppress(Unreadable):  # Reported as a separate finding.
        approved = (approval.read_fields(inputs.global_dir, space.id) or {}).get("settings", {})
    found = {}
    for name, text in _texts(folder, space).items():
        if name in approved and approved[name] != _hash(text.encode()):
            kept = read_bytes(_kept(folder, space, name))
            found[name] = (
                approval_diff(kept.decode(), text) if _hash(kept) == approved[name] else []
            )
    return found


def _texts(folder: Folder, space: Space) -> dict[str, str]:
    character = folder.database.rows("SELECT value FROM project_config WHERE key = 'character'")
    tasks = folder.database.rows("SELECT * FROM tasks WHERE space_id = ? ORDER BY id", space.id)
    texts = (
        "\n".join(f"{row['key']}: {row['value']}" for row in space.preferences()),
        "".join(str(row["value"] or "") for row in character),
        space.setting("system_prompt"),
        "\n".join(map(_task, tasks)),
    )
    return dict(zip(NAMES, texts, strict=True))


def _task(row: Row) -> str:
    """Format a task as text, without the columns that change each time it runs."""
    facts = (row["name"], row.get("cron"), row.get("at"), f"by {row['created_by']}")
    about = ", ".join(map(str, filter(None, (*facts, "" if row["active"] else "paused"))))
    return f"{row['id']} ({about}): {row['prompt']}"


def _kept(folder: Folder, space: Space, name: str) -> Path:
    return folder.data_dir / _KEPT_FOLDER / space.id / f"{name}.txt"


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
