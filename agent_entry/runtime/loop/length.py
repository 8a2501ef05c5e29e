"""Keep a reply within what its chat platform takes. The host would cut it, or drop its files."""

from typing import NamedTuple

from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.loop.reply import html_growth
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import markup, wording


class Limit(NamedTuple):
    platform: str = ""
    # Zero if there is no limit.
    chars: int = 0
    as_html: bool = False

    def allows(self, text: str) -> bool:
        if not self.chars or len(text) > self.chars:
            return not self.chars
        # The host counts as JavaScript does, so most emoji are two characters.
        units = len(text.encode("utf-16-le", "replace")) // 2
        return units + (html_growth(text) if self.as_html else 0) <= self.chars

    def complaint(self) -> str:
        return wording.table("notes/too_long")[self.platform]


def limit_of(outbox: Outbox) -> Limit:
    if outbox.platform == "telegram":
        return Limit("telegram", 4096, as_html=True)
    # Without files, the host sends a long text as several messages.
    if outbox.platform == "discord" and outbox.to_send():
        return Limit("discord", 2000)
    return Limit()


def fit(text: str, outbox: Outbox) -> tuple[str, list[Notice]]:
    """Return as much of the text as its platform takes. If that is not all, attach the whole."""
    if (limit := limit_of(outbox)).allows(text):
        return text, []
    name = outbox.attach("answer.md", text)
    line = wording.say("notes/rest_in_file", name=name) if name else wording.say("notes/rest_lost")
    start = markup.fit(text, limit.chars, lambda start: limit.allows(f"{start}\n\n{line}"))
    rest = f"The whole is sent as {name}." if name else "outbox/ had no room for the whole."
    cause = f"The reply was cut to the length that {limit.platform.title()} takes. {rest}"
    return f"{start}\n\n{line}", [Notice(cause, code="reply_too_long")]
