"""Notices for the operator. Programs test a notice's `code`, so its wording is free to change."""

from typing import Self


class Notice(str):
    code: str

    def __new__(cls, code: str, text: str) -> Self:
        notice = super().__new__(cls, text)
        notice.code = code
        return notice

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)


def code_of(text: str) -> str:
    """Return a notice's code, or "" for a plain string, as in a trace that predates codes."""
    return text.code if isinstance(text, Notice) else ""


def reworded(notice: str, text: str) -> Notice:
    """Return a notice with new text and the same code. String operations would lose the code."""
    return Notice(code_of(notice), text)
