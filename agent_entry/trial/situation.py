"""What belongs to one message, as against the project. It is also the `vars` of a test case."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from agent_entry.trace.records import Count


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


def _iso(value: Any) -> Any:
    """pydantic would take a bare year for seconds since 1970."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        if 1970 <= moment.year < 9999:
            return moment
    except (ValueError, TypeError):
        pass
    raise ValueError("it should be a time such as 2026-03-10 18:30")


Time = Annotated[datetime, BeforeValidator(_iso)]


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
    attachments: list[File] = []


class Output(Strict):
    """What a shell command gave. In a file, plain text stands for one that succeeded."""

    output: str
    failed: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"output": value} if isinstance(value, str) else value


class Situation(Strict):
    """Whatever is None is as the project has it today."""

    message: str | None = None
    task: Count | None = None
    space: str | None = None
    caller: str | None = None
    name: str | None = None
    role: str | None = None
    now: Time | None = None
    history: list[Said] | None = None
    reply_to: list[Said] = []
    attachments: list[File] = []
    # What only a running host knows: the text that extensions added, and the programs denied.
    extensions: str = ""
    denied: list[str] = []
    commands: dict[str, Output] = {}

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
