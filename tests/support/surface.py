"""What a program can call: names with their parameters, and commands with their flags.

`python -m tests.support.surface` prints them for this checkout, as a release's fixture.
"""

import argparse
import ast
import inspect
import json
import pkgutil
from enum import Enum
from importlib import import_module

import agent_entry
from agent_entry import cli
from agent_entry.mrctl.commands import COMMANDS


def parameters(function):
    """As in `a b= *args *c=`: `=` marks a default, and `*` what cannot be given by position."""
    marks = {"VAR_POSITIONAL": "*{}...", "VAR_KEYWORD": "**{}", "KEYWORD_ONLY": "*{}"}
    return [
        marks.get(one.kind.name, "{}").format(name) + "=" * (one.default is not one.empty)
        for name, one in inspect.signature(function).parameters.items()
    ]


def still_takes(old, new):
    """Whether every call that fitted the old parameters fits the new."""

    def by_position(names):
        return [name.rstrip("=") for name in names if name[0] != "*"]

    def plain(names):
        return {name.lstrip("*") for name in names}

    kept = all({name, f"{name}="} & plain(new) for name in plain(old))
    optional = all(name in plain(old) or name[-1] in "=." for name in plain(new))
    return kept and optional and by_position(new)[: len(by_position(old))] == by_position(old)


def flags(command, name):
    """Each command and subcommand with its options and positional arguments."""
    parser = argparse.ArgumentParser(add_help=False)
    command.add_arguments(parser)
    return _flags(parser, name)


def _flags(parser, name):
    found = {name: []}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                found |= _flags(inner, f"{name} {word}")
        else:
            found[name] += action.option_strings or [action.dest.upper()]
    return found


def _defined(body):
    for node in body:
        targets = getattr(node, "targets", None) or [getattr(node, "target", node)]
        for target in (one for each in targets for one in getattr(each, "elts", [each])):
            name = getattr(target, "id", None) or getattr(target, "name", "_")
            if not name.startswith("_") and name != "model_config":
                yield name, node


def _signature(value, node):
    declared = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    by_fields = hasattr(value, "model_fields") or (
        inspect.isclass(value) and issubclass(value, Enum)
    )
    try:
        return " ".join(parameters(value)) if declared and not by_fields else None
    except (TypeError, ValueError):  # A property, or a class that Python itself constructs.
        return None


def _names(module):
    names = dict.fromkeys(getattr(module, "__all__", ()))
    for name, node in _defined(ast.parse(inspect.getsource(module)).body):
        value = getattr(module, name)
        names[name] = _signature(value, node)
        for member, inner in _defined(node.body if isinstance(node, ast.ClassDef) else ()):
            # A dataclass's field with no default is among its parameters, and no attribute.
            if hasattr(value, member) or member in getattr(value, "model_fields", ()):
                names[f"{name}.{member}"] = _signature(getattr(value, member, None), inner)
    return names


def surface():
    found = pkgutil.walk_packages(agent_entry.__path__, "agent_entry.")
    modules = [agent_entry, *(import_module(m.name) for m in found if "__main__" not in m.name)]
    commands = {}
    for name in cli.COMMANDS:
        commands |= flags(import_module(f"agent_entry.commands.{name}"), name)
    return {
        "python": {module.__name__: _names(module) for module in modules},
        "commands": {name: " ".join(options) for name, options in commands.items()},
        "mrctl": {command.name: command.syntax for command in COMMANDS},
    }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
