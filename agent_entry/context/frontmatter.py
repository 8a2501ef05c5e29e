"""Read the YAML header of a Markdown file, as people write it."""

import json
import re
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

from agent_entry.context.files import Unreadable
from agent_entry.text import repair

_OPENING = re.compile(r"\s*+---[ \t]*+\n")
_CLOSING = re.compile(r"\n(?:---+|\.\.\.)[ \t]*+$", re.MULTILINE)

# No group below is possessive: Python before 3.11.5, as in Debian 12, gets those wrong.
# The scalars that mean in YAML just what they seem to mean.
_PLAIN = r"(?![-?:,\[\]{}#&*!|>'\"%@`\s])"
_QUOTED = r"\"[^\"\\\n]*+\"|'[^'\n]*+'"
_ITEM = rf"(?:{_QUOTED}|{_PLAIN}[^,\[\]{{}}:#?\n]++)"
_FLOW_ITEMS = re.compile(_ITEM)
_BLOCK_ITEMS = re.compile(rf"\n *+- ++({_ITEM})")
_LIST = rf"(?<= )\[ *+(?>{_ITEM} *+(?:, *+|(?=\])))*\]|(?>\n *+- ++{_ITEM} *+(?=\n))+"
# A folded or literal text whose lines are all indented alike.
_LINES = r"[>|]-?\n(?P<indent> ++)\S[^\n]*+(?:\n(?P=indent)\S[^\n]*+)*"
_SIMPLE_ENTRY = re.compile(
    rf"([A-Za-z][\w-]{{0,99}}+):(?: ++(?:({_PLAIN}[^#\n]++)|({_QUOTED})|({_LINES}))| *+({_LIST}))?"
    r" *+\n++|(?s:(.++))"  # The last group takes whatever is not a simple entry.
)
_UNUSUAL = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_PLAIN_ENTRY = re.compile(
    rf"^([\w-]++) *+: *+(?!\n)((?:{_PLAIN}|[`@*%]|(?:{_QUOTED}) *+[^\s#])"
    r"[^\n]*+(?:\n +\S[^\n]*+)*)",
    re.MULTILINE,
)
# To YAML, "ticket #42" ends in a comment. A skill's description stays as pi would read it.
_HASHTAG_ENTRY = re.compile(
    rf"^((?i:summary|keywords)): ++({_PLAIN}[^\n#]*+(?<= )#\w.*(?:\n +\S.*+)*)", re.MULTILINE
)
# The YAML parser needs seconds for brackets nested a few thousand deep.
_MAX_BRACKETS = 200


class Document(NamedTuple):
    """Field names are in lower case, with `_` for `-` and spaces."""

    fields: dict[str, str | list[str]]
    body: str

    def text(self, name: str) -> str:
        value = self.fields.get(name, "")
        text = (value if isinstance(value, str) else ", ".join(value)).strip()
        return "" if text in ("~", "null") else text

    def items(self, name: str) -> list[str]:
        """A list in any YAML spelling, or one string with commas."""
        value = self.fields.get(name, [])
        items = re.split("[,;\n，、،]", value) if isinstance(value, str) else value
        return list(filter(None, map(str.strip, items)))


def parse(text: str) -> Document:
    opening = _OPENING.match(text)
    if not opening:
        raise Unreadable(
            "It has no frontmatter.", "Start it with its fields between two --- lines."
        )
    closing = _CLOSING.search(text, opening.end() - 1)
    if not closing:
        raise Unreadable("Its frontmatter never ends.", "Add a --- line after the fields.")
    header = text[opening.end() : closing.start() + 1]
    fields = simple_fields(header)
    if fields is None:
        fields = _yaml_fields(header, first_line=opening[0].count("\n") + 1)
    named = {_field_name(name): value for name, value in fields.items()}
    return Document(named, text[closing.end() :].strip())


@lru_cache(maxsize=256)
def _field_name(written: object) -> str:
    return str(written).lower().replace("-", "_").replace(" ", "_")


def simple_fields(header: str) -> dict[str, Any] | None:
    """Read the usual texts and flat lists; None for anything else.

    Every message would otherwise pay to import the YAML library, and a millisecond for each file.
    """
    if _UNUSUAL.search(header):
        return None
    fields: dict[str, Any] = {}
    for name, plain, quoted, lines, indent, listed, unmatched in _SIMPLE_ENTRY.findall(header):
        if unmatched or name in fields:
            return None
        if listed:
            items = (_FLOW_ITEMS if listed[0] == "[" else _BLOCK_ITEMS).findall(listed)
            fields[name] = [item[1:-1] if item[0] in "\"'" else item.rstrip(" ") for item in items]
        elif lines:
            style, *rest = lines.split(f"\n{indent}")
            fields[name] = (" " if ">" in style else "\n").join(rest) + "\n" * ("-" not in style)
        else:
            fields[name] = plain.rstrip(" ") or quoted[1:-1]
    return fields


def _yaml_fields(header: str, first_line: int) -> dict[Any, Any]:
    from ruamel.yaml import YAML

    if header.count("[") + header.count("{") > _MAX_BRACKETS:
        raise Unreadable("Its frontmatter has too many brackets.", "Move that text to the body.")
    problem = "it has a control character, or is not a list of `name: value` lines"
    header = _HASHTAG_ENTRY.sub(_quoted, header)
    for spelling in (header, _mended(header)):
        try:
            # The base loader builds only strings, lists and maps: `no` and `007` stay as written.
            # Its warnings would put the file's text in the log.
            with warnings.catch_warnings(action="ignore"):
                fields = YAML(typ="base", pure=True).load(spelling) or {}
        except Exception as error:  # On odd input the library also raises built-in errors.
            mark = getattr(error, "problem_mark", None)
            problem = f"see line {mark.line + first_line}" if mark else problem
        else:
            if isinstance(fields, dict):
                return {name: _flat(value) for name, value in fields.items()}
    raise Unreadable(
        f"Its frontmatter is not valid YAML ({problem}).",
        "Name each field once, and put quotes around its value.",
    )


def _flat(value: object) -> str | list[str]:
    """A string or a list of strings. An escape in quotes may have spelt half an emoji."""
    if isinstance(value, dict):  # Indented prose with a colon in it.
        value = " ".join(f"{name}: {text}" for name, text in value.items() if isinstance(text, str))
    if isinstance(value, list):
        return [repair(item) for item in value if isinstance(item, str)]
    return repair(value) if isinstance(value, str) else ""


def _mended(header: str) -> str:
    """Undo the usual slips: tabs, odd spaces, and prose with a colon but no quotes."""
    return _PLAIN_ENTRY.sub(_quoted, header.replace("\t", "  ").replace("\xa0", " "))


def _quoted(entry: re.Match[str]) -> str:
    value = json.dumps(" ".join(entry[2].partition(" # ")[0].split()), ensure_ascii=False)
    # As many lines as before, so that an error further down names the right one.
    return f"{entry[1]}: {value}" + "\n" * entry[2].count("\n")
