"""The output formats that several commands share: the exact prompt, and an HTML page."""

import os
import stat
from argparse import ArgumentParser, Namespace
from pathlib import Path

from agent_entry.cli.commands.common.console import add_json_flag, complain
from agent_entry.runtime.errors import EntryError, UsageError

_DOCTYPE = b"<!doctype html"


def add_format_flags(parser: ArgumentParser) -> None:
    add_json_flag(parser)
    parser.add_argument(
        "--prompt", action="store_true", help="print the exact text of both prompts"
    )
    parser.add_argument(
        "--only", choices=("system", "user"), help="with --prompt, print only this prompt"
    )
    add_page_flag(parser, "write the report as a self-contained web page")


def add_page_flag(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--html", type=Path, metavar="FILE", help=purpose)


def check_format_flags(arguments: Namespace) -> None:
    if arguments.prompt and arguments.json:
        raise UsageError("Give --prompt or --json, not both. The JSON holds the prompts too.")
    if arguments.only and not arguments.prompt:
        raise UsageError("--only chooses what --prompt prints. Add --prompt.")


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
