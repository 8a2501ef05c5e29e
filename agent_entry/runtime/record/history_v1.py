"""Read version 1 of the history: an index in JSON, a plain file for each text, and a lease."""

import json
from contextlib import suppress
from typing import Any

from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.record.history_store import (
    Contents,
    Row,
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
            rows = list(filter(None, map(_row, changes)))
            by_runs = {row[0] for row in rows if row[-3]}
            known = ((path, file) for path, file in files.items() if isinstance(file, list))
            contents.add_rows(
                rows,
                ((path, *file, 0, 0, "run" if path in by_runs else "") for path, file in known),
            )
        case _:
            raise damaged(source)
    hashes = {sha256 for change in contents.changes for sha256 in change[2:4]}
    for sha256 in hashes | {file.sha256 for file in contents.files.values()}:
        is_name = sha256 and sha256.isalnum()
        if is_name and (data := store.read(f"texts/{sha256}", MEGABYTE)) is not None:
            contents.keep(data)
    try:
        contents.to_database()
    except (OverflowError, UnicodeError):  # It has a number or a name that no run wrote.
        raise damaged(source) from None
    return contents


def read_lease(store: Store) -> Seal:
    """Return a seal that names the author of a run that is going on, or was killed."""
    fields, status = _read_json(store, _LEASE), store.status(_LEASE)
    if status and isinstance(fields, list):
        return Seal(running=True, author=as_author([*fields, None]), at=status.st_mtime)
    return Seal()


def _row(change: Any) -> Row | None:
    match change:
        case {"path": str(path), "at": at, "before": old, "after": new, "author": list(fields)}:
            if author := as_author([*fields, None]):
                return (path, at, old, new, 0, 0, *author)
    return None


def _read_json(store: Store, name: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(store.read(name, 32 * MEGABYTE) or b"")
    return None
