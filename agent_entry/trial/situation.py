"""What belongs to one message, as against the project. It is also the `vars` of a test case."""

import posixpath
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agent_entry.documents import Strict as Strict
from agent_entry.documents import Time as Time
from agent_entry.trace.records import Count


def _inside_the_workspace(path: str) -> str:
    plain = posixpath.normpath(path)
    if plain.split("/")[0] in ("", ".", "..") or "\0" in plain:
        raise ValueError("a file's path begins inside the workspace, as knowledge/fees.md does")
    return plain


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
    at: Time | None = None
    attachments: list[File] = Field([])


class Output(Strict):
    """What a shell command gave. In a file, plain text stands for one that succeeded."""

    output: str
    failed: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"output": value} if isinstance(value, str) else value


class Variables(Strict):
    """Whatever is None is as the project has it today."""

    message: str | None = None
    # Its id, or its name.
    task: Count | str | None = Field(None, union_mode="left_to_right")
    space: str | None = None
    caller: str | None = None
    name: str | None = None
    role: str | None = None
    now: Time | None = None
    history: list[Said] | None = None
    reply_to: list[Said] = Field([])
    attachments: list[File] = Field([])
    # What only a running host knows: the text that extensions added, and the programs denied.
    extensions: str = ""
    denied: list[str] = Field([])
    # For a message that stands for a task which the project may no longer have: the task's name.
    scheduled: str = ""
    commands: dict[str, Output] = Field({})
    # The text of files to lay over the workspace's own.
    files: dict[Annotated[str, AfterValidator(_inside_the_workspace)], str] = Field({})


class Situation(Variables):
    """Variables that are enough for a run."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.task is not None and (self.message is not None or self.caller):
            raise ValueError("a task has its own message and caller, so leave those out")
        if self.task is None and not (self.message or "").strip() and not self.attachments:
            raise ValueError("it needs a message, or a task")
        return self


def in_zone(moment: datetime, zone: tzinfo) -> datetime:
    """A time written without an offset is on the bot's own clock."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def payload_rows(rows: list[Said], now: datetime, zone: tzinfo) -> list[dict[str, Any]]:
    """The host times every row, so those without a time are put in the last few minutes."""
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
