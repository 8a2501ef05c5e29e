"""From arguments to a command. Only the chosen command is imported."""

import os
import sys
from importlib import import_module

from agent_entry import __version__
from agent_entry.errors import EntryError, UsageError
from agent_entry.machine import variable

# Each is a module in commands/, with EXAMPLE, add_arguments(parser) and run(arguments, environ).
COMMANDS = {
    "demo": "answer one message from the example project, and show how",
    "inspect": "show every input that a run receives, with no model call",
    "check": "find what will go wrong in a project",
    "approve": "record the instructions and skills of a space as approved",
    "memory": "show who changed the bot's memory, and undo it",
    "traces": "list, show, compare, sum up, export and prune past runs",
    "ask": "try a message on a copy of a space, where nobody hears the reply",
    "replay": "run a traced message again, or keep it as a test",
    "blame": "find the layers that make the bot say something",
    "test": "check the bot's behaviour against a file of cases",
    "dump": "write a live space into a profile's folder",
    "verify": "prove that an image holds this code and works",
    "install": "put the companion extension into a project",
    "setup": "install pi into your cache",
}
_HELP_FLAGS = ("--help", "-h")
_HELP = """\
usage: agent-entry [COMMAND] ...

The agent container for the Mercury chat-bot host.

commands:
  run       answer the message in $IO_DIR/input.json or on stdin (the default)
{commands}

Each command has --help. Example: agent-entry demo
"""


def main() -> int:
    if sys.getfilesystemencoding() == "ascii":
        # Arguments, paths and variables come in any script, and Python picks their codec only once.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    name, *arguments = sys.argv[1:] or ["--help" if _started_by_a_person() else "run"]
    try:
        return _dispatch(name, arguments)
    except EntryError as error:
        from agent_entry.commands.console import complain

        complain(f"agent-entry: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # Whoever started a run has stopped listening.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _started_by_a_person() -> bool:
    return os.isatty(0) and not variable(os.environ, "IO_DIR")


def _dispatch(name: str, arguments: list[str]) -> int:
    if name == "run" and not arguments:
        from agent_entry.run.process import entry

        return entry.main(os.environ)
    from agent_entry.commands.console import standard_output

    with standard_output():
        if name in COMMANDS:
            return _run_command(name, arguments)
        if name == "--version":
            print(__version__)
        elif name in ("help", *_HELP_FLAGS) or (name == "run" and arguments[0] in _HELP_FLAGS):
            commands = "\n".join(f"  {name:<10}{text}" for name, text in COMMANDS.items())
            print(_HELP.format(commands=commands), end="")
        else:
            typed = " ".join([name, *arguments])
            raise UsageError(f"'{typed}' is not a command. See `agent-entry --help`.")
    return 0


def _run_command(name: str, arguments: list[str]) -> int:
    from argparse import RawDescriptionHelpFormatter

    from agent_entry.commands.console import Parser

    try:
        command = import_module(f"agent_entry.commands.{name}")
    except ModuleNotFoundError as error:
        raise EntryError(
            f"`{name}` needs the package {error.name}, which is not installed here. "
            "Run it outside the image, from a `pip install` of agent-entry."
        ) from None
    parser = Parser(
        prog=f"agent-entry {name}",
        description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}.",
        epilog=f"example:\n  {command.EXAMPLE}",
        formatter_class=RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    try:
        return int(command.run(parser.parse_args(arguments), os.environ))
    except OSError as error:
        raise EntryError(f"{error}. Check that path, its owner and its mode.") from None
