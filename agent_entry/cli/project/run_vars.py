"""The inputs that belong to one message, not to the project. These are a test case's `vars`."""

import posixpath
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agent_entry.cli.documents import Strict, Time
from agent_entry.cli.traces.schema import Count


def _inside_the_workspace(path: str) -> str:
    plain = posixpath.normpath(path)
    if plain.split("/")[0] in ("", ".", "..") or "\0" in plain:
        raise ValueError("give a relative path inside the workspace, such as knowledge/fees.md")
    return plain


WorkspacePath = Annotated[str, AfterValidator(_inside_the_workspace)]


class File(Strict):
    path: str
    type: str | None = None
    mime: str | None = None
    filename: str | None = None
    size: Count | None = None

    def in_payload(self) -> dict[str, Any]:
        return self.model_dump() | {"mimeType": self.mime, "sizeBytes": self.size}


class Said(Strict):
    role: Literal["user", "assistant", "ambient"]
    content: str
    caller: str | None = None
    name: str | None = None
    # The task whose prompt this is.
    scheduled: str | None = None
    at: Time | None = None
    attachments: list[File] = Field([])


class CommandOutput(Strict):
    """A shell command's output. In a test file, a plain string means that it succeeded."""

    output: str
    failed: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"output": value} if isinstance(value, str) else value


class Variables(Strict):
    """The `vars` of a test case. A field that is None takes the project's current value."""

    message: str | None = None
    # The task's id or name.
    task: Count | str | None = Field(None, union_mode="left_to_right")
    space: str | None = None
    caller: str | None = None
    name: str | None = None
    role: str | None = None
    now: Time | None = None
    history: list[Said] | None = None
    # Messages from before the history, to be searched, and those that a recorded run found.
    older: list[Said] = Field([])
    recalled: list[Said] = Field([])
    reply_to: list[Said] = Field([])
    attachments: list[File] = Field([])
    # What only a running host knows: the text that extensions added, and the programs denied.
    extensions: str = ""
    denied: list[str] = Field([])
    # The task's name, if the message replays a task that the project may no longer have.
    scheduled: str = ""
    commands: dict[str, CommandOutput] = Field({})
    # The text of files to lay over the workspace's own.
    files: dict[WorkspacePath, str] = Field({})


class Situation(Variables):
    """Variables that are complete enough for a run: they have a message, attachments or a task."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.task is not None and (self.message is not None or self.caller):
            raise ValueError("a task has its own message and caller, so leave those out")
        if self.task is None and not (self.message or "").strip() and not self.attachments:
            raise ValueError("it needs a message, or a task")
        return self


def in_zone(moment: datetime, zone: tzinfo) -> datetime:
    """Convert a time to UTC. A time without an offset is taken to be in `zone`, the bot's."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def payload_rows(rows: list[Said], now: datetime, zone: tzinfo) -> list[dict[str, Any]]:
    """Convert history rows to the payload's format.

    The host timestamps every row, so a row without a time gets one in the last few minutes.
    """
    return [
        {
            "role": row.role,
            "content": row.content,
            "createdAt": round(
                in_zone(row.at or now - timedelta(minutes=len(rows) - index), zone).timestamp()
                * 1e3
            ),
            "attachments": [file.in_payload() for file in row.attachments],
        }
        for index, row in enumerate(rows)
    ]
