"""Turn bytes from outside into text that is safe to encode again."""

import codecs
import json
import re
from typing import Any, NamedTuple

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class Decoded(NamedTuple):
    text: str
    damaged: bool


def decode(data: bytes, *, whole: bool = True) -> Decoded:
    """Read a file's bytes however an editor saved them. Line ends become LF."""
    encoding = _encoding_of(data)
    try:
        text, damaged = data.decode(encoding), False
    except UnicodeDecodeError as error:
        # A read that stopped at its limit may end inside a character.
        damaged = whole or error.end < len(data)
        text = data.decode(encoding, "replace" if damaged else "ignore")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text.lstrip("\ufeff"), damaged)


def _encoding_of(data: bytes) -> str:
    head = data[:256]
    if head.startswith((b"\xff", b"\xfe", b"\0")):
        for mark, encoding in _BYTE_ORDER_MARKS:
            if head.startswith(mark):
                return encoding
    if b"\0" in head:
        # UTF-16 without a mark: spaces and Latin letters put zeros on one side only.
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > max(1, len(head) // 24, 8 * min(even, odd)):
            return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def repair(text: str) -> str:
    """Replace lone surrogates, such as half an emoji, which no encoder accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def parse_json(text: str) -> Any:
    """Parse JSON and repair its strings. Every failure is a ValueError."""
    try:
        value = json.loads(text)
        if _ESCAPED_SURROGATE.search(text):
            return json.loads(repair(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
