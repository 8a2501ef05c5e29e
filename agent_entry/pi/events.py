"""Parse pi's JSON lines as they arrive, holding no more than one line."""

import re
from collections.abc import Iterator
from typing import Any

from agent_entry.text import parse_json

Event = dict[str, Any]

MAX_LINE_BYTES = 128 * 1024 * 1024

_HEAD_BYTES = 64
# These repeat the prompt, a tool's output or the whole conversation, and we need none of them.
_UNWANTED = re.compile(
    rb'\{"type":"(?:message_update|tool_execution_update|turn_end|agent_end|message_start'
    rb'|message_end","message":\{"role":"(?:user|system|toolResult))"'
)


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._skipping = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        # Only LF ends a line: U+2028 and its kin appear raw inside strings.
        *finished, unfinished = chunk.split(b"\n")
        for piece in finished:
            self._add(piece)
            line, self._line, self._skipping = self._line, bytearray(), False
            if event := _parse(line):
                yield event
        self._add(unfinished)

    def _add(self, piece: bytes) -> None:
        if not self._skipping:
            self._line += piece
            if len(self._line) > MAX_LINE_BYTES or _UNWANTED.match(self._line, 0, _HEAD_BYTES):
                self._line, self._skipping = bytearray(), True


def _parse(line: bytearray) -> Event | None:
    try:
        event = parse_json(line.decode(errors="replace")) if line else None
    except ValueError:
        return None
    return event if isinstance(event, dict) and isinstance(event.get("type"), str) else None


def text_of(content: Any) -> str:
    """The text in a message's content, in pi's format or a provider's."""
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else []
    texts = (part.get("text") for part in parts if isinstance(part, dict))
    return "\n".join(text for text in texts if isinstance(text, str))
