"""The history of a space's memory: `MEMORY.md`, the member notes and the episodes.

The history is stored in the workspace, where the agent can write. So each entry is validated as it
is read, and a stored text is used only if its hash matches its file name.
"""

import hashlib
import json
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import files as mount_writer
from agent_entry.runtime.prompt import memory, people
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.text import lazy_regex

FOLDER = ".memory-history"
VERSION = 1
# In place of a hash: the file exists, but its text is too large or cannot be read.
NOT_KEPT = ""
# While tools run, the run looks for changes and renews its lease this often.
POLL_SECONDS = 0.25

MOST_DAYS = 90
# Counted separately for MEMORY.md, notes and episodes, so that one cannot evict the others.
MOST_CHANGES = 2_000
# Counted in the same way for earlier texts, and once more for the copies of the current files.
MOST_BYTES = 32 * MEGABYTE
MOST_FILES = 20_000

_INDEX, _LEASE, _TEXTS = (f"{FOLDER}/{name}" for name in ("index.json", "lease.json", "texts"))
_FOLDERS = (people.NOTES_FOLDER, memory.EPISODES_FOLDER)
_PATH = lazy_regex(rf"{re.escape(memory.PATH)}|({'|'.join(_FOLDERS)})/[^./\0][^/\0]*\.(?i:md)")
_HASH = lazy_regex("[0-9a-f]{64}")
_LEASE_SECONDS = 2 * POLL_SECONDS
# File timestamps are coarse, so a second write this soon after the first may not change them.
_SETTLING_SECONDS = 0.05
_LAST_SECOND = 2**35


class Author(NamedTuple):
    """The run and the caller that made a change. All fields are None for an edit between runs."""

    run: str | None = None
    caller: str | None = None
    caller_name: str | None = None


class MemoryChange(NamedTuple):
    """The change to one file during one run, or between two runs.

    `before` and `after` are hashes of the text, or None if the file did not exist.
    """

    path: str
    at: float
    before: str | None
    after: str | None
    author: Author

    @property
    def version(self) -> str:
        """A short id for the change, which is the same before and after the change is stored."""
        return hashlib.sha256(json.dumps(self[:4]).encode()).hexdigest()[:8]


class Damaged(EntryError):
    """The index cannot be read, and a run may start a new one."""


