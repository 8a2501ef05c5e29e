"""Released names of `context.frontmatter`."""

from typing import Any

from agent_entry.context import frontmatter
from agent_entry.context.files import Unreadable
from agent_entry.text import YamlError, parse_yaml


def simple_fields(header: str) -> dict[str, Any] | None:
    """Parse a header of strings and flat lists, tolerating a stray colon. Otherwise return None."""
    try:
        fields = parse_yaml(header) or {}
    except YamlError:
        stray_colon = any(line.count(":") > 1 for line in header.split("\n"))
        try:
            fields = frontmatter.read_fields(header) if stray_colon else None
        except Unreadable:
            return None
    if not isinstance(fields, dict):
        return None
    values = [item for v in fields.values() for item in (v if isinstance(v, list) else [v])]
    return fields if all(isinstance(value, str) for value in values) else None
