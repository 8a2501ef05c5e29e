"""An operator's actions on the history of memory: read it, undo a change, purge a file."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from agent_entry.cli.project.folder import Folder
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import files
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.record.history import Author, MemoryChange, MemoryHistory, text_path
from agent_entry.runtime.text import decode, repair

# difflib is quadratic at best. Past this many pairs of lines, all that differs is one edit.
_MOST_PAIRS = 4_000_000


@dataclass
class Entry:
    """One change to a memory file, with access to the text before and after."""

    space: str
    history: MemoryHistory
    change: MemoryChange

    @cached_property
    def texts(self) -> tuple[list[str], list[str]] | None:
        """The lines before and after. None if either text was not kept, or has been altered."""
        before, after = map(self.history.text, (self.change.before, self.change.after))
        if before is None or after is None:
            return None
        return decode(before).text.splitlines(), decode(after).text.splitlines()

    @cached_property
    def diff(self) -> list[str]:
        """The changed lines only, each prefixed with - or +."""
        old, new = self.texts or ([], [])
        return [
            line
            for gone, come in _edits(old, new)
            for line in (*(f"-{old[i]}" for i in gone), *(f"+{new[i]}" for i in come))
        ]

    def lines(self, sign: str) -> list[str]:
        return [line[1:] for line in self.diff if line[0] == sign]

    @property
    def new_lines(self) -> set[str]:
        """The lines that the change added, not counting lines that only moved."""
        return set(self.texts[1]) - set(self.texts[0]) if self.texts else set()

    @property
    def at(self) -> datetime:
        return datetime.fromtimestamp(self.change.at, UTC)

    @property
    def when(self) -> str:
        return f"{self.at:%Y-%m-%d %H:%M} UTC"

    @property
    def author(self) -> str:
        _, caller, name = self.change.author
        if caller is None:
            return "no caller: an edit between runs"
        return repair(f"{name} ({caller})" if name else caller)

    def json(self) -> dict[str, Any]:
        change = self.change
        return {
            "version": change.version,
            "space": self.space,
            "path": repair(change.path),
            "at": self.at.isoformat(timespec="milliseconds"),
            **{name: value and repair(value) for name, value in change.author._asdict().items()},
            "added": self.lines("+"),
            "removed": self.lines("-"),
            "created": change.before is None,
            "deleted": change.after is None,
            "text_kept": self.texts is not None,
        }


def open_history(folder: Folder, space: str) -> MemoryHistory:
    """Load a space's history, including changes that no run has stored yet. Nothing is written."""
    history = MemoryHistory(Mount("space", folder.workspace(space), f"/spaces/{space}"))
    history.catch_up()
    return history


def entries(folder: Folder, space: str) -> list[Entry]:
    """Return the changes to a space's memory, newest first."""
    history = open_history(folder, space)
    return [Entry(space, history, change) for change in reversed(history.changes)]


def origins(log: list[Entry], path: str, matches: Callable[[str], bool]) -> list[Entry]:
    """Return the entries that wrote the matching lines now in the file, newest first."""
    own = [entry for entry in log if entry.change.path == path and entry.texts]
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


def undo(entry: Entry) -> None:
    history, change = entry.history, entry.change
    workspace, today = history.workspace, history.hashes.get(change.path)
    _require_idle(history)
    before, after, current = map(history.text, (change.before, change.after, today))
    refusal = f"Nothing was changed: {repair(change.path)}"
    if before is None:
        raise EntryError(f"{refusal} has no earlier text, as that was too large or was erased.")
    by_hand = "Edit the file by hand."
    if change.before:
        by_hand += f" The earlier text is in {workspace.source(text_path(change.before))}."
    if after is None or current is None:
        raise EntryError(f"{refusal} was too large to keep, or its copy was erased. {by_hand}")
    if today == change.before:
        raise EntryError(f"{refusal} is already as it was before {change.version}.")
    if today != change.after:
        try:
            if None in (today, change.after):
                raise _Conflict("it was deleted" if today is None else "it was created again")
            before = _merged(before, after, current)
        except _Conflict as conflict:
            raise EntryError(f"{refusal} has changed since, and {conflict}. {by_hand}") from None
    # Store the history first, so that the current text survives the undo.
    history.settle()
    if change.before is None and not before.strip():
        files.remove(workspace, change.path)
    else:
        # Write through a symlink instead of replacing it.
        path = change.path
        with suppress(Unreadable):  # It points outside: the writer refuses or replaces it.
            path = workspace.inner_folder(path).rstrip("/")
        files.write(workspace, path, before)
    history.look(Author())
    history.settle()


def purge(history: MemoryHistory, paths: list[str]) -> int:
    """Erase the history of these files or folders, and return the number of changes erased."""
    _require_idle(history)
    starts = tuple("" if path == "." else f"{path}/" for path in paths)
    count = history.forget(lambda change: f"{change.path}/".startswith(starts))
    history.settle(rewrite=True)
    return count


def _require_idle(history: MemoryHistory) -> None:
    if history.is_leased:
        raise EntryError("Nothing was changed, as a run is in progress. Try again when it ends.")


class _Conflict(Exception):
    pass


def _merged(before: bytes, after: bytes, current: bytes) -> bytes:
    """Return `current` with the edits from `before` to `after` reverted, or raise `_Conflict`."""
    if b"\0" in before + after + current:
        raise _Conflict("it is not UTF-8")
    old, new, now = (data.splitlines() for data in (before, after, current))
    later = list(_edits(new, now))
    # Each line of `after` that is still there, and where it now stands.
    gone, come = ({index for edit in later for index in edit[side]} for side in (0, 1))
    kept = (sorted({*range(len(lines))} - left) for lines, left in ((new, gone), (now, come)))
    place = dict(zip(*kept, strict=True))
    lacking = Counter(old) - Counter(now)
    # The lines to output in place of each current line. Key -1 is before the first line.
    rows = {-1: [], **{index: [line] for index, line in enumerate(now)}}
    for removed, added in _edits(old, new):
        restored = [old[index] for index in removed]
        if lost := [new[index] for index in added if index not in place and new[index].strip()]:
            raise _Conflict(f"the line “{decode(lost[0]).text[:80]}” was edited or removed")
        adds_text = any(new[index].strip() for index in added)
        if restored and not adds_text and not any(lacking[line] for line in restored):
            raise _Conflict("the lines that this change removed are back")
        rows |= {place[index]: [] for index in added if index in place}
        # Restore the lines after their predecessor or, if it is gone, before the next line left.
        following = (place[index] for index in range(added.stop, len(new)) if index in place)
        anchor = place.get(added.stop - 1) if added.stop else -1
        rows[next(following, len(now)) - 1 if anchor is None else anchor] += restored
    ending = b"\r\n" if b"\r\n" in current else b"\n"
    return b"".join(line + ending for row in rows.values() for line in row)


def _edits(old: list[Any], new: list[Any]) -> Iterator[tuple[range, range]]:
    """Yield each difference as two ranges: the lines removed from `old`, and added in `new`."""
    start, end, shortest = 0, 0, min(len(old), len(new))
    while start < shortest and old[start] == new[start]:
        start += 1
    while end < shortest - start and old[-1 - end] == new[-1 - end]:
        end += 1
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    steps = [("replace", 0, len(old), 0, len(new))]
    if len(old) * len(new) <= _MOST_PAIRS:
        steps = list(difflib.SequenceMatcher(None, old, new).get_opcodes())
    for step, a, b, c, d in steps:
        if step != "equal":
            yield range(start + a, start + b), range(start + c, start + d)
