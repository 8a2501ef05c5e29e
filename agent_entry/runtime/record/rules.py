"""Keep a member's tools from changing the space's rules, also in a run that gets killed.

While no tool or job is running, any change is the operator's, so the originals are read afresh
before each tool. While one is running, a record in the workspace holds them for the next run.
"""

import os
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from agent_entry.runtime.attachments import remove_links
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.keys import credentials
from agent_entry.runtime.prompt import files as mount_writer
from agent_entry.runtime.prompt import guarded_files, markup, wording
from agent_entry.runtime.prompt.files import MEGABYTE, tool_path
from agent_entry.runtime.prompt.guarded_files import FOLDER, RECORD, GuardedFiles
from agent_entry.runtime.prompt.snapshot import Inputs
from agent_entry.runtime.record.history_db import NOT_KEPT
from agent_entry.runtime.sandbox.processes import Processes
from agent_entry.runtime.text import first_few, repair

# Tools are ended once this many polls have found something to undo.
MOST_OFFENCES = 3
# A change this long after a killed run's last poll is the operator's.
GRACE_SECONDS = 2
WRITING_TOOLS = ("bash", "edit", "write")

# Tools can read the signatures, and so could guess a shorter key.
_MIN_KEY_CHARS = 12


class Attempt(NamedTuple):
    """A change that was refused or undone. A text is bytes, `NOT_KEPT`, or None for no file."""

    path: str
    before: bytes | str | None
    after: bytes | str | None


