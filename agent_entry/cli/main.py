"""Parse the command line and run a command. Only the chosen command is imported."""

import os
import sys
from importlib import import_module

from agent_entry import __version__
from agent_entry.runtime.command import RUN_HELP, command_line
from agent_entry.runtime.errors import EntryError, UsageError

# Each is a module in commands/, with EXAMPLE, add_arguments(parser) and run(arguments, environ).
COMMANDS = {
    "demo": "answer one message in the example project, and explain the run",
    "inspect": "show the prompt that a message would get, without calling a model",
    "check": "find mistakes in a project's files and settings",
    "status": "say whether the bot is well, and what it has cost",
    "approve": "record a space's instructions and skills as approved",
    "memory": "show who changed the bot's memory, and undo a change",
    "traces": "list, show, compare, sum up, export or delete recorded runs",
    "ask": "try a message on a copy of a space; no chat gets the reply",
    "replay": "run a traced message again, or save it as a test case",
    "blame": "find the prompt layers that make the bot say something",
    "test": "check the bot's behaviour against a file of test cases",
    "dump": "copy a live space into a profile's folder",
    "apply": "make the live spaces match a profile's folder",
    "verify": "check that a Docker image contains this code and works",
    "install": "switch a project to this image, and add the companion extension",
    "setup": "install pi into your cache, and print its path",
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
_NO_WINDOWS = "agent-entry does not run on Windows itself. Run it inside WSL: `wsl --install`."


def main() -> int:
    if sys.platform == "win32":
        print(_NO_WINDOWS, file=sys.stderr)
        return 1
    name, *arguments = command_line()
    try:
        return _dispatch(name, arguments)
    except EntryError as error:
        from agent_entry.cli.commands.common.console import complain

        complain(f"agent-entry: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # Whoever started a run has stopped listening.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _dispatch(name: str, arguments: list[str]) -> int:
    if name == "run" and not arguments:
        from agent_entry.runtime import main

        return main.main(os.environ)
    from agent_entry.cli.commands.common.console import standard_output

    with standard_output():
        if name in COMMANDS:
            return _run_command(name, arguments)
        if name == "--version":
            print(__version__)
        elif name == "run" and arguments[0] in _HELP_FLAGS:
            print(RUN_HELP, end="")
        elif name in ("help", *_HELP_FLAGS):
            commands = "\n".join(f"  {name:<10}{text}" for name, text in COMMANDS.items())
            print(_HELP.format(commands=commands), end="")
        else:
            typed = " ".join([name, *arguments])
            raise UsageError(f"'{typed}' is not a command. See `agent-entry --help`.")
    return 0


def _run_command(name: str, arguments: list[str]) -> int:
    from argparse import RawDescriptionHelpFormatter

    from agent_entry.cli.commands.common.console import Parser

    command = import_module(f"agent_entry.cli.commands.{name}")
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
