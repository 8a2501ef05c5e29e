"""`space.yaml`: a space's rows in the host's database, and the host's rules for them.

A value that the host would refuse is reported but still read, so that the rest can be checked.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agent_entry.cli.documents import Strict, Time
from agent_entry.cli.project.run_vars import WorkspacePath
from agent_entry.runtime.early_settings import find_zone
from agent_entry.runtime.notices import Notice

MOST_PREFERENCES = 50

_MOST_PREFERENCE_CHARS = 500
_PREFERENCE_KEY = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_CONFIG_VALUES = {
    "context.mode": ("context|clear", "context or clear"),
    "context.window_size": ("[0-9]+", "a whole number"),
    "context.reply_chain_depth": ("[0-9]+", "a whole number"),
    "agent-entry.persona_exclusive": ("true|false", "true or false"),
}
# From the day of the week back to the seconds, which are optional.
_CRON_RANGES = ((0, 7), (1, 12), (1, 31), (0, 23), (0, 59), (0, 59))
_CRON_WORDS = re.compile(
    r"[/#]0*[1-9]\d*|(?i:sun|mon|tue|wed|thu|fri|sat|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
)


def blank_as(empty: Any) -> BeforeValidator:
    """Return a validator that turns a blank or null YAML value into `empty`.

    The parser reads a key with nothing after it as an empty string.
    """
    return BeforeValidator(lambda value: empty if value in ("", "~", "null") else value)


def _text_as(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class SpaceMember(Strict):
    name: str | None = None
    role: str = "member"


class Task(Strict):
    """A scheduled task. A field that is None keeps the value that the bot's task has."""

    prompt: str
    active: bool = True
    cron: Annotated[str | None, blank_as(None)] = None
    at: Annotated[str | None, blank_as(None)] = None
    timezone: Annotated[str | None, blank_as(None)] = None
    silent: bool | None = None
    created_by: Annotated[str | None, blank_as(None)] = None


class Message(Strict):
    role: Literal["user", "assistant", "ambient"]
    content: str
    at: Time


class SpaceFile(Strict):
    """A space's rows in the host's database. A section that is None is left to the host."""

    version: Literal["1"]
    preferences: Annotated[dict[str, str] | None, blank_as({})] = None
    config: Annotated[dict[str, str] | None, blank_as({})] = None
    # Keyed by member id or task name. A plain string is the member's role, or the task's prompt.
    members: Annotated[dict[str, Annotated[SpaceMember, _text_as("role")]] | None, blank_as({})] = (
        None
    )
    tasks: Annotated[dict[str, Annotated[Task, _text_as("prompt")]] | None, blank_as({})] = None
    history: Annotated[list[Message], blank_as([])] = Field([])
    remove_preferences: Annotated[list[str], blank_as([])] = Field([])
    remove_tasks: Annotated[list[str], blank_as([])] = Field([])
    remove_files: Annotated[list[WorkspacePath], blank_as([])] = Field([])

    @model_validator(mode="after")
    def _keeps_or_removes(self) -> Self:
        for section in ("preferences", "tasks"):
            for key in getattr(self, f"remove_{section}"):
                if key in (getattr(self, section) or ()):
                    raise ValueError(f"'{key}' is in both {section} and remove_{section}. Keep one")
        return self


def preference_refusals(key: str, value: str) -> Iterator[Notice]:
    if not _PREFERENCE_KEY.fullmatch(key):
        yield Notice(
            f"The host refuses '{key}' as the key of a preference.",
            "Use up to 64 lower-case letters, digits, dots, hyphens and underscores.",
        )
    if not value.strip():
        fix = "Write one or, to delete the preference, list it under remove_preferences."
        yield Notice(f"The preference '{key}' has no value.", fix)
    # JavaScript counts an emoji as two characters.
    if (length := len(value.encode("utf-16-le", "replace")) // 2) > _MOST_PREFERENCE_CHARS:
        yield Notice(
            f"The preference '{key}' has {length:,} characters, and the host allows "
            f"{_MOST_PREFERENCE_CHARS}.",
            "Shorten it, or move it to the space's AGENTS.md.",
        )


def config_refusals(key: str, value: str) -> Iterator[Notice]:
    if key in _CONFIG_VALUES and not re.fullmatch(_CONFIG_VALUES[key][0], value):
        yield Notice(f"The host refuses '{value}' for {key}.", f"Give {_CONFIG_VALUES[key][1]}.")


def task_refusals(name: str, task: Task) -> Iterator[Notice]:
    if not task.prompt.strip():
        yield Notice(f"The task '{name}' has no prompt.", "Write one.")
    if task.cron and task.at:
        yield Notice(f"The task '{name}' has both cron and at.", "Keep one.")
    if task.cron and not _is_cron(task.cron):
        yield Notice(
            f"The cron of the task '{name}' is not a schedule.",
            "Give the minute, hour, day, month and weekday, as in '30 9 * * 1'.",
        )
    if task.timezone and not find_zone(task.timezone, "")[0]:
        yield Notice(
            f"The timezone of the task '{name}' is unknown.", "Use a name such as Europe/Paris."
        )


def _is_cron(text: str) -> bool:
    fields = [_CRON_WORDS.sub("", field) for field in text.split()]
    if len(fields) not in (5, 6):
        return bool(re.fullmatch("@[a-z]+", text))
    return all(
        re.fullmatch(r"[0-9*?,()HLW-]*", field)
        and all(low <= int(number) <= high for number in re.findall(r"\d{1,9}", field))
        for field, (low, high) in zip(reversed(fields), _CRON_RANGES, strict=False)
    )