class InstructionGuard:
    """Undoes what tools may not do to the workspace. Inactive until `begin` is called."""

    def __init__(self) -> None:
        self._files: GuardedFiles | None = None
        self._running: set[object] = set()
        # Whether a tool or job may be running, so that changes are undone.
        self.is_armed = self._is_member = False
        self._idle_since_ns = self._offences = 0
        self._notes: dict[str, None] = {}
        # For the history, which takes them from here.
        self.attempts: list[Attempt] = []

    @property
    def is_restoring(self) -> bool:
        return self.is_armed and self._is_member

    def begin(
        self, inputs: Inputs, processes: Processes, keys: list[str], notice: Callable[..., None]
    ) -> None:
        """Undo what a killed run left. Call this before the rules are read."""
        self._inputs, self._processes, self._keys, self._notice = inputs, processes, keys, notice
        self._is_member = guarded_files.PERMISSION not in inputs.caller.permissions
        self._files = GuardedFiles(inputs.workspace.root, self._on_slow)
        if guarded_files.is_unfinished(inputs.workspace):
            self._recover(GuardedFiles(inputs.workspace.root))

    def before_tool(
        self, call: object, name: str, arguments: Mapping[str, Any], cwd: os.PathLike[str] | None
    ) -> Notice | None:
        """Return the reason why a tool may not run, or else watch it until `after_tool`."""
        if not (files := self._files) or name not in WRITING_TOOLS:
            return None
        if self._is_member:
            if not self.is_armed:
                files.read(self._idle_since_ns)
            path = str(arguments.get("path"))
            if name != "bash" and (rule := self._rule_at(files, path, cwd)):
                self.attempts.append(_by_file_tool(files, rule, arguments))
                cause = f"A caller without prefs.set may not {name} {markup.clip(path, 200)}."
                self._notice(Notice(cause, code="rule_refused"))
                return Notice(wording.say("notes/rule_refused"), code="rule_refused")
            try:
                if not self.is_armed:
                    files.write_record(self._inputs.caller.space, self._keys)
            except EntryError as error:
                self._notice(
                    Notice(f"A member's tool was not run. {error}", code="rules_unguarded")
                )
                return Notice(
                    wording.say("notes/rules_unguarded", cause=error), code="rules_unguarded"
                )
        self.is_armed = True
        self._running.add(call)
        return None

    def reread(self) -> None:
        """Take the rules afresh. Call this only before the first permitted tool has begun."""
        if self.is_restoring and (files := self._files):
            self.is_armed, earlier = False, files.originals
            try:
                files.read(self._idle_since_ns)
                files.write_record(self._inputs.caller.space, self._keys)
            except EntryError:  # The earlier record is still there.
                files.originals = earlier
            self.is_armed = True

    def forget(self, *calls: object) -> None:
        self._running.difference_update(calls)

    def after_tool(self, call: object) -> list[str]:
        """Undo what a call did, and return what the model has not yet been told."""
        self.forget(call)
        self._look()
        notes, self._notes = list(self._notes), {}
        return notes

    def check(self) -> None:
        """Undo what running commands have done so far, and end them if they keep doing it."""
        if self._look():
            self._offences += 1
            if self._offences >= MOST_OFFENCES:
                self._end_tools()
                self._look()

    def end(self) -> None:
        """End every tool and job, and undo their last changes."""
        if self.is_armed:
            self._processes.end_all()
            self._running.clear()
            self._look()

    def _look(self) -> bool:
        """Undo any change, and return whether there was one."""
        if not (self.is_armed and (files := self._files)):
            return False
        # Asked first: once nothing runs, nothing can change behind the search.
        is_idle = not self._running and not self._processes.has_tools()
        found = remove_links(self._inputs.workspace.root)
        self._notice(*found)
        if found:
            self._notes[wording.say("notes/link_removed")] = None
        if self._is_member:
            _beat(files)
            try:
                files.put_back()
            except EntryError:  # A tool is racing with us.
                self._end_tools()
                remove_links(self._inputs.workspace.root)
                files.put_back()
            finally:
                found += self._report(files, "A caller without prefs.set changed")
            if is_idle:
                files.remove_record()
                self._idle_since_ns = time.time_ns()
        self.is_armed = not is_idle
        return bool(found)

    def _on_slow(self) -> None:
        """A tree that stalls the search must not give tools the time to remove the record."""
        if self.is_armed and self._files:
            self._end_tools()
            _beat(self._files)
            self._files.restore(lambda _: True, set())

    def _end_tools(self) -> None:
        if self._processes.end_tools():
            cause = "A command kept changing guarded files, so all commands and jobs were ended."
            self._notice(Notice(cause, code="commands_ended"))
            self._notes[wording.say("notes/commands_ended")] = None

    def _report(self, files: GuardedFiles, who: str) -> list[Notice]:
        undone, files.undone = files.undone, []
        if not undone:
            return []
        self.attempts += filter(None, (_by_command(files, *one) for one in undone))
        names = first_few(list(dict.fromkeys(repair(path) for path, _ in undone)), 5)
        places = first_few([repair(place) for _, place in undone if place], 5)
        kept = f" What was there is kept in {places}, as is any edit of yours from that moment."
        notice = Notice(
            f"{who} {names}. That is undone.{kept if places else ''}", code="rule_restored"
        )
        self._notice(notice)
        if files is self._files:
            self._notes[wording.say("notes/rule_restored", paths=markup.escape(names))] = None
        return [notice]

    def _rule_at(self, files: GuardedFiles, path: str, cwd: os.PathLike[str] | None) -> str:
        """Return the rule that a file tool would write, relative to the workspace, or ""."""
        inputs = self._inputs
        home = self._processes.sandbox.environment.get("HOME") or inputs.settings.home
        with suppress(ValueError):  # A NUL or a malformed URL, which pi rejects too.
            if files.covers(path := tool_path(path, os.fspath(cwd or files.mount.root), str(home))):
                return os.path.relpath(os.path.realpath(path), files.mount.root)
        return ""

    def _recover(self, files: GuardedFiles) -> None:
        if not (beat := files.status(FOLDER)):
            return
        # A copy or a recursive chown resets every ctime, and only the mtimes are left to go by.
        clock = "st_mtime" if beat.st_ctime - beat.st_mtime > GRACE_SECONDS else "st_ctime"
        killed: float = getattr(beat, clock)
        is_signed = files.read_record(self._inputs.caller.space, self._keys)

        def was_moved_in(folder: str) -> bool:
            """Whether the folder came later. A move leaves the times of its files as they were."""
            status = files.status(folder)
            if not status or getattr(status, clock) <= killed + GRACE_SECONDS:
                return False
            return folder not in files.originals or status.st_mtime <= killed + GRACE_SECONDS

        def blames(path: str) -> bool:
            """Whether the killed run may have made this change. A deletion has no time."""
            if any(map(was_moved_in, guarded_files.folders_above(path))):
                return False
            status, original = files.status(path), files.originals.get(path)
            if not status or (original and stat.S_ISDIR(status.st_mode & original.mode)):
                return True
            at: float = getattr(status, clock)
            return not killed + GRACE_SECONDS < at <= status.st_ctime

        if is_signed:
            files.put_back(blames)
        else:
            if is_signed is not None and not self._keys:
                _withdraw(files, blames)
            cause = (
                "The record of a killed run cannot be verified, so no text was taken from it. "
                f"It is kept in {files.set_aside(RECORD)}. Review the space's instructions, and "
                "make sure that the host has a MERCURY_API_SECRET."
            )
            self._notice(Notice(cause, code="rules_unverified"))
        self._report(files, "A member's run was killed after a change to")
        files.remove_record()


