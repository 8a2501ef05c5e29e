"""Record a run's changes to the space's memory. A failure here never loses the answer."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import episodes, markup, wording
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.record.history import (
    POLL_SECONDS,
    Author,
    Damaged,
    MemoryHistory,
    text_path,
)
from agent_entry.runtime.text import repair

_READING_TOOLS = ("read", "grep", "find", "ls")
_LONG_CHARS = 300
_MOST_NOTES = 5


class MemoryRecorder:
    """Records the changes that tools make to memory files. Inactive until `begin` is called."""

    def __init__(self) -> None:
        self._workspace: Mount | None = None
        self._author = Author()
        self._notice: Callable[[Notice], None] = lambda _: None
        # Set at the first tool that can write. Earlier changes are not attributed to this run.
        self._history: MemoryHistory | None = None

    def begin(self, workspace: Mount, author: Author, notice: Callable[[Notice], None]) -> None:
        self._workspace, self._author, self._notice = workspace, author, notice

    def before_tool(self, name: str) -> None:
        if name not in _READING_TOOLS and (history := self._catch_up()):
            self._history = history
            history.replaced.clear()
            with self._reported():
                history.lease(self._author)

    def after_tool(self, name: str) -> list[str]:
        """Record a tool's changes, and return a note for each file that lost most of its text."""
        if not (history := self._history) or name in _READING_TOOLS:
            return []
        self._look(at_episodes=False)
        replaced, history.replaced = history.replaced, {}
        hashes, location = history.hashes if replaced else {}, history.workspace.location
        return [
            wording.say(
                "notes/memory_removed",
                path=markup.escape(repair(path)),
                earlier=location(text_path(before)),
            )
            for path, before in replaced.items()
            if before and not path.startswith(episodes.FOLDER)
            if _lost_most(history.text(before), history.text(hashes.get(path)))
        ][:_MOST_NOTES]

    async def poll(self) -> None:
        """Record changes periodically, to catch background jobs and commands in a killed run."""
        while True:
            await anyio.sleep(POLL_SECONDS)
            self._look(at_episodes=True)

    def end(self) -> None:
        """Record the last changes and save the history. Call this once no tool can write."""
        self._catch_up()
        if self._history:
            with self._reported():
                self._history.look(self._author)
                self._history.settle()

    def _catch_up(self) -> MemoryHistory | None:
        """Open the history and record the changes since the last run. Later calls return None."""
        workspace, self._workspace, history = self._workspace, None, None
        if workspace is None:
            return None
        with self._reported():
            try:
                history, is_damaged = MemoryHistory(workspace), False
            except Damaged as error:
                self._notice(Notice(str(error), code="memory_history"))
                history, is_damaged = MemoryHistory(workspace, afresh=True), True
            history.catch_up()
            history.settle(rewrite=is_damaged)
        return history

    def _look(self, *, at_episodes: bool) -> None:
        if self._history:
            with self._reported():
                self._history.look(self._author, at_episodes=at_episodes)
                self._history.lease(self._author)

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except EntryError as error:
            self._notice(
                Notice(f"Memory's history may miss changes. {error}", code="memory_history")
            )


def _lost_most(before: bytes | None, after: bytes | None) -> bool:
    """Whether a long text lost most of its words. Rewrapping and reordering do not count."""
    if before is None or after is None or len(before) < _LONG_CHARS:
        return False
    words = Counter(before.split())
    lost = words - Counter(after.split())
    return 2 * len(b"".join(lost.elements())) > len(b"".join(words.elements()))
