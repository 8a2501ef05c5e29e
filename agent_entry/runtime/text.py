"""Turn bytes from outside into text and values, and print those safely."""

import codecs
import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Control characters but tab and newline, and the overrides that reorder what follows them.
_ACTIVE = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"

MAX_YAML_DEPTH = 32
# How many values and characters the aliases of one document may repeat.
MAX_YAML_REPEATS = 200_000
_TOO_DEEP = f"its brackets or indentation nest over {MAX_YAML_DEPTH} deep"


class _LazyRegex:
    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def lazy_regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Like `re.compile`, but compile at the first use.

    Each run is a new process, and most patterns are for cases that a run does not meet.
    """
    return cast(re.Pattern[str], _LazyRegex(pattern, flags))


class Decoded(NamedTuple):
    text: str
    damaged: bool


def decode(data: bytes, *, whole: bool = True) -> Decoded:
    """Decode a file's bytes as UTF-8, UTF-16 or UTF-32, and convert its line endings to LF."""
    decoder = codecs.getincrementaldecoder(json.detect_encoding(data))
    # A read that stopped at its limit may end inside a character.
    try:
        text, damaged = decoder().decode(data, final=whole), False
    except UnicodeError:
        text, damaged = decoder("replace").decode(data, final=whole), True
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), damaged)


def repair(text: str) -> str:
    """Replace lone surrogates, such as half an emoji, which no encoder accepts."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def inert(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return re.sub(_ACTIVE, lambda found: f"\\u{ord(found[0]):04x}", text)


def escape_line(text: str) -> str:
    """Spell out newlines too: a newline in a name could forge a line of a report."""
    return inert(text).replace("\n", "\\u000a")


def print_json(value: Any) -> None:
    # `inert` writes JSON's own escapes, so the value is unchanged.
    print(inert(json.dumps(value, indent=2, ensure_ascii=False)))


def print_prompts(system: str, user: str, only: str | None) -> None:
    """Print prompts exactly, unless a terminal would obey something in them."""
    both = f"===== system prompt =====\n{system}\n===== user prompt =====\n{user}\n"
    text = both if only is None else system if only == "system" else user
    if sys.stdout.isatty():
        text = inert(text).removesuffix("\n") + "\n"
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def parse_json(text: str) -> Any:
    """Parse JSON and repair its strings. Every failure is a ValueError."""
    try:
        value = json.loads(text)
        if _ESCAPED_SURROGATE.search(text):
            return json.loads(repair(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


class YamlError(ValueError):
    def __init__(self, problem: str, line: int | None) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.problem, self.line = problem, line


def parse_yaml(
    text: str,
    lines: dict[tuple[Any, ...], int] | None = None,
    scalar: Callable[[Any], str] = lambda event: event.value,
) -> Any:
    """Parse YAML into dicts, lists and strings only, so that `no` and `007` stay as written.

    An empty document gives None. `lines` is filled with the line of each key and item, by its path.
    `scalar` returns the string for one of PyYAML's scalar events.
    """
    import yaml

    try:
        return _YamlValues(yaml.CBaseLoader(text), lines, scalar).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        # libyaml reads ahead, and may meet its own limit before we meet ours.
        problem = _TOO_DEEP if "nesting depth" in str(error.problem) else str(error.problem)
        raise YamlError(problem, line) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise YamlError("it has a control character", line) from None


class _YamlValues:
    """Builds values from the YAML parser's events.

    PyYAML's own builder overflows the C stack on deep nesting, does not limit aliases, and silently
    drops the first of two duplicate keys.
    """

    def __init__(
        self, loader: Any, lines: dict[tuple[Any, ...], int] | None, scalar: Callable[[Any], str]
    ) -> None:
        self._next, self._scalar = loader.get_event, scalar
        self._lines = {} if lines is None else lines
        self._anchors: dict[str, Any] = {}
        self._room = MAX_YAML_REPEATS

    def document(self) -> Any:
        self._next()
        documents = []
        for start in self._until("StreamEndEvent"):
            if (value := self._value(self._next(), ())) != "":
                documents.append(value)
            if len(documents) > 1:
                raise YamlError("a second document begins", _line(start))
            self._next()
        return documents[0] if documents else None

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := self._next()).__name__ != end:
            yield event

    def _value(self, event: Any, path: tuple[Any, ...]) -> Any:
        kind = type(event).__name__
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise YamlError("an alias (*) names no anchor above it", _line(event))
            self._repeat(self._anchors[event.anchor], len(path), _line(event))
            return self._anchors[event.anchor]
        if kind == "ScalarEvent":
            value: Any = self._scalar(event)
        elif len(path) >= MAX_YAML_DEPTH:
            raise YamlError(_TOO_DEEP, _line(event))
        else:
            value = self._list(path) if kind == "SequenceStartEvent" else self._map(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _list(self, path: tuple[Any, ...]) -> list[Any]:
        items = []
        for index, event in enumerate(self._until("SequenceEndEvent")):
            self._lines[*path, index] = _line(event)
            items.append(self._value(event, (*path, index)))
        return items

    def _map(self, path: tuple[Any, ...]) -> dict[str, Any]:
        entries = {}
        for event in self._until("MappingEndEvent"):
            key = self._value(event, (*path, None))
            if not isinstance(key, str) or key in entries:
                raise YamlError("a key is given twice, or is not plain text", _line(event))
            self._lines[*path, key] = _line(event)
            entries[key] = self._value(self._next(), (*path, key))
        return entries

    def _repeat(self, value: Any, depth: int, line: int) -> None:
        self._room -= 1 + len(value)
        if self._room < 0:
            raise YamlError(f"its aliases (*) repeat over {MAX_YAML_REPEATS:,} characters", line)
        if not isinstance(value, str):
            if depth >= MAX_YAML_DEPTH:
                raise YamlError(_TOO_DEEP, line)
            for item in value.values() if isinstance(value, dict) else value:
                self._repeat(item, depth + 1, line)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