def signing_keys(inputs: Inputs) -> list[str]:
    """Return the secrets that every run has and no tool has, with which to sign the record."""
    settings = inputs.settings
    if len(secret := settings.api_secret) >= _MIN_KEY_CHARS:
        return [secret]
    if settings.shared_keys:
        return []
    names = credentials(settings.model_providers) - inputs.payload.extra_env.keys()
    keys = (
        settings.environ.get(name, "")
        for name in sorted(names)
        if name.endswith(("_KEY", "_TOKEN"))
    )
    return [key for key in keys if len(key) >= _MIN_KEY_CHARS]


def _by_file_tool(files: GuardedFiles, path: str, arguments: Mapping[str, Any]) -> Attempt:
    if "content" in arguments:
        before = mount_writer.read(files.mount, path, MEGABYTE)
        return Attempt(path, before, repair(str(arguments["content"])).encode())
    edits = arguments.get("edits") or ()
    sides = ("\n".join(edit[side] for edit in edits) for side in ("oldText", "newText"))
    return Attempt(path, *(repair(text).encode() for text in sides))


def _by_command(files: GuardedFiles, path: str, place: str) -> Attempt | None:
    """Describe an undone change, unless it was to a folder or to the guard's own files."""
    original = files.originals.get(path)
    if f"{path}/".startswith(f"{FOLDER}/") or (original and stat.S_ISDIR(original.mode)):
        return None
    after = mount_writer.read(files.mount, place, MEGABYTE) if place else None
    before = original and (NOT_KEPT if original.stamp else original.data)
    return Attempt(path, before, NOT_KEPT if place and after is None else after)


def _withdraw(files: GuardedFiles, blames: Callable[[str], bool]) -> None:
    """Act on a record that may be forged: take changed text away, but never add any."""
    for path, original in list(files.originals.items()):
        if files.is_intact(path):
            continue
        now = mount_writer.read(files.mount, path, guarded_files.MOST_BYTES)
        is_text = stat.S_ISREG(original.mode) and not original.stamp
        if is_text and now is not None and now.startswith(original.data):
            continue  # Restoring it only cuts off what was appended.
        del files.originals[path]
        if is_text and blames(path):
            files.undone.append((path, files.keep(f"{path}.original", original.data)))
            if now is not None:
                files.undone.append((path, files.set_aside(path)))
    files.put_back(blames)


def _beat(files: GuardedFiles) -> None:
    """Note that tools may still be running, in the times of the record's folder."""
    with suppress(OSError):
        os.utime(files.mount.root / FOLDER, follow_symlinks=False)
