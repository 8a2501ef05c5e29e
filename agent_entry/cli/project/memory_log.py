"""An operator's actions on a space's history: read it, write files, undo a change, purge a file."""

import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.reverting import Conflict, edits, reverted
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import files
from agent_entry.runtime.prompt.files import MEGABYTE, Mount
from agent_entry.runtime.prompt.guarded_files import folders_above
from agent_entry.runtime.record import history as limits
from agent_entry.runtime.record.history import History
from agent_entry.runtime.record.history_db import NOT_KEPT, Author, Change
from agent_entry.runtime.record.history_store import Store, locked
from agent_entry.runtime.text import decode, repair

# In the data folder. For each space, the companion keeps a copy of the store here, and a secret.
COPIES_FOLDER, SECRET_FILE = "agent-entry/history", "secret"

UNCHANGED = "Nothing was changed: "

_LOCK_SECONDS = 20


@dataclass
class Entry:
    """One change to a file, with access to the text before and after."""

    space: str
    history: History
    change: Change

    @cached_property
    def texts(self) -> tuple[list[str], list[str]] | None:
        """The lines before and after. None if either text was not kept, or has been altered."""
        before, after = map(self.history.contents.text, (self.change.before, self.change.after))
        if before is None or after is None:
            return None
        return decode(before).text.splitlines(), decode(after).text.splitlines()

    @cached_property
    def diff(self) -> list[str]:
        """The changed lines only, each prefixed with - or +."""
        old, new = self.texts or ([], [])
        return [
            line
            for gone, come in edits(old, new)
            for line in (*(f"-{old[i]}" for i in gone), *(f"+{new[i]}" for i in come))
        ]

    def lines(self, sign: str) -> list[str]:
        return [line[1:] for line in self.diff if line[0] == sign]

    @property
    def new_lines(self) -> set[str]:
        """The lines that the change added, not counting lines that only moved."""
        if not self.texts or self.change.refused:
            return set()
        return set(self.texts[1]) - set(self.texts[0])

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.change.at, UTC)

    @property
    def when(self) -> str:
        return f"{self.at:%Y-%m-%d %H:%M} UTC"

    @property
    def author(self) -> str:
        _, caller, name, task = self.change.author
        if caller is None:
            return "no caller: an edit between runs"
        who = f"{name} ({caller})" if name else caller
        return f"task {task}, of {who}" if task else who

    def json(self) -> dict[str, Any]:
        change = self.change
        return {
            "version": change.version,
            "space": self.space,
            "path": repair(change.path),
            "at": self.at.isoformat(timespec="milliseconds"),
            **change.author._asdict(),
            "added": self.lines("+"),
            "removed": self.lines("-"),
            "created": change.before is None,
            "deleted": change.after is None,
            "refused": change.refused,
            "text_kept": self.texts is not None,
        }


def open_history(folder: Folder, space: str) -> History:
    """Load a space's history, including changes that no run has stored yet. Nothing is written."""
    workspace = Mount("space", folder.workspace(space), f"/spaces/{space}")
    copy = Store(folder.data_dir / COPIES_FOLDER, space)
    secret = copy.read(SECRET_FILE, MEGABYTE)
    if secret is not None and not is_in_use(folder, copy):
        history = History(workspace)
        history.copy = copy
    else:
        history = History(workspace, (secret or b"").decode(), copy=copy if secret else None)
    history.catch_up()
    return history


def is_in_use(folder: Folder, copy: Store) -> bool:
    """Whether the companion keeps this copy up to date, by the rule in its history.ts."""
    if not (folder.has_companion and (secret := copy.status(SECRET_FILE))):
        return False
    query = "SELECT 1 FROM space_roles WHERE space_id = ? AND ifnull(created_at, 0) <= ?"
    return bool(folder.database.rows(query, copy.folder.name, int(secret.st_mtime * 1000)))


@contextmanager
def changing(folder: Folder, space: str) -> Iterator[History]:
    """Yield a space's history, while no run or other command can write it. The caller saves it."""
    root, give_up = folder.workspace(space), time.monotonic() + _LOCK_SECONDS
    copies = folder.data_dir / COPIES_FOLDER
    if os.path.exists(copies) and not os.access(copies, os.R_OK | os.W_OK | os.X_OK):
        raise EntryError(f"Cannot write in {copies}. Run this as the user who runs the host.")

    def is_running() -> bool:
        """A container's lock does not reach this machine under gVisor or Docker Desktop."""
        seal = History(Mount("space", root, str(root))).seal
        return seal.running and abs(time.time() - seal.at) < limits.GRACE_SECONDS

    with locked(root, lambda: is_running() or time.monotonic() > give_up) as is_free:
        if not is_free or is_running():
            raise EntryError(f"{UNCHANGED}a run is in progress in {space}. Try again when it ends.")
        yield open_history(folder, space)


def entries(history: History, space: str) -> list[Entry]:
    """Return the changes, newest first."""
    return [Entry(space, history, change) for change in reversed(history.contents.changes)]


def origins(log: list[Entry], path: str, matches: Callable[[str], bool]) -> list[Entry]:
    """Return the entries that wrote the matching lines now in the file, newest first."""
    own = [one for one in log if one.change.path == path and one.texts and not one.change.refused]
    unexplained = set(filter(matches, own[0].texts[1])) if own and own[0].texts else set()
    found = []
    for index, entry in enumerate(own):
        older, lines = own[index + 1 :], unexplained & entry.new_lines
        # Whoever put an earlier text back is not its author, and nor is an undo.
        if not lines or any(entry.change.after == one.change.before for one in older):
            continue
        if entry.change.author.caller is None:
            lines -= {line for one in older for line in one.lines("-")}
        if lines:
            found.append(entry)
            unexplained -= lines
    return found


