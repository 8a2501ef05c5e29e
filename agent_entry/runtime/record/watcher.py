"""Watch what tools do to the workspace: the guard undoes what they may not, and the history
records the rest.

A change is the caller's only if a tool or job was running. At any other time it is the operator's.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import anyio

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.prompt.snapshot import Inputs
from agent_entry.runtime.record.history import History
from agent_entry.runtime.record.history_db import FOLDER, Author, digest
from agent_entry.runtime.record.history_scan import KINDS, MEMORY, NOTES, kind_of
from agent_entry.runtime.record.history_store import as_author, locked
from agent_entry.runtime.record.rules import WRITING_TOOLS, InstructionGuard, signing_keys
from agent_entry.runtime.sandbox.processes import Processes
from agent_entry.runtime.text import repair

POLL_SECONDS = 0.05
# Memory is scanned less often than the rules are, as it may have thousands of files.
SCAN_SECONDS = 0.25

# A run that still waits for its model by now catches up, so that the companion can copy the result
# before any tool runs. A quicker run would only scan twice.
_CATCH_UP_SECONDS = 0.5
# An operator's command holds the lock for moments. A run does not fail for the want of it.
_LOCK_SECONDS = 5
# The model is told when it removes most of a long text of these kinds.
_TOLD = (MEMORY, NOTES)
_LONG_BYTES = 300
_MOST_NOTES = 5


class Watcher:
    """Inactive until `begin` is called."""

    def __init__(self) -> None:
        self._guard = InstructionGuard()
        self._inputs: Inputs | None = None
        # Held, with its lock, from the run's first change or writing tool to its end.
        self._history: History | None = None
        self._lock = ExitStack()
        # Whether there is a history that this run has not yet brought up to date.
        self._is_due = False
        # Whether a call has been permitted, and `prepare` has yet to run.
        self._is_unprepared = False
        self._scan_at = 0.0

    def begin(
        self,
        inputs: Inputs,
        processes: Processes,
        run: str,
        notice: Callable[..., None],
        *,
        keeps_history: bool = True,
    ) -> None:
        """Undo and record what a killed run left. Call this before the rules are read."""
        self._inputs, self._processes, self._notice = inputs, processes, notice
        self._kinds = KINDS if keeps_history else _TOLD
        fields = [run, inputs.caller.id, inputs.caller.name, inputs.task or None]
        self._author = as_author(fields) or Author()
        self._guard.begin(inputs, processes, signing_keys(inputs), notice)
        stored = History(inputs.workspace)
        self._is_due, self._scan_at = stored.exists, time.monotonic() + _CATCH_UP_SECONDS
        if self._guard.attempts or stored.is_behind:
            self._catch_up(inputs)

    def before_tool(
        self, call: object, name: str, arguments: Mapping[str, Any], cwd: os.PathLike[str] | None
    ) -> Notice | None:
        """Return the reason why a tool may not run, or else watch it until `after_tool`."""
        if not self._inputs or name not in WRITING_TOOLS:
            return None
        self._is_unprepared = not self._guard.is_armed
        if self._is_unprepared and not self._history:
            self._take_lock(self._inputs)  # First, as its holder may be writing a rule.
        refusal = self._guard.before_tool(call, name, arguments, cwd)
        # The wait would count against a command's own timeout.
        can_wait = name == "bash" and not (refusal or arguments.get("timeout"))
        if not self._is_unprepared:
            self._save()
        elif not (can_wait and self._processes.hold_commands()):
            self.prepare()
        return refusal

    def prepare(self) -> None:
        """Record the operator's edits, and then let a held command run.

        Call this once pi has the permit, so that the scan overlaps the start of the shell.
        """
        if not (self._inputs and self._is_unprepared):
            return
        self._is_unprepared = False
        if self._history:
            self._history.look(Author())
        else:
            self._open(self._inputs)
        if history := self._history:
            history.hold()
            with self._reported():
                history.convert_to_utf8()
            history.replaced.clear()
        if not history or history.is_dirty:  # A rule may have changed since the guard read it.
            self._guard.reread()
        self._save()
        self._processes.release_commands()

    def forget(self, *calls: object) -> None:
        self._guard.forget(*calls)

    def after_tool(self, call: object) -> list[str]:
        """Undo or record what a call did, and return what the model has not yet been told."""
        was_armed = self._guard.is_armed
        notes = self._guard.after_tool(call)
        if was_armed and (history := self._history):
            self._scan(history)
            # A seal that only says that the tool has ended can wait for the next poll.
            if history.is_dirty or self._guard.attempts or history.is_tampered:
                self._save()
            with self._reported():
                notes += _removals(history)
        return notes

    async def poll(self) -> None:
        while True:
            await anyio.sleep(POLL_SECONDS)
            self.check()

    def check(self) -> None:
        """Catch what commands and jobs do as they go, since the run may be killed at any time."""
        if self._inputs and self._is_due and time.monotonic() >= self._scan_at:
            self._catch_up(self._inputs)
        was_armed = self._guard.is_armed
        self._guard.check()
        if history := self._history:
            is_time = time.monotonic() >= self._scan_at
            if was_armed and (is_time or not self._guard.is_armed):
                self._scan(history)
                self._save()
            elif is_time and not history.is_settled:  # Now, to spare the next run a reading.
                history.look(Author())
                self._save()
            elif is_time or self._guard.attempts or history.is_tampered:
                self._save()

    def end(self) -> None:
        """End every tool and job, undo or record their last changes, and store the history."""
        was_armed = self._guard.is_armed
        try:
            self._guard.end()
        finally:
            if self._history and was_armed:
                self._history.look(self._author)
            elif self._inputs and self._is_due:
                self._take_lock(self._inputs)
                self._open(self._inputs)
            self._close()

    def _catch_up(self, inputs: Inputs) -> None:
        self._take_lock(inputs)
        self._open(inputs)
        if history := self._history:
            with self._reported():
                self._add_attempts(history, history.seal.author or Author())
        if history and history.is_unsaved:
            self._save()
        else:
            self._close()

    def _take_lock(self, inputs: Inputs) -> None:
        give_up = time.monotonic() + _LOCK_SECONDS
        self._lock.close()
        self._lock.enter_context(locked(inputs.workspace.root, lambda: time.monotonic() > give_up))

    def _open(self, inputs: Inputs) -> None:
        """Record the changes since the last run. This needs the lock."""
        self._is_due, self._scan_at = False, 0
        with self._reported():
            secret = inputs.settings.history_secret
            history = History(inputs.workspace, secret, notice=self._notice, kinds=self._kinds)
            history.catch_up()
            self._history = history

    def _close(self) -> None:
        history, self._history = self._history, None
        with self._lock, self._reported():
            if history:
                self._add_attempts(history, self._author)
                history.save()

    def _scan(self, history: History) -> None:
        # While the guard holds a member's tools in check, a changed rule is about to be put back.
        history.look(self._author, at_rules=not self._guard.is_restoring)
        self._scan_at = 0

    def _save(self) -> None:
        if history := self._history:
            self._add_attempts(history, self._author)
            with self._reported():
                history.save(running=True, author=self._author if self._guard.is_armed else None)
            if time.monotonic() >= self._scan_at:
                self._scan_at = time.monotonic() + SCAN_SECONDS

    def _add_attempts(self, history: History, author: Author) -> None:
        while self._guard.attempts:
            history.add(*self._guard.attempts.pop(0), author, refused=True)

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except EntryError as error:
            cause = f"Memory's history may miss changes. {error}"
            self._notice(Notice(cause, code="memory_history"))


def _removals(history: History) -> list[str]:
    """Return a note for each of MEMORY.md and the member notes that lost most of its text.

    The earlier text is put in a plain file for the model, until the run ends.
    """
    replaced, history.replaced, notes = history.replaced, {}, list[str]()
    for path, before in replaced.items():
        if len(notes) < _MOST_NOTES and kind_of(path) in _TOLD:
            now = history.contents.files.get(path)
            old, new = map(history.contents.text, (before, now.sha256 if now else None))
            if old and new is not None and _lost_most(old, new):
                history.store.write(name := f"earlier-{digest(old)[:8]}.md", old)
                earlier = history.workspace.location(f"{FOLDER}/{name}")
                shown = markup.escape(repair(path))
                notes.append(wording.say("notes/memory_removed", path=shown, earlier=earlier))
    return notes


def _lost_most(before: bytes, after: bytes) -> bool:
    """Whether a long text lost most of its words. Rewrapping and reordering do not count."""
    words = Counter(before.split())
    lost = b"".join((words - Counter(after.split())).elements())
    return len(before) >= _LONG_BYTES and 2 * len(lost) > len(b"".join(words.elements()))
