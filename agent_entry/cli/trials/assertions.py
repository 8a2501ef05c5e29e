"""Assertions about a sample. `blame` looks for the cause of one; a test case lists several."""

import posixpath
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from typing import Any, Self

from pydantic import Field, ValidatorFunctionWrapHandler, field_validator, model_validator

from agent_entry.cli.documents import Strict
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.judge import NoRuling, Ruling, judge
from agent_entry.cli.trials.sample import Sample
from agent_entry.cli.trials.scheduler import Scheduler
from agent_entry.runtime import matching
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.files import Unreadable
from agent_entry.runtime.text import decode
from agent_entry.runtime.trial.hooks import TOOLS, matches

RUBRIC = "llm-rubric"

_OF_TEXT: dict[str, Callable[[str, str], bool]] = {
    "equals": matching.equals,
    "contains": matching.contains,
    "icontains": partial(matching.contains, any_case=True),
    "regex": matching.has_match,
}
_OF_LISTS = ("contains-any", "contains-all", "icontains-any", "icontains-all")
_OF_PROMPT = ("layer-included", "prompt-contains")
_OF_FILES = ("file-contains", "file-changed")
TYPES = (*_OF_TEXT, *_OF_LISTS, RUBRIC, "tool-used", *_OF_FILES, *_OF_PROMPT)

_JAVASCRIPT_REGEX = re.compile(r"/((?:\\.|[^/\\])+|.+(?=/g?ig?$))/([gimsu]{1,5})")


