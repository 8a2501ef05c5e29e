"""Parse `.env` as the host does: first by Bun's dotenv rules, and then by the host's own."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from agent_entry.runtime.early_settings import PREFIX, Trait, having
from agent_entry.runtime.notices import Notice

_QUOTED = re.compile(r"""(["'])(.*)\1""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*")
_DOTENV_LINE = re.compile(
    r"""^[ \t\ufeff]*(?:export[ \t]+)?([\w.-]+)(?:[ \t]*=|:(?=\s))[ \t]*
    (?:(["'`])((?:\\.|(?!\2)[^\\])*)\2|([^#\r\n]*))""",
    re.MULTILINE | re.VERBOSE | re.DOTALL | re.ASCII,
)
_EXPANSION = re.compile(r"\\(\$)|\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)")

# The first pattern that matches a line is reported. No message quotes the line: it may be secret.
_MISREADINGS = {
    r"^\w+=\s+[^\s#]": Notice(
        "has a space after =, which becomes part of the value", "Remove the space."
    ),
    r"""^\w+=(?!(["']).*\1$).*\s#""": Notice(
        "ends in a comment, which the host takes as part of the value",
        "Move the comment to a line of its own. If the # is meant, put the value in quotes.",
    ),
    r"""^\w+=(?!(["']).*\1$)["'‘“]""": Notice(
        "has a quote that the host keeps in the value",
        "Keep the value on one line, in one pair of plain quotes or none.",
    ),
}
# The host's own process has a use for TZ, CHROME_BINARY and the like.
_OURS_ALONE = set(having(Trait.OPERATOR, but=Trait.IN_CONTAINER)) - {"TZ"}
_LONE_CR = Notice(
    "has a lone carriage return, which the host does not take for a line end",
    "Save it with LF or CRLF line ends.",
)
_BARE = Notice(f"lacks the prefix {PREFIX}, so no run gets it", "Add the prefix.")


class EnvFile(NamedTuple):
    # By name: the value, and the number of its line, which is 0 for one from `.env.local`.
    variables: dict[str, tuple[str, int]]
    # Line numbers: of lines that are not NAME=value, and of lines that are not read as meant.
    unreadable: list[int]
    misread: dict[int, Notice]


def parse_env(text: str, local: str = "") -> EnvFile:
    """Parse the text of `.env`.

    `local` is the text of `.env.local`. Only Bun reads that file, and Bun prefers it to `.env`.
    """
    preferred = {name: (value, 0) for name, value, _ in _as_bun_reads(local, {})}
    by_bun = list(_as_bun_reads(text, {name: value for name, (value, _) in preferred.items()}))
    found = EnvFile({name: (value, lines[0]) for name, value, lines in by_bun} | preferred, [], {})
    read_by_bun = {number for *_, lines in by_bun for number in lines}
    for number, written in enumerate(text.split("\n"), 1):
        # JavaScript counts a byte order mark as white space.
        line = written.lstrip("\ufeff").strip()
        if "\r" in line:
            found.misread[number] = _at(number, _LONE_CR)
        if not line or line.startswith("#"):
            continue
        name, equals, value = line.partition("=")
        is_plain = equals and _NAME.fullmatch(name)
        if "\0" in line or not (is_plain or number in read_by_bun):
            found.unreadable.append(number)
        elif is_plain:
            quoted = _QUOTED.fullmatch(value)
            found.variables[name] = (quoted[2] if quoted else value), number
        faults = (why for pattern, why in _MISREADINGS.items() if re.search(pattern, line))
        why = _BARE if name in _OURS_ALONE else next(faults, None) if PREFIX in line else None
        if why:
            found.misread.setdefault(number, _at(number, why))
    return found


def _as_bun_reads(text: str, known: dict[str, str]) -> Iterator[tuple[str, str, range]]:
    """Parse by Bun's rules, and yield each variable's name, value and line numbers."""

    def expanded(found: re.Match[str]) -> str:
        return found[1] or known.get(found[2] or found[4], found[3] or "")

    for found in _DOTENV_LINE.finditer(text):
        name, quote, quoted, bare = found.groups()
        value = quoted.replace("\r\n", "\n") if quote else bare.strip()
        value = value.replace(r"\n", "\n").replace(r"\r", "\r") if quote == '"' else value
        known = known | {name: _EXPANSION.sub(expanded, value)}
        first = text.count("\n", 0, found.start()) + 1
        if "\0" not in value:
            yield name, known[name], range(first, first + found[0].count("\n") + 1)


def _at(number: int, why: Notice) -> Notice:
    return replace(why, cause=f"Line {number} {why.cause}.")
