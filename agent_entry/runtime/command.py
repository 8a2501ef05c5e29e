"""The command line inside the image, which has only `run` and `inspect`.

A run imports nothing for the sake of the other paths.
"""

import os
import sys

from agent_entry import __version__
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import escape_line

RUN_HELP = """\
usage: agent-entry [run]

Answer one message. The Mercury host runs this in a container.

It reads $IO_DIR/input.json and writes $IO_DIR/result.json. Without IO_DIR it
reads stdin and prints the result. It takes no flags: every setting comes from
the environment. The exit status is 0 for a reply and 1 for an error.

To try a message yourself, use `agent-entry ask`.
"""

_ELSEWHERE = (
    "The image has only `run` and `inspect`. Any other command is for the operator. "
    "Run it outside the image, from a `pip install` of agent-entry."
)


def main() -> int:
    words = command_line()
    try:
        match words:
            case ["run"]:
                from agent_entry.runtime import main

                return main.main(os.environ)
            case ["inspect", *flags]:
                from agent_entry.runtime import inspect

                inspect.main(flags, os.environ)
            case ["--version"]:
                print(__version__)
            case ["help"] | [*_, "--help" | "-h"]:
                print(f"{RUN_HELP}\n{_ELSEWHERE}")
            case _:
                raise EntryError(_ELSEWHERE)
    except EntryError as error:
        print(escape_line(f"agent-entry: {error}"), file=sys.stderr)
        return 1
    return 0


def command_line() -> list[str]:
    """Return the arguments. Without any, the host means `run`, and a person wants help."""
    if sys.getfilesystemencoding() == "ascii":
        # Arguments, paths and variables come in any script, and Python picks their codec only once.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    is_a_person = os.isatty(0) and not EarlySettings(os.environ).io_dir
    return sys.argv[1:] or ["--help" if is_a_person else "run"]
