"""Print for people and for programs, without letting chat text drive the terminal."""

import json
import re
from argparse import ArgumentParser
from typing import Any

# Control characters but tab and newline, and the overrides that reorder what follows them.
_ACTIVE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    """Spell out newlines too: in a name, one would pass for a line of ours."""
    return inert(text).replace("\n", "\\u000a")


def print_json(value: Any) -> None:
    # Inside JSON, what `inert` spells out is an escape for the very same character.
    print(inert(json.dumps(value, indent=2, ensure_ascii=False)))
