"""Load a hand-written YAML file into a pydantic model. Errors name the line and the fix."""

import difflib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import YamlError, parse_yaml

MOST_MB = 10

Keys = tuple[Any, ...]
_Model = TypeVar("_Model", bound=BaseModel)

_PROBLEMS = {
    "missing": "it is missing",
    "too_short": "it is empty",
    "model_type": "it should hold `key: value` pairs",
    "dict_type": "it should hold `key: value` pairs",
    "list_type": "it should be a list, with `- ` before each item",
    "string_type": "it should be text. Put it in quotes",
}


def _iso(value: Any) -> Any:
    """Parse an ISO time. pydantic would read a bare year as seconds since 1970."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        if 1970 <= moment.year < 9999:
            return moment
    except (ValueError, TypeError):
        pass
    raise ValueError("it should be a time such as 2026-03-10 18:30")


Time = Annotated[datetime, BeforeValidator(_iso)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _knows_the_keys(cls, fields: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in fields if isinstance(fields, dict) else ():
            if key not in known:
                context = {"key": key, "problem": unknown_key(str(key), known)}
                raise PydanticCustomError("extra_forbidden", "{problem}", context)
        return fields


def unknown_key(key: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(key.lower(), known, 1):
        return f"'{key}' is an unknown key. You may have meant '{close[0]}'"
    return f"'{key}' is an unknown key. The valid keys are {', '.join(known)}"


@dataclass
class Document:
    path: Path
    text: str
    encoding: str = "utf-8"
    content: Any = None
    # The line of each key and item.
    lines: dict[Keys, int] = field(default_factory=dict)
    # One for each place where YAML has probably dropped part of a string.
    notices: list[Notice] = field(default_factory=list)

    def __post_init__(self) -> None:
        try:
            self.content = parse_yaml(self.text, self.lines, self._as_typed)
        except YamlError as error:
            fix = "Look for a tab, a no-break space, or a colon or bracket that needs quotes."
            if "escape" in error.problem or "hexdecimal" in error.problem:  # libyaml's spelling.
                fix = "Put a text that has a backslash in single quotes."
            raise UsageError(
                f"{self.path}, line {error.line or 1}: it is not valid YAML: {error.problem}. {fix}"
            ) from None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, *read_exactly(path))

    def place(self, keys: Keys) -> str:
        """Return "file, line N" for these keys, or for their nearest ancestor that exists."""
        known = (self.lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in self.lines)
        return f"{self.path}, line {next(known, 1)}"

    def as_model(self, model: type[_Model]) -> _Model:
        return self.checked((), lambda: model.model_validate(self.content or {}))

    def checked(self, keys: Keys, validate: Callable[[], _Model]) -> _Model:
        """Call `validate`, and turn a validation error into a `UsageError` that names the line.

        `keys` is the path of the part of the document that `validate` checks.
        """
        try:
            return validate()
        except ValidationError as error:
            # A misspelt key is both unknown and missing. The "unknown" error is more useful.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        keys += fault["loc"]
        name = next(
            (key for key in reversed(keys) if isinstance(key, str) and key != "[key]"), "the file"
        )
        problem = _PROBLEMS.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            keys += (fault["ctx"]["key"],)
        elif keys == ("version",) and fault["type"] == "literal_error":
            problem = "this release reads version 1. Upgrade agent-entry"
        else:
            problem = f"{name}: {problem[0].lower()}{problem[1:]}"
        raise UsageError(f"{self.place(keys)}: {problem}.")

    def _as_typed(self, scalar: Any) -> str:
        """Return a scalar's text as it was typed, or report the part that YAML drops.

        YAML reads `!pace` as a tag, `&co` as an anchor and ` #1` as a comment.
        """
        # libyaml does not count a byte order mark, and `read_exactly` has removed it.
        end, line = scalar.end_mark.index, scalar.start_mark.line + 1
        is_unused = scalar.anchor and f"*{scalar.anchor}" not in self.text
        is_cut = not scalar.style and re.match(r"[ \t]+#[^\s#]", self.text[end : end + 4])
        if is_unused or is_cut:
            lost = f"&{scalar.anchor}" if is_unused else "what follows the #"
            fix = f"YAML leaves out {lost}. If it is part of the text, put the text in quotes."
            self.notices.append(Notice(f"{self.path}, line {line}: {fix}", code="yaml_text_lost"))
        tag = re.sub("^tag:yaml.org,2002:(?!(str|int|float|bool)$)", "!!", scalar.tag or "")
        if not tag.startswith("!"):
            return str(scalar.value)
        if scalar.style:
            raise UsageError(
                f"{self.path}, line {line}: YAML leaves out {tag}. Put the whole text in quotes."
            )
        return f"{tag} {scalar.value}".strip()


def read_exactly(path: Path) -> tuple[str, str]:
    """Return a file's text, with its line endings unchanged, and its encoding."""
    try:
        with path.open("rb") as file:
            data = file.read(MOST_MB * 1024 * 1024 + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}). Check that path.") from None
    if len(data) > MOST_MB * 1024 * 1024:
        raise UsageError(f"{path} is over {MOST_MB} MB. Split it.")
    try:
        return data.decode(encoding := json.detect_encoding(data)), encoding
    except UnicodeDecodeError as error:  # A `not-contains` with a garbled value would always pass.
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: it is not UTF-8. Save it as UTF-8.") from None


def to_yaml(content: Any) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_str(self, data: str) -> yaml.ScalarNode:
            """Write multi-line text as a literal block, but escape Unicode's other line breaks."""
            style = '"' if re.search("[\x85\u2028\u2029]", data) else "|" if "\n" in data else None
            return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    Dumper.add_representer(str, Dumper.represent_str)
    return yaml.dump(content, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)
