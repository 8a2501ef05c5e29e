"""Read a file of test cases, and append cases to it."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PrivateAttr

from agent_entry.cli.documents import MOST_MB, Document, Keys, Strict, read_exactly, to_yaml
from agent_entry.cli.project.run_vars import Situation, Variables
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.runtime.atomic import replace_file
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.trial.hooks import command_pattern

DEFAULT_FILE = "behaviour.yaml"


_PLACEHOLDER = re.compile(r"\{\{ *(?:vars\.)?(\w+(?: *\|[^{}]*)?) *\}\}")
_FILE = "file://"
_LIKE_A_REGEX = re.compile(r"/[^/]+/[gimsu]*")
_OF_PROMPTFOO = ("prompts", "providers", "targets", "scenarios")


def _share(text: Any) -> float:
    if isinstance(text, str) and re.fullmatch(r"[1-9]\d{0,3}", text):
        return int(text)
    with suppress(TypeError, ValueError, ZeroDivisionError, OverflowError):
        if re.fullmatch(r"[\d./]+ ?%?", text):
            share = float(Fraction(text.rstrip("% ")) / (100 if "%" in text else 1))
            if 0 < share <= 1:
                return share
    raise ValueError(
        "give the share of samples that must pass, such as 0.8, 80% or 2/3, or a count above 1"
    )


# The share of a case's samples that must pass or, above 1, their number.
_Threshold = Annotated[float, BeforeValidator(_share)]


class CaseTurn(NamedTuple):
    situation: Situation
    assertions: list[Assertion]


class Case(Strict):
    """A test case.

    With several turns, `situation` is the first turn's and `assertions` has those of every turn.
    """

    description: str = ""
    situation: Situation = Field(alias="vars")
    assertions: list[Assertion] = Field(alias="assert", min_length=1)
    threshold: _Threshold = 1
    _line: int = PrivateAttr(0)
    _turns: list[CaseTurn] = PrivateAttr([])
    _notices: list[Notice] = PrivateAttr([])

    @property
    def line(self) -> int:
        return self._line

    @property
    def turns(self) -> list[CaseTurn]:
        return self._turns if self._turns[1:] else [CaseTurn(self.situation, self.assertions)]

    @property
    def notices(self) -> list[Notice]:
        """Warnings about places where the file may not say what its author meant."""
        return self._notices

    @property
    def title(self) -> str:
        return self.description or self.situation.message or f"task {self.situation.task}"

    @property
    def in_isolation(self) -> Situation:
        """The situation without the space's live history, which must not decide a test."""
        return self.situation.model_copy(update={"history": self.situation.history or []})

    @property
    def needs_model(self) -> bool:
        """Whether the case needs a model's reply.

        A case with several turns always does, as a later turn's prompt holds the earlier replies.
        """
        return len(self.turns) > 1 or any(one.needs_model for one in self.assertions)

    def needed(self, samples: int) -> int:
        """Return how many of the samples must pass. Two of three meet a threshold of 0.67."""
        if self.threshold > 1:
            return min(int(self.threshold), samples)
        shares = ((k, k / samples) for k in range(1, samples))
        enough = (k for k, share in shares if max(share, round(share, 2)) >= self.threshold < 1)
        return next(enough, samples)


class _Turn(Variables):
    assertions: list[Assertion] = Field([], alias="assert")


class _Defaults(Strict):
    variables: Variables = Field(Variables(), alias="vars")
    assertions: list[Assertion] = Field([], alias="assert")
    threshold: _Threshold = 1


class _Test(_Defaults):
    description: str = ""
    turns: list[_Turn] = Field([], min_length=1)


class _Suite(Strict):
    version: Literal["1"] = "1"
    description: str = ""
    defaults: _Defaults = Field(_Defaults(), alias="defaultTest")
    tests: list[_Test] = Field(min_length=1)


def read_cases(path: Path) -> list[Case]:
    if not path.exists():
        raise UsageError(
            f"{path} is missing. Write it, or have `agent-entry replay --save-test` start it."
        )
    return _cases(Document.read(path))


