"""Search a project for the copies of what is to be forgotten, and erase them."""

import json
import os
import re
import shlex
import shutil
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from agent_entry.cli.project import environment, memory_log, recall
from agent_entry.cli.project.database import Row, Space
from agent_entry.cli.project.forgetting.subject import FORGOTTEN, Subject
from agent_entry.cli.project.project import Project
from agent_entry.cli.traces import records
from agent_entry.runtime.prompt import files, guarded_files, memory
from agent_entry.runtime.prompt.files import MEGABYTE
from agent_entry.runtime.prompt.skills import TOOLING
from agent_entry.runtime.record.history import History
from agent_entry.runtime.record.history_db import (
    FOLDER,
    NOT_KEPT,
    Author,
    Change,
    Contents,
    Damaged,
)
from agent_entry.runtime.record.history_scan import is_memory
from agent_entry.runtime.record.history_store import DATABASE, Store
from agent_entry.runtime.record.trace import is_trace
from agent_entry.runtime.text import counted, decode, repair

_MOST_BYTES = 64 * MEGABYTE
_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\.)++")
_HOST_DATABASE = re.compile(r"state\.db(-wal|-shm)?")
_BY_THE_BOT = "Have an admin ask the bot to delete it."
_BY_DASHBOARD = "Change it in the host's dashboard."
_STEPS = {
    "unsearched": "These cannot be searched as text. Look at them, and delete any copy.",
    "record": "These are our own records, such as who called when. Stop the host, and delete them.",
}
# For each of the host's tables: its columns of text, what a row is, and the step that erases it.
_TABLES = {
    "space_preferences": ("key value", "preference", _BY_THE_BOT),
    "tasks": ("prompt created_by", "task", _BY_THE_BOT),
    "space_config": ("value", "setting", _BY_DASHBOARD),
    "project_config": ("value", "setting", _BY_DASHBOARD),
    "space_roles": (
        "platform_user_id display_name",
        "member",
        "Stop the host, and delete that row of the table space_roles.",
    ),
}


class Copy(NamedTuple):
    """A place that holds what is to be forgotten. With a `step`, the operator must erase it."""

    kind: str
    path: str
    what: str
    lines: Sequence[str] = ()
    step: str = ""


