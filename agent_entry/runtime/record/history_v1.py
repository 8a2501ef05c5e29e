"""Read version 1 of the history: an index in JSON, a plain file for each text, and a lease."""

import json
from contextlib import suppress
from typing import Any

from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.record.history_store import (
    Contents,
    Seal,
    Store,
    as_author,
    damaged,
    from_newer_release,
)

INDEX, _LEASE = "index.json", "lease.json"


def read_contents(store: Store, source: str) -> Contents:
    contents = Contents()
    match _read_json(store, INDEX):
        case {"version": int(version)} if version > 1:
            raise from_newer_release(source)
        case {"version": 1, "files": dict(files), "changes": list(changes)}:
            for one in changes:
                with suppress(TypeError, KeyError):
                    fields = [one[name] for name in ("path", "at", "before", "after")]
                    contents.add_change([*fields, 0, False, *one["author"], None])
            by_runs = {change.path for change in contents.changes if change.author.caller}
            for path, fields in files.items():
                with suppress(TypeError):
                    contents.add_file([path, *fields, 0, 0, "run" if path in by_runs else ""])
        case _:
            raise damaged(source)
    hashes = {sha256 for change in contents.changes for sha256 in change[2:4]}
    for sha256 in hashes | {file.sha256 for file in contents.files.values()}:
        is_name = sha256 and sha256.isalnum()
        if is_name and (data := store.read(f"texts/{sha256}", MEGABYTE)) is not None:
            contents.keep(data)
    return contents


def read_lease(store: Store) -> Seal:
    """Return a seal that names the author of a run that is going on, or was killed."""
    fields, status = _read_json(store, _LEASE), store.status(_LEASE)
    if status and isinstance(fields, list):
        return Seal(running=True, author=as_author([*fields, None]), at=status.st_mtime)
    return Seal()


def _read_json(store: Store, name: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(store.read(name, 32 * MEGABYTE) or b"")
    return None