class MemoryHistory:
    def __init__(self, workspace: Mount, *, afresh: bool = False) -> None:
        self._mount = workspace
        # By path, a number that changes with the file. None if the file is too fresh to rely on it.
        self._stamps: dict[str, object] = {}
        self._unchecked_files: dict[str, object] = {}
        self._unchecked_changes: list[object] = []
        # The previous hash of each changed file. Entries stay until the caller clears them.
        self.replaced: dict[str, str | None] = {}
        self._unsaved: dict[str, bytes] = {}
        # Whether there is something to store, and whether some stored text may be unused.
        self._is_dirty = self._is_untidy = False
        self._index_stamp = self._stamp_of_index()
        self._is_new = afresh or not workspace.exists(_INDEX)
        if not self._is_new:
            self._load()

    @property
    def workspace(self) -> Mount:
        """A fresh `Mount` on each access, because a mount caches where its symlinks lead."""
        return replace(self._mount)

    @cached_property
    def changes(self) -> list[MemoryChange]:
        """The valid changes, oldest first."""
        return list(filter(None, map(_change, self._unchecked_changes)))

    @cached_property
    def _files(self) -> dict[str, tuple[str, int]]:
        """Each file's hash and size, validated lazily: a run with no changes never needs them."""
        checked = {path: _file(path, fields) for path, fields in self._unchecked_files.items()}
        return {path: file for path, file in checked.items() if file}

    @property
    def hashes(self) -> dict[str, str]:
        """The hash of each file as of the last scan, by path."""
        return {path: sha256 for path, (sha256, _) in self._files.items()}

    @property
    def is_leased(self) -> bool:
        """Whether a run holds the lease, which means that its tools may be writing now."""
        return time.time() <= self._lease()[1]

    def text(self, sha256: str | None) -> bytes | None:
        """Return the stored text with this hash, or None if it was not kept or has been altered.

        A hash of None stands for an absent file, and gives empty bytes.
        """
        if not sha256:
            return b"" if sha256 is None else None
        data = self._unsaved.get(sha256)
        if data is None:
            data = mount_writer.read(self.workspace, text_path(sha256), MEGABYTE)
        return data if data is not None and _hash(data) == sha256 else None

    def catch_up(self) -> None:
        """Record the changes since the last run, and drop those older than `MOST_DAYS`."""
        killed, until = self._lease()
        self._look(lambda at: killed if at <= until else Author())
        oldest = time.time() - MOST_DAYS * 86_400
        first = map(_change, self._unchecked_changes[:1])
        if self._is_dirty or any(not change or change.at < oldest for change in first):
            self.forget(lambda change: change.at < oldest)

    def look(self, author: Author, *, at_episodes: bool = True) -> None:
        """Scan the files, and record any change since the last scan as made by `author`."""
        self._look(lambda _: author, _FOLDERS if at_episodes else (people.NOTES_FOLDER,))

    def convert_to_utf8(self) -> None:
        """Convert the files in UTF-16 or UTF-32, in which text that a tool appends would be noise.

        A link is left alone: the file that it shares may not be memory.
        """
        workspace, converted = self.workspace, False
        for path, status in dict(_statuses(workspace, _FOLDERS)).items():
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                continue
            encoding = _encoding(f"{workspace.root}/{path}")
            with suppress(UnicodeError, Unreadable):
                if encoding.startswith("utf-8") or workspace.inner_folder(path) != f"{path}/":
                    continue
                if data := mount_writer.read(workspace, path, MEGABYTE):
                    data, converted = data.decode(encoding).encode(), True
                    mount_writer.write(workspace, path, data, mode=status.st_mode & 0o777)
        if converted:
            self.look(Author())

    def forget(self, unwanted: Callable[[MemoryChange], bool]) -> int:
        count, self.changes = len(self.changes), [one for one in self.changes if not unwanted(one)]
        self._is_dirty |= count > len(self.changes)
        return count - len(self.changes)

    def lease(self, author: Author) -> None:
        """Save the history, and take or renew the lease for `author`.

        If this run is killed, the lease tells the next run who made the last changes.
        """
        self._is_dirty |= self._index_stamp is None or self._is_tampered
        self._save()
        mount_writer.write(self.workspace, _LEASE, json.dumps(author).encode(), durable=False)

    def settle(self, *, rewrite: bool = False) -> None:
        """Trim the history to its limits, save it, and release any lease."""
        if rewrite or self._is_dirty or self._is_untidy or self._is_tampered:
            self._trim()
            self._is_dirty = True
            self._save()
            self._drop_unused_texts()
            self._is_untidy = False
        if self.workspace.exists(_LEASE):
            mount_writer.remove(self.workspace, _LEASE)

    def _load(self) -> None:
        fields = self._read_json(_INDEX, 32 * MEGABYTE)
        match fields:
            case {"version": int(version)} if version > VERSION:
                raise EntryError(
                    f"{self._mount.source(_INDEX)} is from a newer release. Upgrade agent-entry, "
                    f"or delete {FOLDER} to start a new history."
                )
            case {
                "version": 1,
                "files": dict(files),
                "stamps": dict(stamps),
                "changes": list(changes),
            }:
                self._unchecked_files, self._unchecked_changes = files, changes
                self._stamps = stamps
            case _:
                raise Damaged(
                    f"{self._mount.source(_INDEX)} is damaged, so the history of memory is lost. "
                    "Restore it from a backup, or let a run start a new one."
                )

    def _read_json(self, path: str, limit: int) -> Any:
        with suppress(ValueError, RecursionError):
            return json.loads(mount_writer.read(self.workspace, path, limit) or b"")
        return None

    def _lease(self) -> tuple[Author, float]:
        """Return the last holder of the lease, and the time at which the lease expires."""
        with suppress(OSError):
            renewed = os.lstat(self._mount.root / _LEASE).st_ctime
            if author := _author(self._read_json(_LEASE, MEGABYTE)):
                return author, renewed + _LEASE_SECONDS
        return Author(), 0

    def _look(
        self, author_at: Callable[[float], Author], folders: Sequence[str] = _FOLDERS
    ) -> None:
        if self._is_tampered:  # The copies of the current files may be gone too.
            self._stamps = {}
        workspace, settled = self.workspace, time.time() - _SETTLING_SECONDS
        present, is_new, self._is_new = dict(_statuses(workspace, folders)), self._is_new, False
        stamps = {path: status.st_ctime_ns + status.st_size for path, status in present.items()}
        skipped = tuple(folder for folder in _FOLDERS if folder not in folders)
        unseen = (
            {p: stamp for p, stamp in self._stamps.items() if p.startswith(skipped)}
            if skipped
            else {}
        )
        if unseen | stamps == self._stamps:
            return
        files, found, self._is_dirty = self._files, [], True
        for path in sorted(files.keys() - present.keys() - unseen.keys()):
            if not _status(
                Path(workspace.real_folder(path))
            ):  # The listing may have been cut short.
                # A deleted file has no timestamp, so use its folder's.
                at = next(filter(None, map(_status, (workspace.root / path).parents))).st_ctime
                found.append(MemoryChange(path, at, files.pop(path)[0], None, author_at(at)))
        room = MOST_BYTES - sum(size for _, size in files.values())
        for path, status in present.items():
            before, size = files.get(path, (None, 0))
            if (
                stamps[path] == self._stamps.get(path)
                if path in files
                else len(files) >= MOST_FILES
            ):
                continue
            data = mount_writer.read(workspace, path, min(MEGABYTE, room + size))
            after, at = NOT_KEPT if data is None else _hash(data), status.st_ctime
            files[path] = after, len(data or b"")
            room += size - len(data or b"")
            if data is not None and (after != before or not workspace.exists(text_path(after))):
                self._unsaved[after] = data
            if after != before and not is_new:
                found.append(MemoryChange(path, at, before, after, author_at(at)))
        unsettled = (path for path, status in present.items() if status.st_ctime >= settled)
        self._stamps = unseen | stamps | dict.fromkeys(unsettled)
        self._note(found)

    def _note(self, found: list[MemoryChange]) -> None:
        """Add changes to the history, merging a run's successive edits to a file into one."""
        latest = {change.path: change for change in self.changes}
        changes = dict.fromkeys(self.changes)
        for change in found:
            self.replaced.setdefault(change.path, change.before)
            before, last = change.before, latest.get(change.path)
            if last and last.author == change.author != Author():
                before = last.before
                del changes[last]
            if before != change.after:
                changes[change._replace(before=before)] = None
        self.changes = list(changes)

    def _trim(self) -> None:
        counted, kept = set(self.hashes.values()), []
        numbers, sizes = Counter[str](), Counter[str]()
        for change in reversed(self.changes):
            folder = change.path.rpartition("/")[0]
            numbers[folder] += 1
            for sha256 in set(filter(None, (change.before, change.after))) - counted:
                counted.add(sha256)
                stored = _status(self._mount.root / text_path(sha256))
                sizes[folder] += stored.st_size if stored else len(self._unsaved.get(sha256, b""))
            if numbers[folder] <= MOST_CHANGES and sizes[folder] <= MOST_BYTES:
                kept.append(change)
        self.changes = kept[::-1]

    def _save(self) -> None:
        if not self._is_dirty:
            return
        workspace = self.workspace
        for sha256 in list(self._unsaved):
            mount_writer.write(workspace, text_path(sha256), self._unsaved[sha256], durable=False)
            del self._unsaved[sha256]
        changes = [one._asdict() for one in self.changes]
        index = {
            "version": VERSION,
            "changes": changes,
            "files": self._files,
            "stamps": self._stamps,
        }
        mount_writer.write(workspace, _INDEX, json.dumps(index).encode(), durable=False)
        self._is_dirty, self._is_untidy, self._index_stamp = False, True, self._stamp_of_index()

    def _stamp_of_index(self) -> tuple[int, ...] | None:
        status = _status(self._mount.root / _INDEX)
        return status and (status.st_ino, status.st_ctime_ns, status.st_size)

    @property
    def _is_tampered(self) -> bool:
        return self._stamp_of_index() != self._index_stamp

    def _drop_unused_texts(self) -> None:
        used = {*self.hashes.values(), *(sha256 for one in self.changes for sha256 in one[2:4])}
        with suppress(Unreadable):
            for name in filter(_HASH.fullmatch, set(self.workspace.names(_TEXTS)) - used):
                if not self.workspace.is_folder(text_path(name)):
                    mount_writer.remove(self.workspace, text_path(name))


