"""Remove a model's reasoning from its message, where the server has left it in.

Only reasoning at the start of a message is removed. A later tag is part of the answer.
"""

import re

from agent_entry.run.reply.markdown import outside_code

_NAME = r"(?:\w+:)?(?:think(?:ing)?|thought|reasoning)"
_OPENING = re.compile(
    rf"<{_NAME}(?:\s[^<>]*)?(?<!/)>|\[THINK\]|◁think▷|<\|channel>thought"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis",
    re.IGNORECASE,
)
_CLOSING = re.compile(
    rf"</{_NAME}\s*>|\[/THINK\]|◁/think▷|<channel\|>|<\|channel\|>final<\|message\|>", re.IGNORECASE
)
_FINAL = re.compile(r"<final(?:\s[^<>]*)?>(.*?)(?:</final>|\Z)", re.DOTALL | re.IGNORECASE)
# The context of a closing tag that a sentence merely mentions, with \0 for the tag: quotes or
# emphasis, words with spaces, or the letters of a script that has no spaces.
_UNSPACED = r"[\u0e00-\u0fff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_NAMED = (
    r"[\"'“‘«„(*_「（]\0[\"'”’»“)*_」）]|[\w,] \0(?: +\S|[.,;:?!])"
    rf"|(?:{_UNSPACED}|\w )\0 ?(?:{_UNSPACED}|[，。、])"
)
_MOST_LAYERS = 20


def without_reasoning(text: str) -> str:
    """Return the text without its leading reasoning. A text with none is returned unchanged."""
    answer = _after_lone_closing(text).strip()
    for _ in range(_MOST_LAYERS):
        if not (opening := _OPENING.match(answer)):
            break
        answer = _after_layer(answer, opening.end()).strip()
    if _FINAL.match(answer):
        finals = list(_FINAL.finditer(outside_code(answer)))
        if finals and not answer[finals[-1].end() :].strip():
            answer = "\n\n".join(answer[one.start(1) : one.end(1)].strip() for one in finals)
    return text if answer == text.strip() else answer


def _after_lone_closing(text: str) -> str:
    """Return the text after an unpaired closing tag, or the whole text if there is none.

    Some chat templates write the opening tag themselves, so the message lacks it.
    """
    if not _CLOSING.search(text):
        return text
    prose = outside_code(text)
    closing = _CLOSING.search(prose)
    if not closing or _OPENING.search(prose, 0, closing.start()):
        return text
    before, after = text[: closing.start()][-2:], text[closing.end() :]
    # A sentence that begins with the tag goes on in lower case.
    is_named = re.search(_NAMED, f"{before}\0{after[:3]}") or (
        after[:1] == " " and after[1:2].islower()
    )
    return text if is_named else after


def _after_layer(text: str, start: int) -> str:
    # A stray backtick in the reasoning may have hidden its end.
    for view in (outside_code(text), text):
        if closing := _CLOSING.search(view, start):
            return text[closing.end() :]
    final = _FINAL.search(text)  # With no closing tag, only a marked answer is not reasoning.
    return text[final.start() :] if final else ""
