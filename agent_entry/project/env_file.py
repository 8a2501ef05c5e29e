"""`.env`, read by the host's rules, which are not those of a shell or of dotenv."""

import re
from typing import NamedTuple

from agent_entry.context.block import Why
from agent_entry.machine import PREFIX, Trait, having

_QUOTED = re.compile(r"""(["'])(.*)\1""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*")

# The first that matches the line is its fault. None quotes it, as it may hold a secret.
_MISREADINGS = {
    rf"^export\s+{PREFIX}": Why("begins with `export`, so it sets nothing", "Remove that word."),
    r"^\w+\s+=": Why("has a space before =, so it sets nothing", "Remove the space."),
    r"^\w+=\s+[^\s#]": Why("has a space after =, which joins the value", "Remove the space."),
    r"""^\w+=(?!(["']).*\1$).*\s#""": Why(
        "ends in a comment, which the host takes as part of the value",
        "Move the comment to a line of its own. If the # is meant, put the value in quotes.",
    ),
    r"""^\w+=(?!(["']).*\1$)["'‘“]""": Why(
        "has a quote that the host keeps in the value",
        "Keep the value on one line, in one pair of plain quotes or none.",
    ),
}
# The host's own process has a use for TZ, CHROME_BINARY and the like.
_OURS_ALONE = set(having(Trait.OPERATOR, but=Trait.IN_CONTAINER)) - {"TZ"}
_LONE_CR = Why("holds a carriage return, which ends no line", "Save it with LF or CRLF line ends.")
_BARE = Why(f"lacks the prefix {PREFIX}, so no run gets it", "Add the prefix.")


class EnvFile(NamedTuple):
    # By name: the value, and the number of its line.
    variables: dict[str, tuple[str, int]]
    # By their numbers: the lines that are not NAME=value, and those that are not read as meant.
    unreadable: list[int]
    misread: dict[int, Why]


def parse_env(text: str) -> EnvFile:
    found = EnvFile({}, [], {})
    for number, written in enumerate(text.split("\n"), 1):
        # JavaScript counts a byte order mark as white space.
        line = written.lstrip("\ufeff").strip()
        if "\r" in line:
            found.misread[number] = _at(number, _LONE_CR)
        if not line or line.startswith("#"):
            continue
        name, equals, value = line.partition("=")
        if not equals or "\0" in line or not _NAME.fullmatch(name.removeprefix("export ").strip()):
            found.unreadable.append(number)
        elif _NAME.fullmatch(name):
            quoted = _QUOTED.fullmatch(value)
            found.variables[name] = (quoted[2] if quoted else value), number
        faults = (why for pattern, why in _MISREADINGS.items() if re.search(pattern, line))
        why = _BARE if name in _OURS_ALONE else next(faults, None) if PREFIX in line else None
        if why:
            found.misread.setdefault(number, _at(number, why))
    return found


def _at(number: int, why: Why) -> Why:
    return why._replace(cause=f"Line {number} {why.cause}.")
