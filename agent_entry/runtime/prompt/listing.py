"""Render a list from the payload as one prompt element, within size limits."""

from dataclasses import dataclass, field, replace
from typing import TypeVar

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import markup
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.text import counted

T = TypeVar("T")
_ATTRIBUTE_CHARS = 1_000


@dataclass
class Listing:
    """Collects entries and counts what is cut, so that the prompt and the report both show it."""

    tag: str
    noun: str
    max_entries: int
    fix: str
    oldest_first: bool = False
    entries: list[str] = field(default_factory=list)
    dropped: int = 0
    shortened: int = 0
    unreadable: int = 0

    def clip(self, text: str, limit: int) -> str:
        self.shortened += len(text) > limit
        return markup.clip(text, limit)

    def attribute(self, text: str | None) -> str | None:
        return text and self.clip(text, _ATTRIBUTE_CHARS)

    def first(self, rows: list[T | None]) -> list[T]:
        readable = [row for row in rows if row is not None]
        self.unreadable += len(rows) - len(readable)
        self.dropped += max(0, len(readable) - self.max_entries)
        return readable[: self.max_entries]

    def newest(self, rows: list[T | None]) -> list[T]:
        return self.first(rows[::-1])[::-1]

    def fill(self, layer: Layer, **attributes: object) -> list[Layer]:
        """Return the layer with this list as its text, or no layer if there was no input."""
        if not self.entries:
            return [layer.excluded(self._why())] if self.unreadable else []
        lost = self.dropped + self.unreadable
        marker = [markup.left_out(counted(lost, self.noun))] if lost else []
        body = marker + self.entries if self.oldest_first else self.entries + marker
        lines = [markup.opening(self.tag, **attributes), *body, f"</{self.tag}>"]
        layer = replace(layer, text="\n".join(lines))
        return [layer.clipped(self._why()) if lost or self.shortened else layer]

    def _why(self) -> Notice:
        causes = (
            (self.dropped, self.noun, "left out to stay within the limit"),
            (self.shortened, "long text", "shortened"),
            (self.unreadable, "row", "left out for a missing or unusable field"),
        )
        cause = "; ".join(f"{counted(count, noun)} {what}" for count, noun, what in causes if count)
        fix = self.fix if self.dropped or self.shortened else "Check what the host sends."
        return Notice(f"{cause}.", fix)
