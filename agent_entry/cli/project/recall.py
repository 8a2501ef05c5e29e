"""Search a space's older messages as the companion does, and keep some from being recalled.

The search itself is `recall.sql`. This module and the companion's `recall.ts` only run it.
"""

import fcntl
import json
import os
import re
import shutil
import sqlite3
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any, Self

from agent_entry.cli.project import environment
from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.database import Database, FirstDatabase, Row, Space
from agent_entry.cli.project.folder import Folder, publish
from agent_entry.cli.project.run_vars import Said, Variables, payload_rows
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.conversation import SILENT, local_zone
from agent_entry.runtime.settings import Settings
from agent_entry.runtime.text import parse_json, repair

# In the data folder, which no container sees. Only the index is a cache.
INDEX_FOLDER = "agent-entry/recall"
FORGOTTEN_FILE = "agent-entry/forgotten.json"

_STATEMENTS = read_text(Path(__file__).with_name("recall.sql"))
_SQL = dict(re.findall(r"(?ms)^-- name: (\w+)\n(.*?;)\n(?:\n|\Z)", _STATEMENTS))

# The patterns below must mean the same in Python and in JavaScript.
# Cyrillic, Hebrew, Arabic and Korean, whose words take prefixes and endings.
_INFLECTED = "[\u0430-\u052f\u05d0-\u05ea\u0621-\u064a\u066e-\u06d3\u1100-\u11ff]"
# Thai, Lao, Burmese, Khmer, Japanese and Chinese, which have no spaces.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff]"
_LETTERS = "0-9a-z\u00c0-\u1fff\u3041-\ud7af"
# What is done to a text, in NFKD and lower case, before SQLite splits it into words.
_SPELLINGS = [
    # Accents, vowel points, the hamza on a letter, the Arabic stretch and emoji style selectors.
    ("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u0655\u0640\ufe0e\ufe0f]", ""),
    # SQLite takes the newer emoji for letters.
    ("[\u2600-\u2bff\U0001f000-\U0001ffff]", " "),
    # A final letter changes its form before an ending.
    *zip("ךםןףץ", "כמנפצ", strict=True),
]
# Overlapping pieces match a word in any form, with no grammar and no dictionary.
_PIECES = [
    (f"(?=({_INFLECTED}{{3}})).", r"\1 "),
    (f"(?=({_UNSPACED}{{1,2}}))(.)", r" \1 \2 "),
]
# One word that asks nothing is a courtesy or an answer, however rare it is in the chat.
_WORTH_A_SEARCH = (
    rf"[?؟？]|[{_LETTERS}][^{_LETTERS}\s]*\s[^{_LETTERS}]*[{_LETTERS}]|{_UNSPACED}{{4}}"
)
_FIRST_NAME = f"[{_LETTERS}]+"
_MESSAGE_CHARS = 2_000
# The companion notes a caller just before the host stores their message.
_CALL_MS = 60_000

FOR_COMPANION = {
    "sql": _SQL,
    "spellings": _SPELLINGS,
    "pieces": _PIECES,
    "worthASearch": _WORTH_A_SEARCH,
    "firstName": _FIRST_NAME,
    "messageChars": _MESSAGE_CHARS,
    "callMs": _CALL_MS,
    "silent": SILENT,
    "defaultTokens": Settings.model_fields["recall_tokens"].default,
    "indexFolder": INDEX_FOLDER,
    "forgottenFile": FORGOTTEN_FILE,
}


def variables(
    folder: Folder,
    space: Space,
    given: Variables,
    permissions: list[str],
    settings: Settings,
    now: datetime,
) -> tuple[dict[str, str], list[Notice]]:
    """Return RECALLED_MESSAGES as the companion would set it, or a notice of why that failed.

    A run with a history of its own gets only the older messages that come with it.
    """
    message, tokens, zone = (
        repair(given.message or ""),
        settings.recall_tokens,
        local_zone(settings)[0],
    )
    rows = _numbered(given.recalled, now, zone)
    try:
        if (
            not rows
            and _is_worth_a_search(message, tokens)
            and space.setting("context.mode") == "context"
        ):
            if given.history is None and not given.older:
                chat, may_search = Chat.stored(folder, space), "compact" in permissions
            else:
                chat, may_search = Chat.of_rows(_numbered(given.older, now, zone)), True
            rows = chat.search(message, tokens, given.caller or "", may_search=may_search)
    except (EntryError, sqlite3.Error) as error:
        return {}, [Notice(f"No older messages are recalled: {error}", code="recall_failed")]
    return ({"RECALLED_MESSAGES": environment.compact_json(rows)} if rows else {}), []


def _is_worth_a_search(message: str, tokens: int) -> bool:
    return bool(tokens and re.search(_WORTH_A_SEARCH, message[:_MESSAGE_CHARS].lower()))


def _numbered(said: list[Said], now: datetime, zone: tzinfo) -> list[Row]:
    """Return the messages as the host would store them. One without a time is from yesterday."""
    rows = payload_rows(said, now - timedelta(days=1), zone)
    for number, (one, row) in enumerate(zip(said, rows, strict=True), 1):
        row |= {"id": number, "name": one.name, "task": one.scheduled}
        if one.name and one.role == "ambient":
            row["content"] = f"{one.name}: {one.content}"
    return rows


