"""Read version 1 of the history: an index in JSON, a plain file for each text, and a lease."""

import json
from contextlib import suppress
from typing import Any

from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.record.history_db import (
    LAST_SECOND,
    Change,
    Contents,
    File,
    damaged,
    from_newer_release,
)
from agent_entry.runtime.record.history_store import Seal, Store, as_author

INDEX, _LEASE = "index.json", "lease.json"


def read_contents(store: Store, source: str) -> Contents:
    contents = Contents()
    match _read_json(store, INDEX):
        case {"version": int(version)} if version > 1:
            raise from_newer_release(source)
        case {"version": 1, "files": dict(files), "changes": list(changes)}:
            try:
                _add(contents, changes, files)
            except (OverflowError, UnicodeError):  # It has a number or a name that no run wrote.
                raise damaged(source) from None
        case _:
            raise damaged(source)
    hashes = {sha256 for change in contents.added for sha256 in (change.before, change.after)}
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


def _add(contents: Contents, changes: list[Any], files: dict[str, Any]) -> None:
    for change in changes:
        match change:
            case {
                "path": str(path),
                "at": float(at),
                "before": str() | None as before,
                "after": str() | None as after,
                "author": list(fields),
            } if 1 <= at <= LAST_SECOND and (author := as_author([*fields, None])):
                contents.append(Change(path, at, before, after, author))
    by_runs = {change.path for change in contents.added if change.author.caller}
    for path, file in files.items():
        match file:
            case [str(sha256), int(size)]:
                contents.set_file(path, File(sha256, size, 0, 0, "run" if path in by_runs else ""))


def _read_json(store: Store, name: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(store.read(name, 32 * MEGABYTE) or b"")
    return None
