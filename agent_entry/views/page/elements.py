"""HTML in which a plain string is always text. Only these functions make markup."""

import html
import re

from agent_entry.views.output import one_line

_PROMPT_TAG = re.compile(r"(</?[a-z_]+(?: [^<>]*)?>)")


class Html(str):
    """Markup that is safe to write as it is."""


def tag(name: str, classes: str, /, *children: str, **attributes: str) -> Html:
    named = {"class": classes, **attributes}
    opening = "".join(f' {key}="{_escape(value)}"' for key, value in named.items() if value)
    return Html(f"<{name}{opening}>{join(*children)}</{name}>")


def join(*children: str) -> Html:
    return Html("".join(c if isinstance(c, Html) else _escape(c) for c in children))


def prompt_text(text: str) -> Html:
    """Every line takes the direction of its own language."""
    lines = Html("\n".join(map(_line, text.split("\n"))))
    # Inside <code>, as a parser drops a newline that directly follows <pre>.
    return tag("pre", "", tag("code", "", lines))


def _line(line: str) -> Html:
    pieces = _PROMPT_TAG.split(line)
    if len(pieces) == 1:
        return join(line)
    # Between tags, text is set apart so that its full stop stays with it.
    return join(
        *(
            tag("span", "tag", piece) if index % 2 else tag("bdi", "", piece)
            for index, piece in enumerate(pieces)
            if piece
        )
    )


def _escape(text: str) -> str:
    """Text of several lines is split before it comes here."""
    return html.escape(one_line(text))
