"""A remark for the operator. Code goes by its `code`, so that its words are free to change."""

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
    """Empty for a plain text, such as a notice in a trace that is older than codes."""
    return text.code if isinstance(text, Notice) else ""


def reworded(notice: str, text: str) -> Notice:
    """Python's own operations on a notice give a plain text, without the code."""
    return Notice(code_of(notice), text)