def forget_messages(data_dir: Path, message_ids: Iterable[int]) -> None:
    """Never recall the messages that have these ids in the host's database."""
    (path := data_dir / FORGOTTEN_FILE).parent.mkdir(exist_ok=True)
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ids = sorted({*forgotten(data_dir), *message_ids})
        publish(path, json.dumps({"version": 1, "ids": ids}))
    finally:
        os.close(lock)
    with suppress(FileNotFoundError):  # The companion builds it again, without them.
        shutil.rmtree(data_dir / INDEX_FOLDER)


def forgotten(data_dir: Path) -> list[int]:
    if not (path := data_dir / FORGOTTEN_FILE).exists():
        return []
    with suppress(ValueError, TypeError, KeyError):
        stored = parse_json(read_text(path))
        if stored["version"] == 1 and all(type(one) is int for one in stored["ids"]):
            return list(stored["ids"])
    raise EntryError(
        f"{path} is damaged, or from a later release. Restore it from a backup, or delete it and "
        "run `agent-entry memory forget` again."
    )


@dataclass(frozen=True)
class Chat:
    """A space's stored messages, and who wrote them."""

    database: Database
    space: str
    # Each member's name by id.
    names: Mapping[str, str | None]
    # The caller's `id` and the `task` of the run that stored a row at a time, as far as is known.
    run_of: Callable[[Row, float], Row]
    forgotten: list[int]

    @classmethod
    def stored(cls, folder: Folder, space: Space) -> Self:
        calls = environment.calls(folder, space)

        def run_of(row: Row, at: float) -> Row:
            before = bisect_right(calls, at, key=lambda call: call["at"])
            if not before or row["role"] == "ambient":
                return {}
            call = calls[before - 1]
            return call if row["role"] == "assistant" or at - call["at"] <= _CALL_MS else {}

        names = {member["id"]: member["name"] for member in space.members}
        return cls(folder.database, space.id, names, run_of, forgotten(folder.data_dir))

    @classmethod
    def of_rows(cls, rows: list[Row]) -> Self:
        """Return a chat that has only these rows, each with the `name` of its speaker."""
        database = FirstDatabase(Path(os.devnull))
        insert = "INSERT INTO messages VALUES (:id, 'main', :role, :content, :createdAt)"
        runs, run = {}, {}
        for row in rows:
            database.named(insert, row)
            if row["role"] == "user":
                run = {"id": str(row["id"]), "task": row.get("task")}
            runs[row["id"]] = {} if row["role"] == "ambient" else run
        names = {str(row["id"]): row["name"] for row in rows}
        return cls(database, "main", names, lambda row, _: runs[row["id"]], [])

    def search(self, message: str, tokens: int, caller: str, *, may_search: bool) -> list[Row]:
        """Return the best matches that the caller may see, best first.

        A caller who may search the chat, as with `mrctl recall`, also sees what preceded them.
        """
        message = message[:_MESSAGE_CHARS].lower()
        given = {"space": self.space, "tokens": tokens, "forgotten": json.dumps(self.forgotten)}
        asker = {"caller": caller, "may_search": may_search}
        if not (limits := self.database.named(_SQL["visible"], given | asker)):
            return []
        given |= limits[0]
        names = json.dumps({member: _first_name(name) for member, name in self.names.items()})
        with closing(sqlite3.connect(":memory:")) as index:
            self._fill(index, given)
            index.executescript(_SQL["open"])
            index.execute(_SQL["ask"], {"folded": _fold(message)})
            found = index.execute(_SQL["rank"], given | {"message": message, "names": names})
            words = dict(found)
        long = self.database.named(_SQL["long_texts"], given | {"ids": json.dumps(list(words))})
        spots = {row["id"]: _spot(row["text"], words[row["id"]]) for row in long}
        ranked = json.dumps([{"id": number, "spot": spots.get(number, 0)} for number in words])
        return [
            row | {"name": self.names.get(self._caller(row, row["createdAt"]) or "")}
            for row in self.database.named(_SQL["quote"], given | {"ranked": ranked})
        ]

    def _fill(self, index: sqlite3.Connection, given: dict[str, Any]) -> None:
        index.executescript(_SQL["create"])
        everything = {"last": 0, "until": float("inf"), "count": -1}
        for row in self.database.named(_SQL["unindexed"], given | everything):
            task = str(self.run_of(row, row["at"]).get("task") or "")
            # Nobody in the chat saw a task's prompt, or a silent task's reply.
            if task and (row["role"] == "user" or task.startswith(SILENT)):
                continue
            overheard = row["role"] == "ambient"
            speaker = _first_name(row["content"]) if overheard else self._caller(row, row["at"])
            index.execute(_SQL["add_message"], row | {"speaker": speaker})
            index.execute(_SQL["add_words"], {"folded": _fold(row["content"])})

    def _caller(self, row: Row, at: float) -> str | None:
        return self.run_of(row, at).get("id") if row["role"] == "user" else None


def _spot(text: str, word: str) -> int:
    """Return about how many characters of the text precede a form of the word."""
    plain = _fold(text, _SPELLINGS)
    form = next((one for one in (word, word[:4], word[:3]) if one in plain), "")
    return len(unicodedata.normalize("NFC", plain[: plain.index(form)]))


def _first_name(name: str | None) -> str | None:
    return found[0] if (found := re.search(_FIRST_NAME, (name or "")[:80].lower())) else None


def _fold(text: str, folds: Iterable[tuple[str, str]] = (*_SPELLINGS, *_PIECES)) -> str:
    text = unicodedata.normalize("NFKD", text).lower()
    for pattern, replacement in () if text.isascii() else folds:
        text = re.sub(pattern, replacement, text)
    return text