class Assertion(Strict):
    type: str
    # A list only for the types that end in -any or -all.
    value: str | list[str]
    path: str | None = Field(None, exclude_if=lambda path: path is None)

    @field_validator("type")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name.removeprefix("not-") not in TYPES:
            raise ValueError(f"'{name}' is not one of {', '.join(TYPES)}, with or without not-")
        return name

    @field_validator("value", mode="wrap")
    @classmethod
    def _is_text(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if not all(isinstance(one, str) for one in (value if isinstance(value, list) else [value])):
            raise ValueError("it should be text. Put it in quotes")
        return validate(value)

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if isinstance(self.value, list) and not self.takes_a_list:
            raise ValueError(
                "value: it should be text. Put it in quotes, or use a type such as contains-any"
            )
        if not (self.values and all(map(str.strip, self.values))) and self._test != "equals":
            raise ValueError("its value is empty")
        if (self._test == "file-contains") != bool(self.path) or "*" in (self.path or ""):
            raise ValueError(
                "file-contains needs the `path` of one file, and no other type has one"
            )
        if any("\b" in value for value in self.values):
            raise ValueError(r"\b in double quotes is a backspace. For a word boundary, use regex")
        try:
            _checked(self.values[0] if self._test == "regex" else "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"its value is not a regular expression ({error})") from None
        return self

    def __str__(self) -> str:
        quoted = ", ".join(f'"{value.rstrip(chr(10))}"' for value in self._as_written)
        return " ".join(filter(None, (self.type, self.path, quoted)))

    @property
    def _test(self) -> str:
        return self.type.removeprefix("not-")

    @property
    def _as_written(self) -> list[str]:
        if isinstance(self.value, list):
            return self.value
        if not self.takes_a_list:
            return [self.value]
        # The comma in 1,000 is not a separator.
        return list(filter(None, map(str.strip, re.split(r"\n|,(?!(?<=\d,)\d{3}\b)", self.value))))

    @property
    def values(self) -> list[str]:
        """The texts or the pattern to look for."""
        return [_as_meant(self.value)] if self._test == "regex" else self._as_written

    @property
    def takes_a_list(self) -> bool:
        return self._test in _OF_LISTS

    @property
    def _is_of_text(self) -> bool:
        return self._test in _OF_TEXT or self.takes_a_list

    @property
    def needs_model(self) -> bool:
        return self._test not in _OF_PROMPT

    def is_in(self, text: str) -> bool:
        """Return whether a text other than a reply, such as a layer, matches the value."""
        return self._is_of_text and any(map(self._finds, matching.spellings(text)))

    def check(self, sample: Sample, scheduler: Scheduler, spec: RunSpec) -> Ruling:
        if self._test == RUBRIC:
            ruling = judge(scheduler, spec, sample, self.values[0])
            return ruling._replace(holds=ruling.holds == (self.type == RUBRIC))
        try:
            holds = scheduler.in_main_thread(partial(self.holds, sample))
        except matching.SlowRegex as error:
            raise NoRuling(str(error)) from None
        if holds and self._test in _OF_FILES:
            self._require_commands_run(sample)
        is_masked = "reply_secret" in [one.code for one in sample.report.notices]
        if holds and is_masked and self.type != self._test and self._is_of_text:
            raise NoRuling(f"{self} could not be checked, as a secret was removed from the reply.")
        # Only a notice: the name may rightly be unknown, if the thing was deleted or never made.
        if doubt := self._unknown_name(sample):
            scheduler.notices[doubt] = None
        return Ruling(holds, "" if holds else self._why_excluded(sample))

    def _why_excluded(self, sample: Sample) -> str:
        named = (layer for layer in sample.report.layers if matches(layer.id, self.values[0]))
        return next((layer.reason for layer in named), "") if self.type == "layer-included" else ""

    def holds(self, sample: Sample) -> bool:
        """Return whether the assertion is true of the sample. For a rubric, use `check`."""
        value, report = self.values[0], sample.report
        match self._test:
            case "tool-used":
                found = _used(sample, value)
            case "layer-included":
                found = any(layer.sent and matches(layer.id, value) for layer in report.layers)
            case "prompt-contains":
                prompts = (*matching.spellings(report.system), *matching.spellings(report.user))
                found = any(matching.contains(prompt, value) for prompt in prompts)
            case "file-contains":
                found = matching.contains(self._file(sample) or "", value)
            case "file-changed":
                found = any(_covers(value, path) for path in sample.files_changed)
            case _:
                found = self._finds(sample.reply)
        return found == (self.type == self._test)

    def _finds(self, text: str) -> bool:
        test, _, how_many = self._test.partition("-")
        found = (
            _OF_TEXT[test](text, value) or (test != "equals" and _finds_as_regex(text, value))
            for value in self.values
        )
        return any(found) if how_many == "any" else all(found)

    def _file(self, sample: Sample) -> str | None:
        path, workspace = _in_workspace(self.path or ""), sample.workspace
        if workspace is None or not workspace.exists(path):
            return None
        try:
            return decode(workspace.read_whole(path).data).text
        except Unreadable as error:
            raise NoRuling(f"{path} could not be checked. {error.why.cause}") from None

    def _require_commands_run(self, sample: Sample) -> None:
        """Raise `NoRuling` if a shell command that names the file was not run.

        In production, that command might have changed the file.
        """
        pattern = self.path or self.values[0]
        turns = (*sample.earlier, sample) if self.path else (sample,)
        name = posixpath.basename(pattern)
        for call in (call for turn in turns for call in turn.tools if call.handling == "not_run"):
            words = re.findall(r"[^\s'\"<>|;&()=]+", call.command)
            # A word may also be its folder, a glob, or its name after a `cd`.
            if any(_covers(pattern, w) or _covers(w, pattern) or (w == name) for w in words):
                raise NoRuling(
                    f"{pattern} could not be checked, as a command that names it was not run. "
                    "Add --shell to run it in the image."
                )

    def _unknown_name(self, sample: Sample) -> Notice | None:
        value, ids = self.values[0], [layer.id for layer in sample.report.layers]
        if self.type == "not-layer-included" and not any(matches(one, value) for one in ids):
            return Notice(
                f"No layer, sent or not, is named '{value}'. Check the name.", code="unknown_layer"
            )
        if self.type == "not-file-contains" and self._file(sample) is None:
            return Notice(f"The workspace has no {self.path}. Check the name.", code="unknown_file")
        is_one_path = self.type == "not-file-changed" and not re.search(r"[*?[]", value)
        if is_one_path and sample.workspace and not sample.workspace.exists(_in_workspace(value)):
            return Notice(f"The workspace has no {value}. Check the name.", code="unknown_file")
        if self.type == "not-tool-used" and re.match(rf"(?i)({'|'.join(TOOLS)})[,_]", value):
            tools = ", ".join(TOOLS)
            return Notice(f"'{value}' is not a tool. Give one of: {tools}.", code="unknown_tool")
        return None


def _as_meant(regex: Any) -> str:
    """Return the regex that the author meant, converting JavaScript's `/pattern/flags`.

    YAML reads `\\b` in double quotes as a backspace, and ends a layer scalar with a line break.
    Both are undone.
    """
    pattern = str(regex).replace("\b", r"\b").rstrip("\n")
    if literal := _JAVASCRIPT_REGEX.fullmatch(pattern):
        return f"(?{literal[2].replace('g', 'u')}){literal[1]}"
    return pattern


def _finds_as_regex(text: str, value: str) -> bool:
    """Match a value such as `/miles/i` as a regex, even if the assertion's type is not `regex`."""
    with suppress(re.error, OverflowError, RecursionError):
        if value.endswith("i") and (regex := _as_meant(value)) != value:
            return matching.has_match(text, _checked(regex))
    return False


def _checked(regex: str) -> str:
    if re.search(r"\[\^?\[:\w+:\]", regex):
        raise re.error(r"Python has no classes such as [:digit:]. Write \d or a range")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # About a future meaning of `[[a]`.
        return re.compile(regex).pattern


def _used(sample: Sample, value: str) -> bool:
    if (name := value.strip().lower()) in TOOLS:
        return any(call.name.lower() == name for call in sample.tools)
    commands = (*sample.commands, *(call.command for call in sample.tools))
    return any(call.name.lower() == name for call in sample.tools) or any(
        matching.contains(command, value, any_case=True, word_start=True) for command in commands
    )


def _in_workspace(path: str) -> str:
    return posixpath.normpath(re.sub(r"^(/|\.mercury/)?spaces/[^/]+/|^/", "", path.strip()))


def _covers(pattern: str, path: str) -> bool:
    """Return whether a path matches a pattern.

    A folder matches everything inside it, and `**/` also matches zero folders.
    """
    pattern, path = (
        matching.normalized(_in_workspace(one), any_case=True) for one in (pattern, path)
    )
    globs = (pattern, pattern.replace("**/", ""), f"{pattern}/*")
    return pattern in (path, ".") or any(fnmatch(path, glob) for glob in globs)