@dataclass
class Search:
    """All the copies in a project. Nothing is written until `erase` is called."""

    project: Project
    subject: Subject
    copies: list[Copy] = field(default_factory=list)
    # Whether the subject is a member whom some space knows. A mistyped id could match anything.
    is_member: bool = False
    # By space: the subject as that space knows it, and the memory files to change.
    _subjects: dict[str, Subject] = field(default_factory=dict)
    _files: dict[str, list[str]] = field(default_factory=dict)
    # The names of files that may be many, by their kind and folder.
    _by_folder: dict[tuple[str, Path], list[str]] = field(default_factory=lambda: defaultdict(list))
    _traces: list[Path] = field(default_factory=list)
    _records: list[Path] = field(default_factory=list)
    _unused_copies: list[Path] = field(default_factory=list)
    _messages: list[int] = field(default_factory=list)

    def run(self) -> None:
        project, data_dir = self.project, self.project.data_dir
        spaces = {*project.space_ids(), *(one.name for one in data_dir.glob("spaces/*/"))}
        for space in sorted(spaces):
            self._search_space(space)
        names = {name for subject in self._subjects.values() for name in subject.names}
        self.subject = replace(self.subject, names=tuple(sorted(names)))
        for folder in sorted(data_dir.glob(f"{memory_log.COPIES_FOLDER}/*/")):
            self._search_copy(Store(folder.parent, folder.name))
        # Each of these may be a symlink, or lie outside the project.
        roots = (project.root, data_dir, project.global_dir, project.traces_dir)
        ours = ("spaces", memory_log.COPIES_FOLDER, recall.INDEX_FOLDER)
        skipped = {*roots, *(data_dir / name for name in ours)}
        for root in roots:
            for entry in _walk(root, skipped):
                self._search_other(entry, self.subject)
        for folder, count in Counter(path.parent for path in self._traces).items():
            self._add("traces", folder, counted(count, "trace"))
        if self._records:
            what = f"the member's id and name, in {counted(len(self._records), 'file')}"
            self._add("runs", data_dir / records.FOLDER, what)
        for (kind, folder), files_there in self._by_folder.items():
            self._add(kind, folder, counted(len(files_there), "file"), files_there, _STEPS[kind])
        for space in self._subjects:
            self._search_messages(space)
        self._search_tables()

    def erase(self) -> None:
        with ExitStack() as locks:
            histories = {
                space: locks.enter_context(memory_log.changing(self.project, space))
                for space in self._files
            }
            if self._messages:
                recall.forget_messages(self.project.data_dir, self._messages)
            for trace in self._traces:
                trace.unlink(missing_ok=True)
            for record in self._records:
                _erase_in_record(record, self.subject)
            for space, history in histories.items():
                subject = self._subjects[space]
                try:
                    for path in self._files[space]:
                        _erase_in_file(history, path, subject)
                finally:
                    history.look(Author())
                    history.rewrite(_scrubbed_history(history.contents, subject)[0])
                    history.save()
            for copy in self._unused_copies:
                shutil.rmtree(copy)

    def _in_space(self, space: str, history: History) -> Subject:
        if not (member := self.subject.member):
            return self.subject
        rows = self.project.database.rows
        query = "SELECT platform_user_id, display_name FROM space_roles WHERE space_id = ?"
        callers = {(row["platform_user_id"], row["display_name"]) for row in rows(query, space)}
        callers.update(change.author[1:3] for change in history.contents.changes)
        self.is_member |= member in dict(callers) or history.workspace.exists(self.subject.note)
        query = "SELECT content FROM messages WHERE space_id = ? AND role = 'assistant' LIMIT 500"
        texts = [str(row["content"]) for row in rows(query, space)]
        current = (history.contents.text(file.sha256) for file in history.contents.files.values())
        texts += (decode(data).text for data in current if data)
        return self.subject.among(callers, "\n".join(texts))

    def _search_space(self, space: str) -> None:
        root, history = self.project.workspace(space), memory_log.open_history(self.project, space)
        self._subjects[space] = subject = self._in_space(space, history)
        # The lines that the member's runs wrote, by file.
        written = defaultdict[str, set[str]](set)
        for one in memory_log.entries(history, space):
            if one.change.author.caller == subject.member:
                written[one.change.path] |= one.new_lines
        for entry in _walk(root, {root / FOLDER}):
            if is_memory(path := os.path.relpath(entry.path, root)):
                self._search_memory(space, path, entry, written[path])
            else:
                self._search_other(entry, subject, path)
        contents = history.contents
        # A file that has ceased to be a rule keeps its last text there.
        former = (contents.text(contents.files[path].sha256) or b"" for path in history.unlisted)
        count = sum(_holds(decode(data).text, subject) for data in former)
        if count := count + _scrubbed_history(contents, subject)[1]:
            copy = ", and the companion's copy" if history.copy else ""
            self._add("history", root / FOLDER, counted(count, "change") + copy)
        for path in filter(subject.is_in_name, sorted({c.path for c in history.contents.changes})):
            command = shlex.join(["agent-entry", "memory", "purge", "--space", space, repair(path)])
            step = f"Once the file is gone, run `{command}`."
            self._add("history", root / path, "its name, in the history", step=step)
        # A killed run or version 1 may have left plain texts, and a seal may name the member.
        if count or history.is_behind or (history.exists and subject.names):
            self._files.setdefault(space, [])

    def _search_copy(self, copy: Store) -> None:
        """Look at a copy that was left by a deleted space, or by a companion that was removed."""
        space = copy.folder.name
        if memory_log.is_in_use(self.project, copy) or not (data := copy.read(DATABASE)):
            return
        subject = self._subjects.get(space, self.subject)
        with suppress(Damaged):  # Then it goes in any case.
            contents = Contents(data)
            paths = {*contents.files, *(change.path for change in contents.changes)}
            is_named = any(subject.owns(path) or subject.is_in_name(path) for path in paths)
            texts = (decode(contents.text(sha256) or b"").text for sha256 in contents.hashes)
            is_held = any(_holds(text, subject) for text in texts)
            if not (is_named or is_held or _scrubbed_history(contents, subject)[1]):
                return
        self._unused_copies.append(copy.folder)
        self._add("history", copy.folder, "a copy that is no longer in use")

    def _search_memory(
        self, space: str, path: str, entry: os.DirEntry[str], written: set[str]
    ) -> None:
        subject, (text, is_whole) = self._subjects[space], _text(entry)
        if subject.owns(path) and entry.is_file():
            self._add("memory", entry, "the whole file", text.splitlines() if is_whole else ())
            self._files.setdefault(space, []).append(path)
            return
        if not (is_whole and _has_loose_lines(path, text)):
            self._search_other(entry, subject, path)
            return
        kept, lines = subject.scrub(text.encode())
        if lines:
            self._add("memory", entry, counted(len(lines), "line"), lines)
            self._files.setdefault(space, []).append(path)
        if subject.is_in_name(path) and (kept.strip() or not lines):
            self._add("file", entry, "its name", step="Rename or delete it.")
        rest = filter(str.strip, kept.decode().split("\n"))
        if lines := [line for line in rest if line in written or subject.may_be_in(line)]:
            step = (
                "They have part of the member's name, or come from the member's runs. Forget each "
                "that is about the member by its text."
            )
            self._add("doubtful", entry, f"{counted(len(lines), 'line')} to judge", lines, step)

    def _search_other(self, entry: os.DirEntry[str], subject: Subject, path: str = "") -> None:
        """`path` is the file's path in a workspace, if it is in one."""
        folder, data_dir = Path(entry.path).parent, self.project.data_dir
        if folder == data_dir and _HOST_DATABASE.fullmatch(entry.name):
            return  # It is searched by its rows.
        text, is_whole = _text(entry)
        if subject.member and folder == data_dir / records.FOLDER:
            if (rest := _as_caller(subject).sub(b"", text.encode()).decode()) != text:
                self._records.append(Path(entry.path))
            text = rest
        if not (subject.matching_lines(text) or subject.is_in_name(path or entry.name)):
            if not is_whole and (path or not os.access(entry, os.R_OK)):
                self._by_folder["unsearched", folder].append(repair(entry.name))
        elif (path or folder == self.project.traces_dir) and is_trace(entry):
            self._traces.append(Path(entry.path))
        elif path.startswith(("inbox/", "outbox/", f"{guarded_files.FOLDER}/")):
            self._add("file", entry, "a file", step="Delete it.")
        elif folder.is_relative_to(data_dir / "agent-entry"):
            self._by_folder["record", folder].append(repair(entry.name))
        else:
            again = ", and run this again to erase its history" if path else ""
            self._add("file", entry, "a file", step=f"Edit or delete it{again}.")

    def _search_messages(self, space: str) -> None:
        database, subject = self.project.database, self._subjects[space]
        query = "SELECT id, role, content, created_at FROM messages WHERE space_id = ?"
        rows = database.rows(query, space)
        found = {row["id"] for row in rows if subject.matching_lines(str(row["content"] or ""))}
        if ids := sorted(found | self._said_by_member(space, rows)):
            self._messages += ids
            what = f"{counted(len(ids), 'message')} in {space}"
            self._add("recall", database.path, f"{what}, from later prompts only")
            step = _message_step(ids)
            if not self.project.has_companion:
                step = f"Without the companion, the newest are still sent as chat history. {step}"
            self._add("messages", database.path, what, step=step)

    def _said_by_member(self, space: str, rows: list[Row]) -> set[int]:
        """Return the member's messages and their replies, as far as the companion knows callers."""
        calls = environment.calls(self.project, Space(self.project.database, space))
        times, callers = [one["at"] for one in calls], [None, *(one["id"] for one in calls)]
        return {
            row["id"]
            for row in rows
            if row["role"] in ("user", "assistant") and isinstance(row["created_at"], int | float)
            if callers[bisect_right(times, row["created_at"])] == self.subject.member
        }

    def _search_tables(self) -> None:
        database = self.project.database
        for table, (columns, kind, step) in _TABLES.items():
            for row in database.rows(f"SELECT * FROM {table}"):
                text = " ".join(str(row[name] or "") for name in columns.split())
                if self.subject.matching_lines(text):
                    name = row.get("key") or row.get("id") or row["platform_user_id"]
                    where = f" in {row['space_id']}" if "space_id" in row else ""
                    self._add(kind, database.path, f"the {kind} {name}{where}", step=step)

    def _add(
        self,
        kind: str,
        path: os.PathLike[str],
        what: str,
        lines: Sequence[str] = (),
        step: str = "",
    ) -> None:
        shown = repair(self.project.shorten(os.fspath(path)))
        self.copies.append(Copy(kind, shown, what, lines, step))


