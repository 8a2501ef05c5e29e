"""Take a model's reasoning out of its message, where the server has left it in."""

import re

_CODE = re.compile(r"^ {0,3}(```|~~~).*?^ {0,3}\1|(``|`)[^`\n]+?\2", re.DOTALL | re.MULTILINE)
_NAME = r"(?:\w+:)?(?:think(?:ing)?|thought|reasoning)"
_OPENING = re.compile(
    rf"<{_NAME}>|\[THINK\]|◁think▷|<\|channel>thought|<\|channel\|>analysis", re.IGNORECASE
)
_CLOSING = re.compile(
    rf"</{_NAME}>|\[/THINK\]|◁/think▷|<channel\|>|<\|channel\|>final<\|message\|>", re.IGNORECASE
)
_FINAL = re.compile(r"<final>(.*?)(?:</final>|\Z)", re.DOTALL | re.IGNORECASE)
# What stands before a tag that is in use, and around one that is only spoken of.
_BREAK = re.compile(r"(?:\A|[\n.!?…。>])[ \t]*\Z")
_SPOKEN_OF = re.compile(r"(?:.[\"'“‘«(*_]</\w+>[\"'”’»)*_]|\w </\w+>(?: [a-z(]|[.,?]))", re.DOTALL)


def outside_code(text: str) -> str:
    """The same length, with code blanked out, so that a place in it is a place in the text."""
    return _CODE.sub(lambda code: "\0" * len(code[0]), text)


def without_reasoning(text: str) -> str:
    """A text with no reasoning in it stays as it is, to the last space."""
    answer = _after_lone_closing(text)
    for _ in range(20):
        if (shorter := _without_a_block(answer)) == answer:
            break
        answer = shorter
    finals = list(_FINAL.finditer(outside_code(answer)))
    if finals and _at_a_break(answer, finals[0].start()) and not answer[finals[-1].end() :].strip():
        answer = "\n\n".join(answer[final.start(1) : final.end(1)].strip() for final in finals)
    return text if answer == text else answer.strip()


def _after_lone_closing(text: str) -> str:
    """Some chat templates write the opening tag themselves."""
    prose = outside_code(text)
    closing = _CLOSING.search(prose)
    if not closing or _OPENING.search(prose, 0, closing.start()):
        return text
    spoken_of = _SPOKEN_OF.match(f"  {prose}", closing.start())
    return text if spoken_of else text[closing.end() :]


def _without_a_block(text: str) -> str:
    prose = outside_code(text)
    opening = next(
        (tag for tag in _OPENING.finditer(prose) if _at_a_break(text, tag.start())), None
    )
    if not opening:
        return text
    # A stray backtick in the reasoning may have hidden its end.
    closing = _CLOSING.search(prose, opening.end()) or _CLOSING.search(text, opening.end())
    if closing:
        return text[: opening.start()] + text[closing.end() :]
    if text[: opening.start()].strip():
        return text
    final = _FINAL.search(prose)  # It never stopped reasoning, unless it marked an answer.
    return text[final.start() :] if final else ""


def _at_a_break(text: str, place: int) -> bool:
    return bool(_BREAK.search(text[max(0, place - 80) : place]))
