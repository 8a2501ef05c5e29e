"""The argument parser and the output streams that every command uses.

A closed pipe does not change the exit status, and no printed text can control the terminal.
"""

import io
import os
import sys
import textwrap
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.text import escape_line


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_line(message))  # It quotes the arguments as they were given.


def add_action(actions: Any, command: str, purpose: str, example: str) -> ArgumentParser:
    """Add a subcommand's parser. `command` has two words, such as `traces list`."""
    parser: ArgumentParser = actions.add_parser(
        command.split()[1],
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog=f"example:\n  agent-entry {command} {example}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    return parser


def add_host_flag(parser: ArgumentParser, purpose: str) -> None:
    def url(text: str) -> str:
        if not text.startswith(("http://", "https://")):
            raise UsageError(f"--host needs a URL such as http://localhost:8787, not '{text}'.")
        return text

    parser.add_argument("--host", type=url, metavar="URL", help=purpose)


def add_json_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def complain(message: str) -> None:
    """Print a message on stderr: wrapped on a terminal, and on one line in a log."""
    if not sys.stderr:
        return
    line = escape_line(message)
    if sys.stderr.isatty() and (width := os.get_terminal_size(sys.stderr.fileno()).columns):
        line = textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
    print(line, file=sys.stderr)


def warn(*warnings: str) -> None:
    for warning in warnings:
        complain(f"agent-entry: {warning}")


def is_interactive() -> bool:
    """Return whether a person can both see a question and answer it."""
    return os.isatty(0) and os.isatty(1)


def confirm(question: str) -> bool:
    """Ask a question. Only yes counts as yes: Enter and the end of input do not."""
    print(f"{question} [y/N] ", end="", flush=True)
    answer = os.read(0, 1024)  # A terminal gives one line at a time.
    if not answer.endswith(b"\n"):
        print()
    return answer.strip().lower() in (b"y", b"yes")


class _Output(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            # As in `check | head`: the command still finishes, and gives its own exit status.
            return len(data)
        except OSError as error:
            raise _unwritable(error.strerror) from None


@contextmanager
def standard_output() -> Iterator[None]:
    """Make stdout UTF-8 whatever the locale, because chat text comes in any script."""
    if sys.stdout is None:
        raise _unwritable("it is closed")
    if sys.stdout is not sys.__stdout__:  # The calling program has redirected it.
        yield
        return
    buffer = io.BufferedWriter(_Output(1, "w", closefd=False))
    output = io.TextIOWrapper(buffer, "utf-8", "replace", line_buffering=True)
    with output, redirect_stdout(output):
        yield


def _unwritable(cause: str | None) -> EntryError:
    return EntryError(f"Cannot write to stdout ({cause}). Send it to a terminal, pipe or file.")