def text_path(sha256: str) -> str:
    return f"{_TEXTS}/{sha256}"


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _encoding(path: str) -> str:
    """Tell a file's encoding by its first bytes, which is quick enough for thousands of files."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "rb", buffering=0) as file:
            return json.detect_encoding(file.read(4) or b"")
    except OSError:
        return "utf-8"


def _statuses(workspace: Mount, folders: Sequence[str]) -> Iterator[tuple[str, os.stat_result]]:
    if status := _status(Path(workspace.real_folder(memory.PATH))):
        yield memory.PATH, status
    for folder in folders:
        with suppress(OSError, Unreadable), ExitStack() as opened:
            inner = workspace.root / workspace.inner_folder(folder)
            opened.callback(os.close, descriptor := os.open(inner, os.O_RDONLY | os.O_DIRECTORY))
            for name in os.listdir(descriptor)[:MOST_FILES]:
                if name[0] != "." and name[-3:].lower() == ".md":
                    path = f"{folder}/{name}"
                    try:
                        yield path, os.stat(name, dir_fd=descriptor)
                    except OSError:  # A symlink's target may exist only in the container.
                        if status := _status(Path(workspace.real_folder(path))):
                            yield path, status


def _status(path: os.PathLike[str]) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):
        return None


def _is_hash(value: object) -> bool:
    return isinstance(value, str) and bool(value == NOT_KEPT or _HASH.fullmatch(value))


def _file(path: str, fields: object) -> tuple[str, int] | None:
    match fields:
        case [str(sha256), int(size)] if _is_hash(sha256) and _PATH.fullmatch(path):
            return sha256, min(max(size, 0), MEGABYTE)
    return None


def _author(fields: object) -> Author | None:
    match fields:
        case [str() | None as run, str() | None as caller, str() | None as name]:
            return Author(run, caller, name)
    return None


def _change(fields: object) -> MemoryChange | None:
    match fields:
        case {"path": str(path), "at": float(at), "before": old, "after": new, "author": who}:
            are_texts = all(one is None or _is_hash(one) for one in (old, new))
            if are_texts and _PATH.fullmatch(path) and 0 < at < _LAST_SECOND:
                return (
                    MemoryChange(path, at, old, new, author) if (author := _author(who)) else None
                )
    return None