def _message_step(ids: list[int]) -> str:
    listed = ", ".join(map(str, ids))
    return (
        "An admin's `mrctl recall` still finds them. Stop the host, and run this SQL on that file: "
        f"PRAGMA secure_delete = ON; DELETE FROM messages WHERE id IN ({listed});"
    )


def _has_loose_lines(path: str, text: str) -> bool:
    """Whether a line can go without harm to the rest, as it cannot in a script or a quoted cell."""
    if path.lower().endswith(".csv"):
        return not any(line.count('"') % 2 for line in text.split("\n"))
    return path.lower().endswith((".md", ".txt"))


def _erase_in_file(history: History, path: str, subject: Subject) -> None:
    literal = history.store.mount
    if (data := files.read(literal, path, _MOST_BYTES)) is not None:
        data = b"" if subject.owns(path) else subject.scrub(data)[0]
        memory_log.replace_text(
            history, path, data if data.strip() or path == memory.PATH else None
        )


def _as_caller(subject: Subject) -> re.Pattern[bytes]:
    caller = re.escape(json.dumps(subject.member, ensure_ascii=False))
    return re.compile(rf'"caller":{caller},"caller_name":(?:null|"(?:[^"\\]|\\.)*")'.encode())


def _erase_in_record(path: Path, subject: Subject) -> None:
    """Blank the caller in place, as the companion may be appending to the file."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        for found in _as_caller(subject).finditer(file.read()):
            file.seek(found.start())
            file.write(b'"caller":"","caller_name":null'.ljust(len(found[0])))


def _scrubbed_history(contents: Contents, subject: Subject) -> tuple[list[Change], int]:
    """Return the changes without the subject in any text or author, and how many had it."""
    kept, count = [], 0

    @cache
    def scrubbed(path: str, sha256: str | None) -> str | None:
        text = decode(data := contents.text(sha256) or b"").text
        if not _has_loose_lines(path, text):
            return NOT_KEPT if _holds(text, subject) else sha256
        data, lines = subject.scrub(data)
        return contents.keep(data) if lines else sha256

    for old in contents.changes:
        before, after = (scrubbed(old.path, sha256) for sha256 in (old.before, old.after))
        new = old._replace(before=before, after=after, author=_scrubbed_author(old.author, subject))
        is_empty = old[2:4] != new[2:4] and contents.text(before) == contents.text(after)
        kept += [] if is_empty or subject.owns(old.path) else [new]
        count += new != old or subject.owns(old.path)
    return kept, count


def _holds(text: str, subject: Subject) -> bool:
    return any(map(subject.matching_lines, {text, _unescaped(text)}))


def _scrubbed_author(author: Author, subject: Subject) -> Author:
    if subject.member and author.caller == subject.member:
        return Author(author.run, FORGOTTEN)
    name, task = (FORGOTTEN if one and subject.matching_lines(one) else one for one in author[2:])
    return author._replace(caller_name=name, task=task)


def _walk(folder: Path, skipped: set[Path]) -> Iterator[os.DirEntry[str]]:
    """Yield the regular files under a folder, and each folder that cannot be listed."""
    folders = [folder]
    for one in folders:
        with suppress(FileNotFoundError), os.scandir(one) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_file(follow_symlinks=False):
                    yield entry
                elif entry.is_dir(follow_symlinks=False) and entry.name not in TOOLING:
                    if not os.access(entry, os.R_OK | os.X_OK):
                        yield entry
                    elif Path(entry.path) not in skipped:
                        folders.append(Path(entry.path))


def _text(entry: os.DirEntry[str]) -> tuple[str, bool]:
    """Return a file's text, with JSON's escapes undone, and whether all of it is text."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open(os.open(entry, flags), "rb") as file:
            data = file.read(_MOST_BYTES)
    except OSError:
        return "", False
    text, is_damaged = decode(data)
    if entry.name.endswith((".json", ".jsonl")):
        text = _unescaped(text)
    return text, len(data) < _MOST_BYTES and not is_damaged and "\0" not in text


def _unescaped(text: str) -> str:
    def parse(escapes: re.Match[str]) -> str:
        with suppress(ValueError):
            return repair(str(json.loads(f'"{escapes[0]}"')))
        return escapes[0]

    return _JSON_ESCAPES.sub(parse, text)
