"""Render a page from its template. A page is one file, has no script and loads nothing."""

import re
from functools import cache
from typing import TYPE_CHECKING, Any

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.screen import representative
from agent_entry.runtime.text import counted, escape_line

if TYPE_CHECKING:
    from jinja2 import Environment

_PROMPT_TAG = re.compile(r"(</?[a-z_]+(?: [^<>]*)?>)")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> "Environment":
    # Imported late, as most commands that can write a page are run without --html.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("agent_entry.cli.commands"),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(outline=outline, counted=counted)
    environment.filters.update(
        flat=lambda text: " ".join(text.split()),
        representative=representative,
        split_at_tags=_PROMPT_TAG.split,
        thousands="{:,}".format,
    )
    return environment


def _printable(value: Any) -> Any:
    """Spell out newlines and control characters in every value but a macro's markup."""
    return value if hasattr(value, "__html__") else escape_line(str(value))
