"""The message, as the host describes it in `input.json`."""

from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from agent_entry.errors import EntryError
from agent_entry.settings import describe
from agent_entry.text import decode, parse_json


def _or_none(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


def _plausible(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("nobody spoke then")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_plausible)]
T = TypeVar("T")
# An invalid row or field must not fail the run. It becomes None, and a lost row is reported.
Lenient = Annotated[T | None, WrapValidator(_or_none)]


class _Record(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, coerce_numbers_to_str=True, defer_build=True
    )


class Attachment(_Record):
    path: str
    type: Lenient[str] = None
    mime_type: Lenient[str] = None
    filename: Lenient[str] = None
    size_bytes: Lenient[int] = None


class Row(_Record):
    """A stored chat message."""

    role: str
    content: str
    created_at: Lenient[Moment] = None
    attachments: Lenient[list[Lenient[Attachment]]] = None


class Speaker(_Record):
    """An entry of HISTORY_SPEAKERS: a caller, noted just before the host stored their message."""

    at: Moment
    id: Lenient[str] = None
    name: Lenient[str] = None


class Preference(_Record):
    key: str
    value: str


class Member(_Record):
    id: str = Field(min_length=1, validation_alias=AliasChoices("platformUserId", "id"))
    name: Lenient[str] = Field(None, validation_alias=AliasChoices("name", "displayName"))
    role: Lenient[str] = None


class Payload(_Record, extra="allow"):
    prompt: str
    space_workspace: str = Field(min_length=1)
    space_id: str = ""
    caller_id: str = ""
    caller_role: str = "member"
    caller_permissions: list[str] | None = None
    author_name: Lenient[str] = None
    messages: list[Lenient[Row]] = []
    anchor_messages: list[Lenient[Row]] = []
    attachments: list[Lenient[Attachment]] = []
    preferences: list[Lenient[Preference]] = []
    members: list[Any] | None = None
    extra_env: dict[str, Any] = Field({}, repr=False)
    claimed_env_sources: Any = None
    nonce: str = ""

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        return {name: value for name, value in fields.items() if value is not None}


def parse_payload(data: bytes) -> Payload:
    try:
        return Payload.model_validate(parse_json(decode(data).text))
    except ValidationError as error:
        field, problem = describe(error)
        subject = f"The field '{field}' of input.json" if field else "input.json"
        raise EntryError(f"{subject} is unusable: {problem}. Correct the payload.") from None
    except ValueError as error:
        raise EntryError(f"input.json is not valid JSON ({error}). Correct the payload.") from None
