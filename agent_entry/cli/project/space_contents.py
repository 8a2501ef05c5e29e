"""The part of a live space that a profile can hold: its files, and its rows in the database."""

import re
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from operator import itemgetter

from agent_entry.cli.project.applied import Applied
from agent_entry.cli.project.database import Row
from agent_entry.cli.project.memory_log import open_history
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.startup import files_in
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.prompt.instructions import NAMES
from agent_entry.runtime.record import history_scan
from agent_entry.runtime.record.history_db import Change, Contents, digest

MOST_FILE_MB = 25

_AUTHORED = (*NAMES, ".pi/skills", ".pi/agents", "knowledge", "MEMORY.md")
# Where the agent keeps what people said, and where the napkin extension does.
USUAL_MEMORY = re.compile(
    r"MEMORY\.md$|knowledge/(episodes|members|people|projects|references|daily)/"
)
# The `updated_by` of the config that the host seeds into a direct chat.
_DIRECT_CHAT = "dm-auto-space"
# A run that failed has no reply to mark its end.
_LONGEST_RUN_SECONDS = 3600


class SpaceContents:
    """A space that the project does not have yet is empty."""

    def __init__(self, project: Project, space: str) -> None:
        self.project, self.id = project, space
        self.workspace = Mount("space", project.workspace(space), f"/spaces/{space}")
        self.members = self._rows(
            "SELECT platform_user_id AS id, display_name AS name, role FROM space_roles", "rowid"
        )
        self.preferences = _by_key(self._rows("SELECT * FROM space_preferences", "key"))
        rows = self._rows("SELECT * FROM space_config", "key")
        # The keys that the host set by itself, and that no person chose.
        self.seeded = {row["key"] for row in rows if _is_seeded(row)}
        self.config = _by_key(rows)
        if project.profile.member_permissions is not None:  # It overrides a seeded list.
            self.config = {
                key: value
                for key, value in self.config.items()
                if key != "role.member.permissions" or key not in self.seeded
            }

    def paths(self, names: Sequence[str] = _AUTHORED) -> list[str]:
        """Return the workspace's files that have one of these paths, or are in such a folder."""
        workspace, paths = self.workspace, []
        for name in filter(workspace.exists, names):
            # A symlink counts as one entry, which `Mount` reads only if it points inside the mount.
            place = workspace.root / name
            is_folder = place.is_dir() and place.resolve() == workspace.root.resolve() / name
            paths += [f"{name}/{path}" for path in files_in(place)] if is_folder else [name]
        return paths

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file. Raises `Unreadable`."""
        self.workspace.inner_folder(path.rpartition("/")[0])
        if not self.workspace.exists(path):
            return None
        file = self.workspace.read(path, MOST_FILE_MB * MEGABYTE)
        if not file.whole:
            raise Unreadable(f"It is over {MOST_FILE_MB} MB.", "Compare it by hand.")
        return file.data

    def is_memory(self, path: str) -> bool:
        """Whether the bot wrote a file as it worked, or may have, also under another name."""
        real = self.workspace.real_folder(path).removeprefix(f"{self.workspace.real_folder('')}/")
        return any(
            USUAL_MEMORY.match(one) or (history_scan.is_memory(one) and not self._is_operators(one))
            for one in (path, real)
        )

    def must_keep(self, path: str) -> bool:
        """Whether `apply` must leave a file of memory as it is, or absent."""
        if not history_scan.is_memory(path):
            return False
        if not self.workspace.exists(path):
            return any(last.author.caller for last in self._since_apply(path)[:1])
        return self.is_memory(path) and not self._is_as_applied(path)

    def _is_operators(self, path: str) -> bool:
        """Whether all of a file is known to come from `apply`, or from edits between runs."""
        if self._is_as_applied(path):
            return True
        if self._was_written_in_a_run(path) or not (changes := self._since_apply(path)):
            return False
        first = changes[-1]
        if first.before is not None:
            return first.before in self._applied
        return first.after not in self._moved

    def _is_as_applied(self, path: str) -> bool:
        with suppress(Unreadable):
            return bool(self._applied) and digest(self.read(path) or b"") in self._applied
        return False

    def _was_written_in_a_run(self, path: str) -> bool:
        file = self._history.files.get(path)  # It outlasts the changes, but not a deletion.
        return bool(file and file.writer == "run") or any(
            one.author.caller or self._was_answering(one.at) for one in self._since_apply(path)
        )

    def _was_answering(self, at: float) -> bool:
        """A run of the stock image, or one with the history off, shows only in the host's chat."""
        index = bisect(self._turns, at, key=itemgetter("at"))
        return any(
            row["role"] == "user" and at - row["at"] < _LONGEST_RUN_SECONDS
            for row in self._turns[index - 1 : index]
        )

    def _since_apply(self, path: str) -> list[Change]:
        """Return a file's changes since `apply` last wrote it, the newest first."""
        own = self._changes.get(path, ())
        return list(takewhile(lambda one: one.after not in self._applied, own))

    @cached_property
    def _changes(self) -> dict[str, list[Change]]:
        by_path: dict[str, list[Change]] = {}
        for one in (one for one in reversed(self._history.changes) if not one.refused):
            by_path.setdefault(one.path, []).append(one)
        return by_path

    @cached_property
    def _turns(self) -> list[Row]:
        query = "SELECT role, ifnull(created_at, 0) / 1e3 AS at FROM messages"
        return [row for row in self._rows(query, "at, id") if row["role"] != "ambient"]

    @cached_property
    def _moved(self) -> set[str | None]:
        """The texts of deleted files. A new file that holds one has only been renamed."""
        return {one.before for one in self._history.changes if one.after is None}

    @cached_property
    def _applied(self) -> set[str]:
        return set(Applied.read(self.project, self.id).knowledge)

    @cached_property
    def _history(self) -> Contents:
        try:
            return open_history(self.project, self.id).contents
        except EntryError:  # `check` reports it, and `apply` writes nothing.
            return Contents()

    def _rows(self, query: str, order: str) -> list[Row]:
        return self.project.database.rows(f"{query} WHERE space_id = ? ORDER BY {order}", self.id)


def _by_key(rows: list[Row]) -> dict[str, str]:
    return {str(row["key"]): str(row["value"] or "") for row in rows}


def _is_seeded(row: Row) -> bool:
    # `apply` also acts as the system.
    is_usual = row["updated_by"] == "system" and str(row["key"]).startswith("context.")
    return is_usual or row["updated_by"] == _DIRECT_CHAT
