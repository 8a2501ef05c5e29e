"""The parts of every page. A plain string is always escaped; only these functions make markup."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from agent_entry.cli.commands.common.screen import representative
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import escape_line

_PROMPT_TAG = re.compile(r"(</?[a-z_]+(?: [^<>]*)?>)")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
_OPEN_NOTICES = 10
_GIST_CHARS = 300


class Html(str):
    """Markup that is safe to write as it is."""


def tag(name: str, classes: str, /, *children: str, **attributes: str) -> Html:
    named = {"class": classes, **attributes}
    opening = "".join(f' {key}="{_escape(value)}"' for key, value in named.items() if value)
    return Html(f"<{name}{opening}>{join(*children)}</{name}>")


def join(*children: str) -> Html:
    return Html("".join(c if isinstance(c, Html) else _escape(c) for c in children))


def document(kind: str, title: str, remark: str, *parts: str) -> str:
    """Return a whole page. `kind` names the report above its title, and `remark` follows."""
    header = tag(
        "header", "", tag("p", "kind", kind), tag("h1", "", title), tag("p", "remark", remark)
    )
    footer = tag("footer", "", "Made by agent-entry. Treat this page as private chat.")
    style = Html(
        (Path(__file__).parents[2] / "commands/templates/page.css").read_text(encoding="utf-8")
    )
    head = join(tag("title", "", f"{title} · agent-entry"), tag("style", "", style))
    return f"{_HEAD}{head}\n{tag('main', '', header, *parts, footer)}\n"


def section(title: str, classes: str, *children: str) -> Html:
    return tag("section", "", tag("h2", "", title), tag("div", f"card {classes}", *children))


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Html:
    head = tag("tr", "", *(tag("th", "", name) for name in columns))
    body = (tag("tr", "", *(tag("td", "", cell) for cell in row)) for row in rows)
    return tag("table", "", head, *body)


def column_heads(classes: str, **heads: str) -> Html:
    """Return the heads for a list of rows. Each keyword is the class of a column."""
    return tag("div", f"heads {classes}", *(tag("span", *head) for head in heads.items()))


def bar(start: float, length: float) -> Html:
    """Draw a bar. Both arguments are shares of the full width."""
    style = f"margin-left:{start:.2%};width:{length:.2%}"
    return tag("span", "bar", tag("i", "", style=style))


def gist(text: str) -> Html:
    """Show the start of a text, on one line."""
    return tag("span", "what", tag("bdi", "", " ".join(text[:_GIST_CHARS].split())))


def said(who: str, text: str, classes: str = "") -> Html:
    """Show one message of a chat, whole."""
    return tag("div", f"said {classes}", tag("h3", "", tag("bdi", "", who)), prompt_text(text))


def notice_box(notices: Sequence[Notice]) -> Html:
    shown = representative(notices)[:_OPEN_NOTICES]
    items = [tag("p", "", str(notice)) for notice in shown]
    if rest := [tag("p", "", str(notice)) for notice in notices if notice not in shown]:
        items.append(tag("details", "", tag("summary", "", f"{len(rest):,} more notices"), *rest))
    return tag("aside", "", *items) if items else join()


def prompt_text(text: str) -> Html:
    """Show a text as it is. Each line takes the direction of its own language."""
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
    """Escape one line. A newline is spelt out, so split a longer text first."""
    return html.escape(escape_line(text))
