"""The message as the host describes it in `input.json`, and who is asking and may do what."""

from collections.abc import Container
from dataclasses import dataclass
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

from agent_entry.runtime.api import ApiError, HostApi
from agent_entry.runtime.channel import parse_input
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.settings import Settings, describe

API_SECONDS = 1.5

MEMBER_PERMISSIONS = ("prompt", "prefs.get", "media.receive", "media.send")
ALL_PERMISSIONS = (
    *MEMBER_PERMISSIONS,
    *("stop", "compact", "clear", "prefs.set", "media.purge", "tts.synthesize"),
    *("tasks.list", "tasks.create", "tasks.pause", "tasks.resume", "tasks.delete"),
    *("config.get", "config.set", "permissions.get", "permissions.set"),
    *("roles.list", "roles.grant", "roles.revoke"),
    *("spaces.list", "spaces.rename", "spaces.delete"),
    *("mutes.list", "mutes.mute", "mutes.unmute"),
)
ROLE_DEFAULTS = {"admin": ALL_PERMISSIONS, "system": ALL_PERMISSIONS, "member": MEMBER_PERMISSIONS}


def _or_none(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


def _plausible(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9999:
        raise ValueError("the timestamp is out of range")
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

    id: Lenient[int] = Field(None, exclude=True)
    role: str
    content: str
    created_at: Lenient[Moment] = None
    attachments: Lenient[list[Lenient[Attachment]]] = None


class Speaker(_Record):
    """An entry of HISTORY_SPEAKERS: a caller, noted just before the host stored their message."""

    at: Moment
    id: Lenient[str] = None
    name: Lenient[str] = None
    # That run's SCHEDULED_TASK.
    task: Lenient[str] = None


class Recalled(_Record):
    """An entry of RECALLED_MESSAGES: an older message, or the part of it that matches."""

    id: int
    role: str
    content: str
    created_at: Moment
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

    def without_messages(self, ids: Container[int | None]) -> "Payload":
        rows = {"messages": self.messages, "anchor_messages": self.anchor_messages}
        kept = {name: [one for one in rows[name] if not one or one.id not in ids] for name in rows}
        return self.model_copy(update=kept)


def parse_payload(data: bytes) -> Payload:
    return check_payload(parse_input(data))


def check_payload(document: Any) -> Payload:
    try:
        return Payload.model_validate(document)
    except ValidationError as error:
        field, problem = describe(error)
        subject = f"The field '{field}' of input.json" if field else "input.json"
        raise EntryError(f"{subject} is unusable: {problem}. Correct the payload.") from None


@dataclass(frozen=True)
class Caller:
    id: str
    name: str | None
    role: str
    space: str
    permissions: tuple[str, ...]
    permissions_source: str


@dataclass(frozen=True)
class Roster:
    """The space's members, caller first. Without a source it holds the caller alone."""

    members: list[Member]
    source: str | None
    unreadable: int = 0


def identify(payload: Payload, settings: Settings) -> tuple[Caller, Roster, list[Notice]]:
    """Return the caller, the roster, and a notice if a request to the host failed."""
    caller_id = payload.caller_id or settings.caller_id
    space = payload.space_id or settings.space_id
    host = _HostLookup(settings, caller_id, space)
    permissions, source = _permissions(payload, settings, host)
    caller = Caller(
        caller_id, payload.author_name, payload.caller_role, space, tuple(permissions), source
    )
    return caller, _roster(caller, *_member_rows(caller, payload, settings, host)), host.notices


class _HostLookup:
    def __init__(self, settings: Settings, caller_id: str, space: str) -> None:
        self.notices: list[Notice] = []
        self._api = None
        if settings.api_url:
            self._api = HostApi(
                settings.api_url,
                caller_id,
                space,
                secret=settings.api_secret,
                token=settings.caller_token,
                socket_path=settings.api_socket,
                timeout=API_SECONDS,
            )

    def ask(self, path: str, key: str) -> list[Any] | None:
        if self._api is None:
            return None
        try:
            answer = self._api.request("GET", path)
            if isinstance(answer, dict) and isinstance(answer.get(key), list):
                return list(answer[key])
            problem = f"the reply has no list of {key}"
        except ApiError as error:
            problem = str(error)[:200]
        self.notices.append(
            Notice(
                f"GET /api{path} failed ({problem}). Check API_URL and API_SOCKET.",
                code="host_api_failed",
            )
        )
        self._api = None  # Do not wait again for a host that is down.
        return None


def _permissions(payload: Payload, settings: Settings, host: _HostLookup) -> tuple[list[str], str]:
    if payload.caller_permissions is not None:
        return payload.caller_permissions, "payload callerPermissions"
    if settings.caller_permissions is not None:
        return settings.caller_permissions, "CALLER_PERMISSIONS"
    if (granted := host.ask("/whoami", "permissions")) is not None:
        return [name for name in granted if isinstance(name, str)], "GET /api/whoami"
    return list(ROLE_DEFAULTS.get(payload.caller_role, ())), "role defaults"


def _member_rows(
    caller: Caller, payload: Payload, settings: Settings, host: _HostLookup
) -> tuple[list[Any], str | None]:
    if payload.members is not None:
        return payload.members, "payload members"
    if settings.space_members is not None:
        return settings.space_members, "SPACE_MEMBERS"
    # Asking without the permission would put a warning in the host's log on every message.
    if "roles.list" in caller.permissions and (rows := host.ask("/roles", "roles")) is not None:
        return rows, "GET /api/roles"
    return [], None


def _roster(caller: Caller, rows: list[Any], source: str | None) -> Roster:
    by_id: dict[str, Member] = {}
    unreadable = 0
    for row in rows:
        try:
            member = Member.model_validate(row)
        except ValidationError:
            unreadable += 1
        else:
            by_id.setdefault(member.id, member)
    stored = by_id.pop(caller.id, None)
    name = (stored and stored.name) or caller.name
    # A stored role can lag behind the one that the host resolved for this message.
    first = Member.model_construct(id=caller.id, name=name, role=caller.role)
    return Roster([first, *by_id.values()], source, unreadable)
