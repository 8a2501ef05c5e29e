"""Keep some of a chat's messages from being recalled."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.folder import publish
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import parse_json

# In the data folder, which no container sees. Only the index is a cache.
INDEX_FOLDER = "agent-entry/recall"
FORGOTTEN_FILE = "agent-entry/forgotten.json"


def forget_messages(data_dir: Path, message_ids: Iterable[int]) -> None:
    """Never recall the messages that have these ids in the host's database."""
    (path := data_dir / FORGOTTEN_FILE).parent.mkdir(exist_ok=True)
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ids = sorted({*forgotten(data_dir), *message_ids})
        publish(path, json.dumps({"version": 1, "ids": ids}))
    finally:
        os.close(lock)
    with suppress(FileNotFoundError):  # The companion builds it again, without them.
        shutil.rmtree(data_dir / INDEX_FOLDER)


def forgotten(data_dir: Path) -> list[int]:
    if not (path := data_dir / FORGOTTEN_FILE).exists():
        return []
    with suppress(ValueError, TypeError, KeyError):
        stored = parse_json(read_text(path))
        if stored["version"] == 1 and all(type(one) is int for one in stored["ids"]):
            return list(stored["ids"])
    raise EntryError(
        f"{path} is damaged, or from a later release. Restore it from a backup, or delete it and "
        "run `agent-entry memory forget` again."
    )
