"""What a program can call: names with their parameters, and commands with their flags."""

import argparse
import inspect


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
