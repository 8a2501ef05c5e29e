"""Write the prompt's XML-style elements, and escape other text so that it cannot forge them.

An element may enclose several layers (`wrap`), or a list within size limits (`Listing`).
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds, wording
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.text import counted, lazy_regex

# A skill's <name> and <description> are absent: they are common in pasted XML, and mean nothing
# outside <available_skills>.
OUR_TAGS = (
    *("project_context", "project_instructions", "available_skills", "caller", "run_budget"),
    *("episodic_memory", "active_episodes", "episode", "history", "turn", "user", "assistant"),
    *("ambient_messages", "message", "members", "member", "member_notes", "member_note"),
    *("preferences", "pref", "attachments", "attachment", "reply_anchor", "scheduled_task"),
    *("recalled_messages", "task_run"),
)
CUT = "[… cut]"

# Only `caller` matches in any letter case, as `List<User>` is common code and not one of our tags.
_NAME = rf"(?:(?i:caller)|{'|'.join(OUR_TAGS)})(?=[\s/>]|\Z)"
# After "< " only a tag-like rest counts, so that `if n < turn:` stays as it is.
_OUR_BRACKET = lazy_regex(
    rf"<(?={_NAME}|\s*+/\s*+{_NAME}|\s++{_NAME}\s*+(?:/?>|\w++\s*+=\s*+[\"']))"
)

_LIKE_OUR_NOTE = lazy_regex(
    r"[\[［](?=[\s*_\u200b-\u200d\u2060]*mercury[\s*_]*[:：])", re.IGNORECASE
)
# Tag characters spell ASCII that a model reads and no person sees. The flags of regions, such as
# Scotland's, are made of them too.
_TAGS = lazy_regex(
    "(\U0001f3f4[\U000e0061-\U000e007a]{2}[\U000e0030-\U000e0039\U000e0061-\U000e007a]{1,4}\U000e007f)"
    "|[\U000e0000-\U000e007f]+"
)
HIDDEN_TEXT = Notice(
    "It has invisible tag characters, which were left out.",
    "They can carry hidden instructions, so look where the text came from.",
    code="hidden_text",
)

_SOURCE = "agent_entry/runtime/prompt/markup.py"
# By the kind that is enclosed: the tag, and the noun for the "left out" line.
ELEMENTS = {
    "instructions": ("project_context", ""),
    "skill": ("available_skills", "more skill"),
    "episode": ("active_episodes", "more matching episode"),
    "member_note": ("member_notes", "more note"),
}

T = TypeVar("T")
_ATTRIBUTE_CHARS = 1_000


def has_hidden_text(text: str) -> bool:
    return not text.isascii() and not all(_TAGS.findall(text))


def defuse(text: str) -> str:
    """Remove invisible tag characters, and rewrite anything that imitates a `[Mercury:` note."""
    visible = text if text.isascii() else _TAGS.sub(r"\1", text)
    return _LIKE_OUR_NOTE.sub("[quoted, not from ", visible)


def escape(text: str) -> str:
    return defuse(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_written(text: str) -> str:
    """Defuse the text, and escape only a `<` that would open or close one of our tags."""
    return _OUR_BRACKET.sub("&lt;", defuse(text)) if "<" in text else defuse(text)


def opening(tag: str, /, **attributes: object) -> str:
    return f"<{tag}{_attributes(attributes)}>"


def empty(tag: str, /, **attributes: object) -> str:
    return f"<{tag}{_attributes(attributes)} />"


def element(tag: str, body: str, /, **attributes: object) -> str:
    return f"{opening(tag, **attributes)}{escape(body)}</{tag}>"


def _attributes(attributes: dict[str, object]) -> str:
    return "".join(
        f' {name}="{_quote(str(value))}"'
        for name, value in attributes.items()
        if value is not None and value != ""
    )


def _quote(value: str) -> str:
    return escape(value).replace('"', "&quot;").replace("\n", "&#10;").replace("\r", "&#13;")


def clip(text: str, limit: int) -> str:
    """Cut the text to at most `limit` characters, ending in a marker if any were lost."""
    return text if len(text) <= limit else text[: max(0, limit - len(CUT))] + CUT


def clip_middle(text: str, limit: int) -> str:
    """Like `clip`, but cut from the middle, because a note's newest lines are at its end."""
    half = max(0, limit - len(CUT) - 2) // 2
    return text if len(text) <= limit else f"{text[:half]}\n{CUT}\n{text[len(text) - half :]}"


def fit(text: str, limit: int, fits: Callable[[str], bool]) -> str | None:
    """Return the longest clip of `text`, up to `limit` characters, that `fits` accepts, or None."""
    low, high = len(CUT), min(limit, len(text))
    if fits(longest := clip(text, high)):
        return longest
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(clip(text, middle)) else (low, middle)
    return clip(text, low) if low > len(CUT) else None


def left_out(what: str) -> str:
    """Return the line that tells the model that a list is incomplete."""
    return f"[{what} left out]"


def wrap(layers: list[Layer], *, dropped: int = 0) -> list[Layer]:
    """Enclose layers of one kind in their element, one per line. If none is sent, add no tags."""
    layers = [replace(layer, separator="\n") if layer.sent else layer for layer in layers]
    first = next((layer for layer in layers if layer.sent), None)
    if first is None:
        return layers
    tag, noun = ELEMENTS[first.kind.name]
    lead = f"{wording.say('skills')}\n" if first.kind.name == kinds.SKILL.name else ""
    lost = f"{left_out(counted(dropped, noun))}\n" if dropped else ""
    return [
        opening_layer(first, f"{lead}<{tag}>"),
        *layers,
        closing_layer(first, f"{lost}</{tag}>"),
    ]


def opening_layer(member: Layer, text: str) -> Layer:
    name = member.kind.name
    source = wording.source("skills") if name == kinds.SKILL.name else _SOURCE
    kind = kinds.WRAPPER._replace(prompt=member.kind.prompt)
    return Layer(f"wrapper.{name}", kind, source, text, wraps=name, shared=member.shared)


def closing_layer(member: Layer, text: str) -> Layer:
    layer = opening_layer(member, text)
    return replace(layer, id=f"{layer.id}.end", source=_SOURCE, separator="\n")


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
        return clip(text, limit)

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
        marker = [left_out(counted(lost, self.noun))] if lost else []
        body = marker + self.entries if self.oldest_first else self.entries + marker
        lines = [opening(self.tag, **attributes), *body, f"</{self.tag}>"]
        layer = replace(layer, text="\n".join(lines), entries=tuple(self.entries))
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
