"""The history of a space's memory, knowledge and rules: find the changes, and keep them."""

import json
import marshal
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import files as mount_writer
from agent_entry.runtime.prompt.files import MEGABYTE, Mount
from agent_entry.runtime.prompt.guarded_files import folders_above
from agent_entry.runtime.record import history_v1
from agent_entry.runtime.record.history_db import (
    FOLDER,
    NOT_KEPT,
    Author,
    Change,
    Contents,
    Damaged,
    File,
    digest,
    is_watchable,
)
from agent_entry.runtime.record.history_scan import (
    KINDS,
    MEMORY,
    MOST_FILES,
    RULES,
    Stamps,
    is_covered,
    is_remembered,
    kind_of,
    scan,
    status_of,
)
from agent_entry.runtime.record.history_store import DATABASE, SEAL, Store
from agent_entry.runtime.text import counted

MOST_DAYS = 90
# For each kind of file.
MOST_CHANGES = 20_000
# For the compressed earlier texts, and once more for the current files.
MOST_BYTES = 16 * MEGABYTE
# A change this long after a killed run's last sign of life is not that run's.
GRACE_SECONDS = 2

# File timestamps are coarse, so a second write this soon after the first may not change them.
_SETTLING_SECONDS = 0.05

# Gives a change's time and author, from a status and whether that may date from after the change.
Origin = Callable[[os.stat_result, bool], tuple[float, Author]]


