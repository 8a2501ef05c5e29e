"""Write our tags so that nobody's text can pass for one."""

import re
from collections.abc import Callable

# A skill's <name> and <description> are absent: they are common in pasted XML, and mean nothing
# outside <available_skills>.
OUR_TAGS = (
    *("project_context", "project_instructions", "available_skills", "caller", "run_budget"),
    *("episodic_memory", "active_episodes", "episode", "history", "turn", "user", "assistant"),
    *("ambient_messages", "message", "members", "member", "member_notes", "member_note"),
    *("preferences", "pref", "attachments", "attachment", "reply_anchor"),
)
CUT = "[… cut]"

# Other tags only in lower case, as `List<User>` is common code and no tag of ours.
_NAME = rf"(?:(?i:caller)|{'|'.join(OUR_TAGS)})(?=[\s/>]|\Z)"
# After "< " only a tag-like rest counts, so that `if n < turn:` stays as it is.
_OUR_BRACKET = re.compile(
    rf"<(?={_NAME}|\s*+/\s*+{_NAME}|\s++{_NAME}\s*+(?:/?>|\w++\s*+=\s*+[\"']))"
)


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_written(text: str) -> str:
    """Escape only a `<` that would open or close one of our tags."""
    return _OUR_BRACKET.sub("&lt;", text)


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
    """At most `limit` characters, ending in a marker if any were lost."""
    return text if len(text) <= limit else text[: max(0, limit - len(CUT))] + CUT


def fit(text: str, limit: int, fits: Callable[[str], bool]) -> str | None:
    """The longest clip of `text`, up to `limit`, that `fits` once rendered; None if none does."""
    low, high = len(CUT), min(limit, len(text))
    if fits(longest := clip(text, high)):
        return longest
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(clip(text, middle)) else (low, middle)
    return clip(text, low) if low > len(CUT) else None


def left_out(what: str) -> str:
    """The line that tells the model that a list is not whole."""
    return f"[{what} left out]"
