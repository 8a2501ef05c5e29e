"""The files of a profile's folder: Mercury's manifest, and our `space.yaml` for each space."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from agent_entry.cli.documents import Strict, Time

MANIFEST = "mercury-profile.yaml"
SPACES, SPACE_FILE = "spaces", "space.yaml"


def _blank_as(empty: Any) -> BeforeValidator:
    """Return a validator that turns a blank or null YAML value into `empty`.

    The parser reads a key with nothing after it as an empty string.
    """
    return BeforeValidator(lambda value: empty if value in ("", "~", "null") else value)


def _text_as(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Extension(BaseModel):
    name: str = Field(pattern=r"^[^/.][^/]*$")
    source: str

    @property
    def is_local(self) -> bool:
        """Whether the source is a relative path. The host copies only such extensions."""
        return self.source.startswith(("./", "../"))


class Variable(BaseModel):
    key: str
    required: bool = False
    default: str | None = None


class Manifest(BaseModel, extra="allow"):
    """Mercury's profile manifest. Unknown keys are allowed, as a later host may define more."""

    name: str = Field(pattern="^[a-z0-9-]+$")
    description: str = ""
    version: str = ""
    agents_md: Annotated[str | None, _blank_as(None)] = None
    profile_prompt: Annotated[str | None, _blank_as(None)] = None
    member_permissions: Annotated[list[str] | None, _blank_as(None)] = None
    extensions: Annotated[list[Extension], _blank_as([])] = []
    capabilities: Annotated[list[str], _blank_as([])] = []
    env: Annotated[list[Variable], _blank_as([])] = []
    defaults: Annotated[dict[str, Any], _blank_as({})] = {}


class Member(Strict):
    name: str | None = None
    role: str = "member"


class Task(Strict):
    prompt: str
    cron: str | None = None
    at: str | None = None
    active: bool = True
    created_by: str | None = None


class Message(Strict):
    role: Literal["user", "assistant", "ambient"]
    content: str
    at: Time


class SpaceFile(Strict):
    """A space's rows in the host's database. A section that is None is left to the host."""

    version: Literal["1"]
    preferences: Annotated[dict[str, str] | None, _blank_as({})] = None
    config: Annotated[dict[str, str] | None, _blank_as({})] = None
    # Keyed by member id or task name. A plain string is the member's role, or the task's prompt.
    members: Annotated[dict[str, Annotated[Member, _text_as("role")]] | None, _blank_as({})] = None
    tasks: Annotated[dict[str, Annotated[Task, _text_as("prompt")]] | None, _blank_as({})] = None
    history: Annotated[list[Message], _blank_as([])] = Field([])
