"""The file of test cases: read it, and add to it."""

import difflib
import os
import re
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, PrivateAttr, ValidationError, field_validator

from agent_entry.atomic import replace_file
from agent_entry.errors import UsageError
from agent_entry.text import YamlError, decode, parse_yaml
from agent_entry.trial.assertions import Assertion
from agent_entry.trial.situation import File, Output, Said, Situation, Strict

DEFAULT_FILE = "behaviour.yaml"
MOST_MB = 10

Lines = dict[tuple[Any, ...], int]


class Case(Strict):
    description: str = ""
    situation: Situation = Field(alias="vars")
    assertions: list[Assertion] = Field(alias="assert", min_length=1)
    # The share of its samples that must pass or, above 1, their number.
    threshold: float = 1
    _line: int = PrivateAttr(0)

    @field_validator("threshold", mode="before")
    @classmethod
    def _share(cls, text: Any) -> float:
        if isinstance(text, str) and re.fullmatch(r"[1-9]\d{0,3}", text):
            return int(text)
        try:
            if re.fullmatch(r"[\d./]+ ?%?", text) and 0 < (share := _as_share(text)) <= 1:
                return share
        except (TypeError, ValueError, ZeroDivisionError, OverflowError):
            pass
        raise ValueError(
            "it is the share of samples that must pass, such as 0.8, 80% or 2/3, or their number"
        )

    @property
    def line(self) -> int:
        return self._line

    @property
    def title(self) -> str:
        return self.description or self.situation.message or f"task {self.situation.task}"

    @property
    def in_isolation(self) -> Situation:
        """What the members have said today must not decide a test."""
        return self.situation.model_copy(update={"history": self.situation.history or []})

    @property
    def needs_model(self) -> bool:
        return any(assertion.needs_model for assertion in self.assertions)

    def needed(self, samples: int) -> int:
        """How many must pass. Two of three meet 0.67."""
        if self.threshold > 1:
            return min(int(self.threshold), samples)
        shares = ((k, k / samples) for k in range(1, samples))
        enough = (k for k, share in shares if max(share, round(share, 2)) >= self.threshold < 1)
        return next(enough, samples)


def _as_share(text: str) -> float:
    return float(Fraction(text.rstrip("% ")) / (100 if "%" in text else 1))


class _Suite(Strict):
    version: Literal["1"] = "1"
    description: str = ""
    tests: list[Case] = Field(min_length=1)


def read_cases(path: Path) -> list[Case]:
    if not path.exists():
        raise UsageError(
            f"{path} is missing. Write it, or have `agent-entry replay --save-test` start it."
        )
    return _parse(path, _text_of(path))


def append_case(path: Path, case: dict[str, Any]) -> int:
    """Add it as text, so that comments and layout stay. Gives the line on which it begins."""
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}. Make it, or name another file.")
    text = _text_of(path) if path.exists() else ""
    text = re.sub(r"^tests: *\[ *\]", "tests:", text, flags=re.MULTILINE)
    document, lines = _load(path, text)
    if document is None:
        text, document = f"{text}\nversion: 1\ntests:".lstrip("\n"), {"tests": ""}
    elif not isinstance(document, dict) or document.get("tests") != "":
        _parse(path, text)
    rows = text.rstrip("\n").split("\n")
    later = (line for key, line in lines.items() if len(key) == 1 and line > lines["tests",])
    end = min(later, default=len(rows) + 1) - 1
    dashes = (re.match(r" *(?=-(?: |$))", row) for row in rows[:end])
    indent = next((dash[0] for dash in dashes if dash), "")
    entry = yaml.dump([case], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
    rows[end:end] = ["", *(indent + row if row else "" for row in entry.splitlines())]
    try:
        added = _parse(path, text := "\n".join(rows) + "\n")[len(document["tests"])]
    except (UsageError, IndexError):
        raise UsageError(
            f"A case cannot be added to {path} as it is laid out. "
            "Begin each of its tests with `- ` on a line of its own, or name another file."
        ) from None
    if len(text.encode()) > MOST_MB * 1024 * 1024:
        raise UsageError(f"{path} would be over {MOST_MB} MB. Name another file.")
    path.touch(0o600)
    replace_file(path.resolve(), text.encode(), partial(_keep_access, path.stat()))
    return added.line


def _keep_access(old: os.stat_result, descriptor: int) -> None:
    os.fchmod(descriptor, old.st_mode & 0o777)
    with suppress(PermissionError):
        os.fchown(descriptor, old.st_uid, old.st_gid)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Lines stay lines. What YAML takes for a line end, but a newline, is escaped."""
        style = '"' if re.search("[\x85\u2028\u2029]", data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_MB * 1024 * 1024 + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}). Name a file of tests.") from None
    if len(data) > MOST_MB * 1024 * 1024:
        raise UsageError(f"{path} is over {MOST_MB} MB. Split it.")
    text, damaged = decode(data)
    if damaged:  # A `not-contains` with a garbled value would always pass.
        line = text.count("\n", 0, text.find("\ufffd")) + 1
        raise UsageError(f"{path}, line {line}: it is not UTF-8. Save it again as that.")
    return text


def _load(path: Path, text: str) -> tuple[Any, Lines]:
    lines: Lines = {}
    try:
        return parse_yaml(text, lines), lines
    except YamlError as error:
        raise UsageError(
            f"{path}, line {error.line or 1}: it is not valid YAML: {error.problem}. "
            "Look for a tab, a no-break space, or a colon or bracket that needs quotes."
        ) from None


def _parse(path: Path, text: str) -> list[Case]:
    document, lines = _load(path, text)
    try:
        cases = _Suite.model_validate(document or {}).tests
    except ValidationError as error:
        # A misspelt key is also a missing one, and says more.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = fault["loc"]
        known = (lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in lines)
        raise UsageError(f"{path}, line {next(known, 1)}: {_explained(fault)}.") from None
    for index, case in enumerate(cases):
        case._line = lines.get(("tests", index), 1)
    return cases


def _explained(fault: Any) -> str:
    keys = [step for step in fault["loc"] if isinstance(step, str)]
    key = keys[-1] if keys else "the file"
    if fault["type"] == "extra_forbidden":
        parent = "commands" if "commands" in keys[:-1] else keys[-2] if keys[:-1] else ""
        known = [field.alias or name for name, field in _HOLDS[parent].model_fields.items()]
        if close := difflib.get_close_matches(key.lower(), known, 1):
            return f"'{key}' is an unknown key. It may stand for '{close[0]}'"
        return f"'{key}' is an unknown key. Those known here are {', '.join(known)}"
    if key == "version":
        return "this release reads version 1. Upgrade agent-entry"
    problem = _PROBLEMS.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
    return f"{key}: {problem[0].lower()}{problem[1:]}"


_HOLDS: dict[str, type[Strict]] = {
    "": _Suite,
    "tests": Case,
    "vars": Situation,
    "assert": Assertion,
    "history": Said,
    "reply_to": Said,
    "attachments": File,
    "commands": Output,
}
_PROBLEMS = {
    "missing": "it is missing",
    "too_short": "it is empty",
    "model_type": "it should hold `key: value` pairs",
    "dict_type": "it should hold `key: value` pairs",
    "list_type": "it should be a list, with `- ` before each item",
    "string_type": "it should be text. Put it in quotes",
}
