"""Find the code and the links in a reply, with a Markdown parser.

The parser is imported only for a text that may have either.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

if TYPE_CHECKING:
    from markdown_it.token import Token


def outside_code(text: str) -> str:
    """Return the text with its code replaced by NUL characters, so that offsets stay the same."""
    if not re.search(r"`|~~~|^[ >]*(?: {4}|\t)", text, re.MULTILINE):
        return text
    starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", text)), len(text)]
    prose = list(text)
    for token in _tokens(text):
        if not token.map:
            continue
        start, end = starts[token.map[0]], starts[token.map[1]]
        if token.type in ("fence", "code_block"):
            end = start + len(text[start:end].rstrip())
            prose[start:end] = "\0" * (end - start)
        # The parser gives a span's delimiter and content, but not its offset.
        for span in (child for child in token.children or () if child.type == "code_inline"):
            ticks = f"(?<!`){span.markup}(?!`)"
            first = re.escape("".join(span.content.split()[:1])[:20])
            pattern = re.compile(rf"{ticks}(?=[\s>]*{first}).*?{ticks}", re.DOTALL)
            if found := pattern.search(text, start, end):
                prose[found.start() : found.end()] = "\0" * len(found[0])
                start = found.end()
    return "".join(prose)


def link_targets(text: str) -> list[str]:
    """Return the targets of the text's links and images."""
    if not re.search(r"\]\(|\]:|<\w+:/", text):
        return []
    children = (child for token in _tokens(text) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in children)
    # To CommonMark a target with a space is no link, but the model meant one.
    spaced = re.findall(r"\]\(([^()<>\"\n\0 ]+ [^()<>\"\n\0]+\.\w+)\)", outside_code(text))
    return [unquote(re.split("[#?]", str(target))[0]) for target in targets if target] + spaced


@lru_cache(maxsize=4)
def _tokens(text: str) -> list["Token"]:
    from markdown_it import MarkdownIt

    # A chat renders no HTML, so tags must not hide code. And file: URLs must count as links.
    parser = MarkdownIt("commonmark", {"html": False})
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    return parser.parse(text)