class History:
    """A space's history, held in memory. Only `save` writes, and it needs the lock.

    Most runs change nothing, and the seal shows that without the database being opened.
    """

    def __init__(
        self,
        workspace: Mount,
        secret: str = "",
        *,
        copy: Store | None = None,
        notice: Callable[[Notice], None] | None = None,
        kinds: Collection[str] = KINDS,
    ) -> None:
        """`copy` is the companion's. Without `notice`, a damaged history is an error."""
        self._mount, self._secret, self._notice = workspace, secret, notice
        self.copy = copy
        self.store = self._source = store = Store(workspace.root)
        self.seal, is_signed = store.read_seal(secret)
        if copy and (trusted := copy.read_seal(secret)[0]).sha256:
            is_newest = is_signed and self.seal.generation >= trusted.generation
            if not is_newest or digest(store.read(DATABASE) or b"") != self.seal.sha256:
                self._source, self.seal, is_signed = copy, trusted, False
        self._is_new = not self._source.status(DATABASE)
        self._is_v1 = self._is_new and bool(store.status(history_v1.INDEX))
        if self._is_v1:
            self.seal = history_v1.read_lease(store)
        # What the store's files looked like when they last held what we hold.
        self._stamps = {name: store.stamp(name) for name in (DATABASE, SEAL)}
        stamp, _, fingerprint = self.seal.fingerprint.partition(" ")
        self._fingerprint = fingerprint if is_signed and stamp == self._stamps[DATABASE] else ""
        # Whether the database must be written, and whether the seal must.
        self.is_dirty = self._is_unsealed = False
        self._was_saved, self._settled_at = False, time.time() - _SETTLING_SECONDS
        self._database: bytes | None = None
        # What the last scan of each watched kind of file found.
        self._listings: dict[str, Stamps] = {kind: {} for kind in kinds}
        self._in_utf16: set[str] = set()
        self._added: set[Change] = set()
        # The previous hash of each changed file. Entries stay until the caller clears them.
        self.replaced: dict[str, str | None] = {}

    @property
    def workspace(self) -> Mount:
        """A fresh `Mount` on each access, because a mount caches where its symlinks lead."""
        return replace(self._mount)

    @property
    def exists(self) -> bool:
        return self._is_v1 or not self._is_new

    @property
    def is_behind(self) -> bool:
        """Whether a killed run or an older release left the store, so that it needs attention."""
        return self._is_v1 or self.seal.running or self.seal.author is not None

    @property
    def is_unsaved(self) -> bool:
        return self.is_behind or self.is_dirty or self._is_unsealed

    @property
    def is_settled(self) -> bool:
        """Whether the last scan found no file too fresh for its timestamp to be relied on."""
        return bool(self._fingerprint)

    @property
    def is_tampered(self) -> bool:
        return any(self.store.stamp(name) != stamp for name, stamp in self._stamps.items())

    @property
    def unlisted(self) -> set[str]:
        """The files that have a stored text, but that the last scan did not find."""
        return set(self.contents.files).difference(*self._listings.values())

    @property
    def _is_stored(self) -> bool:
        """Timestamps are coarse, so for a database that was written lately this goes by bytes."""
        status = self.store.status(DATABASE)
        if self._database is None or (status and status.st_ctime < self._settled_at):
            return True
        return self.store.read(DATABASE) == self._database

    def hold(self) -> bytes:
        """Return the database. A run reads it before its first tool, to outlive what that does."""
        if self._database is None:
            self._database = self._source.read(DATABASE) or b""
        return self._database

    @cached_property
    def contents(self) -> Contents:
        try:
            if self._is_v1:
                source = self._mount.source(f"{FOLDER}/{history_v1.INDEX}")
                contents = history_v1.read_contents(self.store, source)
            elif self._is_new:
                contents = Contents()
            else:
                source = self._mount.source(f"{FOLDER}/{DATABASE}")
                contents = Contents(self.hold(), source)
        except Damaged as error:
            if not self._notice:
                raise
            self._notice(Notice(str(error), code="memory_history"))
            contents, self._is_new, self._is_v1 = Contents(), True, False
        if self._source is not self.store or digest(self.hold()) != self.seal.sha256:
            # Take the text of each current file afresh, in case the stored one was altered.
            self.is_dirty = True
            contents.files = {p: file._replace(stamp=0) for p, file in contents.files.items()}
        return contents

    def catch_up(self) -> None:
        """Record the changes since the last run, and drop those older than `MOST_DAYS`."""
        self._look(self._as_of_killed_run, at_rules=True)
        if self.seal.oldest < (oldest := time.time() - MOST_DAYS * 86_400) or self.is_dirty:
            self.contents.expire(oldest)
            self.is_dirty = True

    def look(self, author: Author, *, at_rules: bool = True) -> None:
        """Scan the files, and record any change since the last scan as made by `author`."""
        self._look(lambda status, _: (status.st_ctime, author), at_rules=at_rules)

    def add(
        self,
        path: str,
        before: bytes | str | None,
        after: bytes | str | None,
        author: Author,
        *,
        refused: bool = False,
    ) -> None:
        """Record a change that no scan finds. A text is bytes, `NOT_KEPT`, or None for no file."""
        if is_watchable(path):
            change = Change(path, 0, self._keep(before), self._keep(after), author, refused=refused)
            if change not in self._added:
                self._added.add(change)
                self.contents.append(change._replace(at=time.time()))
                self.is_dirty = True

    def rewrite(self, changes: list[Change]) -> None:
        """Keep only these changes, and only the texts that they and the watched files need."""
        for path in self.unlisted:
            self.contents.set_file(path, None)
        self.contents.rewrite(changes)
        self.is_dirty = True

    def convert_to_utf8(self) -> None:
        """Convert the files in UTF-16 or UTF-32, in which text that a tool appends would be noise.

        A link is left alone: the file that it shares may not be memory.
        """
        literal = self.store.mount
        for path in self._in_utf16:
            data = mount_writer.read(literal, path, MEGABYTE)
            status = status_of(literal.root / path)
            if data and status and status.st_nlink == 1:
                with suppress(UnicodeError):
                    data = data.decode(json.detect_encoding(data)).encode()
                    mount_writer.write(literal, path, data, mode=status.st_mode & 0o777)
        if self._in_utf16:
            self._in_utf16 = set()
            self.look(Author())

    def save(self, *, running: bool = False, author: Author | None = None) -> None:
        """Store what has changed, and repair what a tool did to the store.

        A run says that it is `running`, and names the `author` while tools are. If it is killed,
        that tells the next run who made the last changes.
        """
        seal, now = self.seal, time.time()
        if not (running or self.is_unsaved):
            return
        if self.is_dirty:
            if (dropped := self.contents.trim(kind_of, MOST_CHANGES, MOST_BYTES)) and self._notice:
                cause = f"The history is full, so it dropped {counted(dropped, 'old change')}."
                self._notice(Notice(cause, code="history_limit"))
            self._database = self.contents.serialize()
            seal = seal._replace(sha256=digest(self._database), oldest=self.contents.oldest)
        is_touched = self.store.stamp(DATABASE) != self._stamps[DATABASE]
        if self.is_dirty or is_touched or not (running or self._is_stored):
            self.store.write(DATABASE, self.hold())
            self._stamps[DATABASE] = self.store.stamp(DATABASE)
        self.seal = seal._replace(
            generation=seal.generation + 1,
            fingerprint=f"{self._stamps[DATABASE]} {self._fingerprint}",
            running=running,
            author=author,
            since=seal.since if author and author == seal.author else now,
            at=now,
        )
        self.store.write_seal(self.seal, self._secret)
        self._stamps[SEAL] = self.store.stamp(SEAL)
        if self.copy:
            self.copy.write(DATABASE, self.hold())
            self.copy.write_seal(self.seal, self._secret)
        if not (running and self._was_saved):
            self.store.tidy()
        self.is_dirty = self._is_unsealed = self._is_v1 = False
        self._was_saved = True

    def _keep(self, text: bytes | str | None) -> str | None:
        if isinstance(text, bytes):
            return self.contents.keep(text) if len(text) <= MEGABYTE else NOT_KEPT
        return text

    def _as_of_killed_run(self, status: os.stat_result, is_vague: bool) -> tuple[float, Author]:
        """Return when a change was made since the last run, and whether that run made it."""
        at, seal, sealed = status.st_ctime, self.seal, self.store.status(SEAL)
        until = seal.at + GRACE_SECONDS
        # A copy or a recursive chown resets every ctime, and only the mtimes are left to go by.
        if at > until and sealed and abs(at - sealed.st_ctime) < GRACE_SECONDS:
            at = status.st_mtime
        at = min(at, until) if is_vague else at
        if seal.author and seal.since - _SETTLING_SECONDS <= at <= min(until, status.st_ctime):
            return at, seal.author
        return status.st_ctime, Author()

    def _look(self, origin: Origin, *, at_rules: bool) -> None:
        workspace, settled = self.workspace, time.time() - _SETTLING_SECONDS
        earlier = self._listings.copy()
        for kind in self._listings.keys() - ([] if at_rules else [RULES]):
            self._listings[kind], is_whole = scan(workspace, kind)
            if not is_whole and self._notice:
                cause = f"{kind} has {MOST_FILES:,} files or more. Further ones have no history."
                self._notice(Notice(cause, "Delete some.", code="history_limit"))
        if self.is_settled and any(earlier.values()) and self._listings == earlier:
            return
        fingerprint = digest(marshal.dumps(self._listings, 2))  # Later versions vary by refcount.
        if fingerprint == self._fingerprint:
            return
        self._fingerprint, self._is_unsealed = fingerprint, True
        found = list(self._deletions(origin))
        # A symlink can make a file of memory a rule too.
        postponed = {} if at_rules else self._listings.get(RULES, {})
        for kind in self._listings:
            found += self._edits(kind, postponed, settled, origin)
        self._is_new = False
        for change in found:
            self.replaced.setdefault(change.path, change.before)
            self.contents.merge(change)
            self.is_dirty = True

    def _edits(
        self, kind: str, postponed: Stamps, settled: float, origin: Origin
    ) -> Iterator[Change]:
        """Read each listed file whose stamp is new, and yield the changes to their texts."""
        workspace, files, listing = self.workspace, self.contents.files, self._listings[kind]
        room = MOST_BYTES - sum(files[path].size for path in listing.keys() & files.keys())
        for path, stamp in listing.items():
            if ((old := files.get(path)) and old.stamp == stamp) or not is_covered(path, kind):
                continue
            if path in postponed or not (status := status_of(workspace.real_folder(path))):
                self._fingerprint = ""  # It is left to the next scan.
                continue
            before, size, mode, _, writer = old or (None, 0, 0, 0, "")
            new = self._read(workspace, path, min(MEGABYTE, room + size))
            room += size - new.size
            if new.sha256 != before and self._had_history(path):
                at, author = origin(self._arrival(path, status), False)
                writer = "run" if author.caller else writer
                yield Change(path, at, before, new.sha256, author, mode)
            if status.st_ctime >= settled or path in self._in_utf16:
                stamp, self._fingerprint = 0, ""
            self.contents.set_file(path, new._replace(stamp=stamp, writer=writer))
            self.is_dirty |= (new.sha256, new.mode) != (before, mode)

    def _deletions(self, origin: Origin) -> Iterator[Change]:
        workspace, files = self.workspace, self.contents.files
        for path in sorted(filter(is_watchable, self.unlisted)):
            # The listing may have been cut short, or the file may only have ceased to be a rule.
            if status_of(workspace.real_folder(path)) and not os.path.islink(workspace.root / path):
                continue
            # A deleted file has no time, so use its folder's. Others touch the top folder too.
            for folder in reversed(["", *folders_above(path)]):
                if status := status_of(workspace.root / folder, stat.S_ISDIR):
                    (at, author), gone = origin(status, not folder), files[path]
                    self.contents.set_file(path, None)
                    yield Change(path, at, gone.sha256, None, author, gone.mode)
                    break

    def _arrival(self, path: str, status: os.stat_result) -> os.stat_result:
        """Return the status that dates a change. A link or a moved folder brings an old file."""
        statuses = [status]
        if status.st_ctime < self.seal.since - _SETTLING_SECONDS:
            with suppress(OSError):
                for step in (*folders_above(path), path):
                    statuses.append(os.lstat(self._mount.root / step))
        return max(statuses, key=lambda one: one.st_ctime)

    def _had_history(self, path: str) -> bool:
        """Whether an earlier scan would have found this file, so that it is new if none did."""
        if self._is_new and self._is_v1:
            return path == MEMORY or (is_remembered(path) and path.lower().endswith(".md"))
        return not self._is_new

    def _read(self, workspace: Mount, path: str, limit: int) -> File:
        data, mode = mount_writer.read(workspace, path, limit), 0
        with suppress(OSError):
            mode = os.lstat(workspace.root / path).st_mode
        if data is None:
            return File(NOT_KEPT, 0, mode, 0, "")
        if is_remembered(path) and not json.detect_encoding(data).startswith("utf-8"):
            self._in_utf16.add(path)
        return File(self.contents.keep(data), len(data), mode, 0, "")