def _cases(document: Document) -> list[Case]:
    for key in _OF_PROMPTFOO:
        if (key,) in document.lines:
            raise UsageError(
                f"{document.place((key,))}: '{key}' is an unknown key, from a promptfoo file. "
                "Here the project gives the prompt and the model: keep only `tests` and "
                "`defaultTest`, and put what the member says in `vars.message`."
            )
    suite = document.as_model(_Suite)
    return [
        _case(document, ("tests", index), test, suite.defaults)
        for index, test in enumerate(suite.tests)
    ]


def _case(document: Document, keys: Keys, test: _Test, defaults: _Defaults) -> Case:
    notices = list(document.notices)
    shared = _merged(_given(defaults.variables), _given(test.variables))
    if test.turns and {"message", "task"} & test.variables.model_fields_set:
        raise UsageError(f"{document.place((*keys, 'vars'))}: move the message into `turns`.")
    turns: list[CaseTurn] = []
    for index, turn in enumerate(test.turns or [_Turn()]):
        own = (*keys, "turns", index) if test.turns else (*keys, "vars")
        if index and {"space", "history"} & turn.model_fields_set:
            raise UsageError(
                f"{document.place(own)}: only the first turn may set space or history."
            )
        variables = _merged(shared, _given(turn))
        situation = document.checked(own, partial(Situation.model_validate, variables))
        notices += _checked_patterns(document.place(own), situation)
        places = {
            ("defaultTest",): defaults.assertions,
            own: turn.assertions,
            keys: test.assertions if index >= len(test.turns) - 1 else [],
        }
        assertions = [
            _filled_in(document, (*place, "assert", number), one, situation, notices)
            for place, listed in places.items()
            for number, one in enumerate(listed)
        ]
        turns.append(CaseTurn(situation, assertions))
        # These variables apply only to the first message.
        shared = {k: v for k, v in shared.items() if k not in ("files", "attachments", "reply_to")}
        shared["space"] = situation.space
    if not (assertions := [one for turn in turns for one in turn.assertions]):
        raise UsageError(f"{document.place(keys)}: assert: it is missing or empty.")
    case = Case.model_validate(
        {"description": test.description, "vars": turns[0].situation, "assert": assertions}
    )
    case.threshold = (test if "threshold" in test.model_fields_set else defaults).threshold
    case._line, case._turns, case._notices = document.lines.get(keys, 1), turns, notices
    return case


