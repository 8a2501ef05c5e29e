"""Render a page from its template, and write it where `--html` says.

A page is one file, has no script and loads nothing.
"""

import os
import re
import stat
from argparse import ArgumentParser
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_entry.cli.commands.common import outline
from agent_entry.cli.commands.common.console import complain
from agent_entry.cli.commands.common.screen import representative
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import counted, escape_line

if TYPE_CHECKING:
    from jinja2 import Environment

_DOCTYPE = b"<!doctype html"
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


def add_page_flag(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help=purpose)


def is_writable(file: Path) -> bool:
    if file.exists():
        return not file.is_dir() and os.access(file, os.W_OK)
    return file.parent.is_dir() and os.access(file.parent, os.W_OK)


def check_page_path(path: Path) -> None:
    """Refuse a path that cannot be written, or whose file must not be replaced."""
    if not is_writable(path):
        raise EntryError(f"Cannot write {path}. Give --html a file in a folder of yours.")
    if _holds_something_else(path):
        raise EntryError(
            f"{path} exists and is not a page, so it was left alone. "
            "Give --html a name that ends in .html."
        )


def write_page(path: Path, page: str) -> None:
    """Write a page that only its owner can read, because it holds chat text."""
    try:
        check_page_path(path)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(descriptor, "w", encoding="utf-8") as file:
            # An earlier file keeps its mode otherwise. A device such as /dev/stdout must keep it.
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.fchmod(descriptor, 0o600)
            file.write(page)
    except OSError as error:
        raise EntryError(
            f"Cannot write {path} ({error.strerror}). Give --html a file in a folder of yours."
        ) from None
    complain(f"Wrote {path}. Treat it as private chat.")


def _holds_something_else(path: Path) -> bool:
    """Return whether the file, or a symlink's target, has content other than a page."""
    if not path.is_file() or path.resolve().suffix.lower() in (".html", ".htm"):
        return False
    with path.open("rb") as file:
        return file.read(len(_DOCTYPE)).lower() not in (b"", _DOCTYPE)
