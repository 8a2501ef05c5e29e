"""Read the YAML header of a Markdown file, as people write it."""

import json
import re
from typing import Any, NamedTuple

from agent_entry.context.files import Unreadable
from agent_entry.text import repair

_OPENING = re.compile(r"\s*+---[ \t]*+\n")
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*+$", re.MULTILINE)

# The scalars that mean in YAML just what they seem to mean.
_PLAIN = r"(?![-?:,\[\]{}#&*!|>'\"%@`\s])"
_QUOTED = r"\"[^\"\\\n]*+\"|'[^'\n]*+'"
_ITEM = rf"(?:{_QUOTED}|{_PLAIN}[^,\[\]{{}}:#?\n]++)"
_ITEMS = re.compile(_ITEM)
_SIMPLE_ENTRY = re.compile(
    rf"([A-Za-z][\w-]{{0,99}}):(?: ++({_QUOTED}) *+| ++({_PLAIN}[^#\n]++)"
    rf"| ++\[ *+((?:{_ITEM} *+(?:, *+|(?=\])))*+)\] *+"
    rf"| *+((?:\n *+- ++{_ITEM} *+(?=\n))++))\n++"
)
_UNUSUAL = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_PLAIN_ENTRY = re.compile(
    rf"^([\w-]++) *+: *+(?!\n)((?:{_PLAIN}|[`@*%]|(?:{_QUOTED}) *+[^\s#])"
    r"[^\n]*+(?:\n +\S[^\n]*+)*+)",
    re.MULTILINE,
)
# The YAML parser needs seconds for brackets nested a few thousand deep.
_MAX_BRACKETS = 200


class Document(NamedTuple):
    """Field names are in lower case, with `_` for `-` and spaces. Every scalar is a string."""

    fields: dict[str, Any]
    body: str

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        if isinstance(value, list):
            value = ", ".join(item for item in value if isinstance(item, str))
        return repair(value).strip() if isinstance(value, str) else ""

    def items(self, name: str) -> list[str]:
        """A list in any YAML spelling, or one string with commas."""
        value = self.fields.get(name, [])
        items = re.split("[,;\n，、،]", value) if isinstance(value, str) else value
        return [repair(item).strip() for item in items if isinstance(item, str) and item.strip()]


def parse(text: str) -> Document:
    opening = _OPENING.match(text)
    if not opening:
        raise Unreadable(
            "It has no frontmatter.", "Start it with its fields between two --- lines."
        )
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise Unreadable("Its frontmatter never ends.", "Add a --- line after the fields.")
    header = text[opening.end() : closing.start()]
    fields = simple_fields(header)
    if fields is None:
        fields = _yaml_fields(header, first_line=opening[0].count("\n") + 1)
    named = {
        str(name).lower().replace("-", "_").replace(" ", "_"): value
        for name, value in fields.items()
    }
    return Document(named, text[closing.end() :].strip())


def simple_fields(header: str) -> dict[str, Any] | None:
    """Read the usual one-line fields and flat lists; None for anything else.

    Every message would otherwise pay to import the YAML library, and a millisecond for each file.
    """
    if _UNUSUAL.search(header):
        return None
    fields: dict[str, Any] = {}
    position = 0
    while position < len(header):
        entry = _SIMPLE_ENTRY.match(header, position)
        if not entry or entry[1] in fields:
            return None
        name, quoted, plain, flow_list, block_list = entry.groups()
        if block_list:
            fields[name] = [_scalar(line.lstrip()[1:]) for line in block_list[1:].split("\n")]
        elif flow_list is not None:
            fields[name] = [_scalar(item) for item in _ITEMS.findall(flow_list)]
        else:
            fields[name] = _scalar(quoted or plain)
        position = entry.end()
    return fields


def _scalar(text: str) -> str:
    text = text.strip(" ")
    return text[1:-1] if text[0] in "\"'" else text


def _yaml_fields(header: str, first_line: int) -> dict[Any, Any]:
    from ruamel.yaml import YAML

    if header.count("[") + header.count("{") > _MAX_BRACKETS:
        raise Unreadable("Its frontmatter has too many brackets.", "Move that text to the body.")
    problem = "it has a control character, or is not a list of `name: value` lines"
    for spelling in (header, _mended(header)):
        try:
            # The base loader builds only strings, lists and maps: `no` and `007` stay as written.
            fields = YAML(typ="base", pure=True).load(spelling) or {}
        except Exception as error:  # On odd input the library also raises built-in errors.
            mark = getattr(error, "problem_mark", None)
            problem = f"see line {mark.line + first_line}" if mark else problem
        else:
            if isinstance(fields, dict):
                return fields
    raise Unreadable(
        f"Its frontmatter is not valid YAML ({problem}).",
        "Name each field once, and put quotes around its value.",
    )


def _mended(header: str) -> str:
    """Undo the usual slips: tabs, odd spaces, and prose with a colon but no quotes."""

    def quoted(entry: re.Match[str]) -> str:
        prose = entry[2] if ": " in entry[2] else entry[2].partition(" #")[0]
        value = json.dumps(" ".join(prose.split()), ensure_ascii=False)
        return f"{entry[1]}: {value}" + "\n" * entry[2].count("\n")

    return _PLAIN_ENTRY.sub(quoted, header.replace("\t", "  ").replace("\xa0", " "))