def _checked_patterns(place: str, situation: Situation) -> Iterator[Notice]:
    """Refuse a key of `commands` that is a bad pattern, and remark on one that only looks it."""
    for key in situation.commands:
        try:
            re.compile((regex := command_pattern(key)) or "")
        except (re.error, OverflowError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise UsageError(f"{place}: {key} is not a regular expression ({problem}).") from None
        if not regex and re.fullmatch("/.+/i?", key.strip()):
            fix = r"If it is a pattern, write each slash inside it as \/."
            yield Notice(f"{place}: {key} is taken as an exact command.", fix, code="value_literal")


def _given(variables: Variables) -> dict[str, Any]:
    names = variables.model_fields_set & Variables.model_fields.keys()
    return {name: getattr(variables, name) for name in names}


def _merged(outer: dict[str, Any], inner: dict[str, Any]) -> dict[str, Any]:
    """Merge `inner` variables over `outer`. A new caller does not inherit the name or role."""
    replaced = {
        "caller": ("name", "role"),
        "task": ("message", "caller", "name", "role"),
        "message": ("task",),
    }
    dropped = {name for key in inner for name in replaced.get(key, ())}
    merged = {name: value for name, value in outer.items() if name not in dropped} | inner
    for name in {"files", "commands"} & outer.keys() & inner.keys():
        merged[name] = inner[name] | outer[name] | inner[name]  # Its patterns are tried first.
    return merged


def _filled_in(
    document: Document, keys: Keys, written: Assertion, situation: Situation, notices: list[Notice]
) -> Assertion:
    """Return the assertion with `file://` values loaded and `{{name}}` placeholders filled in."""
    is_regex = written.type.endswith("regex")

    def note(text: str) -> None:
        notices.append(Notice(f"{document.place(keys)}: {text}", code="value_literal"))

    def variable(found: re.Match[str]) -> str:
        if isinstance(value := dict(situation).get(found[1]), str) and value:
            return re.escape(value) if is_regex else value
        note(f"`vars` has no text for {found[0]}, so the braces are compared literally.")
        return found[0]

    def load(value: str) -> list[str]:
        if not value.startswith(_FILE):
            if _LIKE_A_REGEX.fullmatch(value) and written.values == [value] and value[-1] != "i":
                note(
                    f"{value} is compared with its slashes. For a pattern, use regex without them."
                )
            return [_PLACEHOLDER.sub(variable, value)]
        name = value.removeprefix(_FILE).strip()
        if os.path.isabs(name) or not os.path.isfile(path := document.path.parent / name):
            note(f"There is no {name} beside the test file, so {value} is compared literally.")
            return [value]
        lines = re.split(r"\r\n?|\n", read_exactly(path)[0].strip())
        if written.takes_a_list:
            return [line.strip() for line in lines if line.strip()]
        if lines[1:] and written.type.endswith(("contains", "regex")):
            note(f"The lines of {name} are compared as one text. For a list, use contains-any.")
        return ["\n".join(lines)]

    values = written.values if written.takes_a_list else [str(written.value)]
    loaded = [one for value in values for one in load(value)]
    fields = written.model_dump() | {"value": loaded if written.takes_a_list else loaded[0]}
    return document.checked(keys, partial(Assertion.model_validate, fields))


def literal(kind: str, text: str) -> dict[str, str]:
    """Return an `icontains` or `not-icontains` assertion that takes `text` literally.

    Text that looks like `file://` or a placeholder becomes an escaped regex, so it is not expanded.
    """
    if text.startswith(_FILE) or _PLACEHOLDER.search(text):
        return {"type": kind.replace("icontains", "regex"), "value": f"(?i){re.escape(text)}"}
    return {"type": kind, "value": text}


def append_case(path: Path, case: dict[str, Any]) -> int:
    """Append a case to the file, and return the line on which it begins.

    The file is edited as text, so that its comments and layout are kept.
    """
    if not (target := path.resolve()).parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}. Make it, or name another file.")
    with _locked(target.parent):
        old = Document.read(path) if target.exists() else Document(path, "")
        text, line = _with_case(old, case)
        if len(data := text.encode(old.encoding)) > MOST_MB * 1024 * 1024:
            raise UsageError(f"{path} would be over {MOST_MB} MB. Name another file.")
        replace_file(target, data, partial(_keep_access, target))
    return line


def _with_case(old: Document, case: dict[str, Any]) -> tuple[str, int]:
    newline = "\r\n" if "\r\n" in old.text else "\n"
    text = re.sub(r"^tests: *\[ *\]", "tests:", old.text, flags=re.MULTILINE)
    text += newline if text and not text.endswith("\n") else ""
    if old.content is None:
        text += f"version: 1{newline}tests:{newline}"
    elif isinstance(old.content, dict) and old.content.keys() <= {"version", "defaultTest"}:
        text += f"tests:{newline}"
    old = Document(old.path, text)
    is_empty = isinstance(old.content, dict) and old.content.get("tests") == ""
    count = 0 if is_empty else len(_cases(old))
    rows, tests = text.split("\n"), old.lines["tests",]
    later = (line for key, line in old.lines.items() if len(key) == 1 and line > tests)
    end = min(later, default=len(rows)) - 1
    dashes = (re.match(r" *(?=-(?:\s|$))", row) for row in rows[tests:end])
    indent = next((dash[0] for dash in dashes if dash), "")
    entry = ["", *(indent + row if row else "" for row in to_yaml([case]).splitlines())]
    rows[end:end] = [row + newline[:-1] for row in entry]
    try:
        return (text := "\n".join(rows)), _cases(Document(old.path, text))[count].line
    except (UsageError, IndexError):
        raise UsageError(
            f"A case cannot be added to {old.path} as it is laid out. "
            "Begin each of its tests with `- ` on a line of its own, or name another file."
        ) from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder. A lock on the file itself would be lost when the file is replaced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _keep_access(path: Path, descriptor: int) -> None:
    """Give the replacement file the mode and owner of the file at `path`.

    If there is no such file, the new one stays private, as it holds chat text.
    """
    with suppress(FileNotFoundError, PermissionError):
        old = path.stat()
        os.fchmod(descriptor, old.st_mode & 0o777)
        os.fchown(descriptor, old.st_uid, old.st_gid)