def write_files(
    folder: Folder, space: str, texts: Mapping[str, bytes | None], executable: Collection[str] = ()
) -> None:
    """Write each of a space's files atomically, or remove it, and enter that in the history.

    A file keeps its mode, unless it becomes `executable`. If any path is not a regular file's,
    nothing is written.
    """
    with changing(folder, space) as history:
        for path in texts:
            current_text(history, path)
        _write(history, {path: (data, 0) for path, data in texts.items()}, executable)


def current_text(history: History, path: str) -> bytes | str | None:
    """Return a file's bytes, `NOT_KEPT` or None. Only a regular file may be there, by no link."""
    literal, status = history.store.mount, None
    for step in (*folders_above(path), path):
        if not os.path.lexists(literal.root / step):
            return None
        status = os.lstat(literal.root / step)
        if not (stat.S_ISREG if step == path else stat.S_ISDIR)(status.st_mode):
            wanted = "a regular file" if step == path else "a folder"
            what = "a symlink" if stat.S_ISLNK(status.st_mode) else f"not {wanted}"
            raise EntryError(f"{UNCHANGED}{repair(step)} is {what}.")
    data = files.read(literal, path, MEGABYTE)
    return NOT_KEPT if data is None else data


def replace_text(
    history: History, path: str, data: bytes | None, mode: int = 0, *, executable: bool = False
) -> None:
    """Write or remove a file. It keeps its mode. A new one gets `mode`, if that is a file's."""
    literal = history.store.mount
    if data is None:
        files.remove(literal, path)
        return
    if os.path.isfile(literal.root / path) and not os.path.islink(literal.root / path):
        mode = os.lstat(literal.root / path).st_mode
    mode = mode & 0o777 if stat.S_ISREG(mode) else 0o644
    files.write(literal, path, data, mode=mode | 0o111 if executable else mode)


def undo(history: History, changes: list[Change]) -> set[str]:
    """Undo changes to different files, and return the paths written. A conflict stops them all."""
    texts = {}
    for change in changes:
        try:
            texts[change.path] = _without(history, change), change.mode
        except _AlreadyUndone:
            if not texts and change == changes[-1]:
                raise
    _write(history, texts)
    return set(texts)


class _AlreadyUndone(EntryError):
    pass


def _write(
    history: History,
    texts: Mapping[str, tuple[bytes | None, int]],
    executable: Collection[str] = (),
) -> None:
    """Give each file its text and mode, and record that, also if a later file fails."""
    history.save()  # First, so that the current texts outlive this.
    replaced = {}
    try:
        for path, (data, mode) in texts.items():
            before = files.read(history.store.mount, path, MEGABYTE)
            replace_text(history, path, data, mode, executable=path in executable)
            replaced[path] = before, data
    finally:
        watched = set(history.contents.files)
        history.look(Author())
        watched.update(history.contents.files)
        for path, (before, data) in replaced.items():
            if path not in watched and before != data:
                history.add(path, before, data, Author())
        history.save()


def _without(history: History, change: Change) -> bytes | None:
    """Return what a file holds once a change is undone, or None if it should not exist."""
    refusal = f"{UNCHANGED}{repair(change.path)}"
    if change.refused:
        raise EntryError(f"{refusal} never kept this change, as the attempt was refused.")
    before, after = map(history.contents.text, (change.before, change.after))
    if before is None:
        raise EntryError(f"{refusal} has no earlier text, as that was too large or was erased.")
    show = f" `agent-entry memory show {change.version}` prints the earlier text."
    by_hand = f"Edit the file by hand.{show if change.before else ''}"
    if _became_a_link(history, change):
        return before
    try:
        current = current_text(history, change.path)
    except EntryError as error:
        raise EntryError(f"{error} {by_hand}") from None
    if after is None or isinstance(current, str):
        raise EntryError(f"{refusal} was too large to keep, or could not be read. {by_hand}")
    if current == (None if change.before is None else before):
        raise _AlreadyUndone(f"{refusal} is already as it was before {change.version}.")
    try:
        text = _merged(change, before, after, current)
    except Conflict as conflict:
        raise EntryError(f"{refusal} has changed since, and {conflict}. {by_hand}") from None
    return None if change.before is None and not text.strip() else text


def _merged(change: Change, before: bytes, after: bytes, current: bytes | None) -> bytes:
    if current == after or (current is None and change.after is None):
        return before
    if current is None:
        raise Conflict("it was deleted")
    # Two lists of facts can be joined, but not two scripts.
    if change.after is None and not change.path.lower().endswith((".md", ".txt")):
        raise Conflict("it was created again")
    return reverted(before, after, current)


def _became_a_link(history: History, change: Change) -> bool:
    """Whether this change, the file's last, put a symlink in place of a regular file."""
    root, path = history.store.mount.root, change.path
    links = [step for step in (*folders_above(path), path) if os.path.islink(root / step)]
    return links == [path] and stat.S_ISREG(change.mode) and history.contents.last(path) == change


def purge(history: History, paths: list[str]) -> int:
    """Erase the history of these files or folders, and return the number of changes erased."""
    starts = tuple("" if one == "." else f"{one}/" for one in paths)
    changes = history.contents.changes
    history.rewrite(kept := [one for one in changes if not f"{one.path}/".startswith(starts)])
    history.save()
    return len(changes) - len(kept)
