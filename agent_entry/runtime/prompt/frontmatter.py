"""Parse the YAML frontmatter of a Markdown file, tolerating common mistakes."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.text import YamlError, lazy_regex, parse_yaml, repair

_OPENING = lazy_regex(r"\s*+---[ \t]*+\n")
_CLOSING = lazy_regex(r"\n(?:---+|\.\.\.)[ \t]*+$", re.MULTILINE)

# No group below is possessive: Python before 3.11.5, as in Debian 12, gets those wrong.
# Plain and quoted scalars that have no special meaning in YAML.
_PLAIN = r"(?![-?:,\[\]{}#&*!|>'\"%@`\s])"
_QUOTED = r"\"[^\"\\\n]*+\"|'[^'\n]*+'"
_PLAIN_ENTRY = lazy_regex(
    rf"^([\w-]++) *+: *+(?!\n)((?:{_PLAIN}|[`@*%]|(?:{_QUOTED}) *+[^\s#])"
    r"[^\n]*+(?:\n +\S[^\n]*+)*)",
    re.MULTILINE,
)
# A top-level list of simple items, which may be indented unevenly.
_FLAT_LIST = lazy_regex(r"^([\w-]++):\n((?: *+- [^:\n]*+\n){2,})(?![\s-])", re.MULTILINE)
_INDENT = lazy_regex("^ +", re.MULTILINE)
_HASHTAG_ENTRY = lazy_regex(rf"^([\w-]++): ++({_PLAIN}[^\n#]*+(?<= )#\w.*)", re.MULTILINE)
# JSON's spelling of an emoji, which models also write in YAML.
_SURROGATES = lazy_regex(r"(?:\\u[dD][89a-fA-F][0-9a-fA-F]{2})+")


class Frontmatter(NamedTuple):
    """A parsed file. Field names are in lower case, with `_` for `-` and spaces."""

    fields: dict[str, str | list[str]]
    body: str

    def text(self, name: str) -> str:
        value = self.fields.get(name, "")
        text = (value if isinstance(value, str) else ", ".join(value)).strip()
        return "" if text in ("~", "null") else text

    def items(self, name: str) -> list[str]:
        """Return a field as a list. It may be a YAML list or a comma-separated string."""
        value = self.fields.get(name, [])
        items = re.split("[,;\n，、،]", value) if isinstance(value, str) else value
        return list(filter(None, map(str.strip, items)))


def parse(text: str, prose: tuple[str, ...] = ()) -> Frontmatter:
    """Parse a file. Valid YAML is read as it stands, and only a header that fails is mended.

    The fields in `prose` are also read with their hashtags, and with each `- ` line as an item.
    """
    opening = _OPENING.match(text)
    if not opening:
        raise Unreadable(
            "It has no frontmatter.", "Start it with its fields between two --- lines."
        )
    closing = _CLOSING.search(text, opening.end() - 1)
    if not closing:
        raise Unreadable("Its frontmatter never ends.", "Add a --- line after the fields.")
    header = text[opening.end() : closing.start() + 1]
    fields = read_fields(header, first_line=opening[0].count("\n") + 1)
    if prose:
        fields |= _as_prose(header, {k: v for k, v in fields.items() if _field_name(k) in prose})
    named = {_field_name(name): _flat(value) for name, value in fields.items()}
    return Frontmatter(named, text[closing.end() :].strip())


@lru_cache(maxsize=256)
def _field_name(written: str) -> str:
    return written.lower().replace("-", "_").replace(" ", "_")


def read_fields(header: str, first_line: int) -> dict[str, Any]:
    with suppress(YamlError):
        if isinstance(fields := parse_yaml(header) or {}, dict):
            return fields
    try:
        if isinstance(fields := parse_yaml(_mended(header)) or {}, dict):
            return fields
        problem = "it is not a list of `name: value` lines"
    except YamlError as error:
        problem = f"line {(error.line or 1) + first_line - 1}: {error.problem}"
    raise Unreadable(
        f"Its frontmatter is not valid YAML ({problem}).",
        "Name each field once, and put quotes around its value.",
    )


def _as_prose(header: str, fields: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """Yield the fields of which YAML drops or joins a part.

    To YAML, "ticket #42" ends in a comment, and an item indented further continues the last.
    """
    for name, value in _HASHTAG_ENTRY.findall(header):
        if fields.get(name) == value.partition("#")[0].strip():
            yield name, value.partition(" # ")[0]
    for name, items in _FLAT_LIST.findall(header):
        if name in fields and len(fields[name]) < items.count("\n"):
            with suppress(YamlError):
                yield name, parse_yaml(_INDENT.sub("", items))


def _flat(value: object) -> str | list[str]:
    """Reduce a YAML value to a string or a list of strings."""
    if isinstance(value, dict):  # Indented prose with a colon in it.
        value = " ".join(f"{name}: {text}" for name, text in value.items() if isinstance(text, str))
    if isinstance(value, list):
        return [item for item in value if isinstance(item, str)]
    return value if isinstance(value, str) else ""


def _mended(header: str) -> str:
    """Fix common mistakes: tabs, no-break spaces, uneven lists, and prose with a colon in it."""
    header = _FLAT_LIST.sub(lambda entry: _INDENT.sub("", entry[0]), header)
    header = _SURROGATES.sub(lambda found: repair(json.loads(f'"{found[0]}"')), header)
    return _PLAIN_ENTRY.sub(_quoted, header.replace("\t", "  ").replace("\xa0", " "))


def _quoted(entry: re.Match[str]) -> str:
    value = json.dumps(" ".join(entry[2].partition(" # ")[0].split()), ensure_ascii=False)
    # Keep the number of lines, so that a later error reports the right line.
    return f"{entry[1]}: {value}" + "\n" * entry[2].count("\n")
