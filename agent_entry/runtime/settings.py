"""A run's validated settings. The `machine` module lists the variables and reads them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    AliasGenerator,
    BaseModel,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ValidationError,
)
from pydantic_core import core_schema
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.machine import PREFIX, Machine, commas, malformed, spellings
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import parse_json

# No variable can have this name.
_MACHINE = "=machine"
_AS_IT_IS = GetPydanticSchema(lambda kind, _handler: core_schema.is_instance_schema(kind))
_DAY_MS = 86_400_000
# The fallback for each of these when it is malformed. Guessing a TTL could delete traces.
_TRACING_FALLBACKS: dict[str, tuple[object, str]] = {
    "TRACE_RUNS": (False, "No trace is written."),
    "TRACE_TTL_DAYS": (math.inf, "No trace is removed."),
}


def _from_json(value: str) -> Any:
    try:
        return parse_json(value)
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


Json = BeforeValidator(_from_json)
CommaList = Annotated[list[str], BeforeValidator(commas)]
Trimmed = BeforeValidator(str.strip)
AnyCase = BeforeValidator(lambda value: value.strip().lower())
Switch = Annotated[bool, Trimmed]


class Model(BaseModel, frozen=True, str_strip_whitespace=True, defer_build=True):
    """One model of the chain."""

    provider: str = Field(min_length=1)
    model: str = Field(min_length=1)
    tools: bool = True
    vision: bool = Field(True, exclude=True)

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}"


class Capabilities(BaseModel, defer_build=True):
    tools: bool = True
    vision: bool = True
    # Only skills ask for these.
    audio_input: bool = True
    audio_output: bool = True
    extended_thinking: bool = True


class Fingerprint(BaseModel, defer_build=True):
    """Identifies one part of the host's text without repeating it."""

    bytes: int = Field(gt=0)
    sha256: str


def _spellings(field: str) -> AliasChoices:
    return AliasChoices(_MACHINE) if field == "machine" else AliasChoices(*spellings(field.upper()))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        alias_generator=AliasGenerator(validation_alias=_spellings),
        case_sensitive=True,
        enable_decoding=False,
        validate_default=False,
        protected_namespaces=(),
        frozen=True,
    )

    # Who is asking, and how to reach the host
    caller_id: str = ""
    space_id: str = ""
    caller_token: str = Field("", repr=False)
    caller_permissions: CommaList | None = None
    space_members: Annotated[list[Any] | None, Json] = None
    history_speakers: Annotated[list[Any] | None, Json] = None
    scheduled_task: Annotated[str, Trimmed] = ""
    api_url: str = ""
    api_socket: str = ""
    api_secret: str = Field("", repr=False)

    # The prompt
    bot_username: str = "mercury"
    override_pi_system_prompt: Switch = False
    ext_system_prompt: str = ""
    host_prompt_parts: Annotated[dict[str, Fingerprint] | None, Json] = None
    persona_exclusive: Switch = False
    context_drift: Annotated[Literal["notice", "refuse", "approved"], AnyCase] = "notice"
    member_notes: Annotated[Literal["all", "mentioned", "caller"], AnyCase] = "all"
    prompt_order: Annotated[Literal["default", "cache"], AnyCase] = "default"
    tz: str = ""
    default_timezone: str = ""

    # Models
    model_chain: Annotated[list[Model], Field(min_length=1), Json] = []
    model_chain_capabilities: Annotated[list[Capabilities], Json] = []
    model_provider: Annotated[str, Trimmed] = "anthropic"
    model: Annotated[str, Trimmed] = "claude-opus-4-8"
    model_providers: Annotated[dict[str, dict[str, Any]], Json] = Field({}, repr=False)
    model_retry_max_per_leg: int = Field(2, ge=0, le=100)
    model_chain_budget_ms: int = Field(120_000, ge=0, le=_DAY_MS)
    model_stall_ms: int | None = Field(None, gt=0, le=_DAY_MS)
    max_run_turns: int | None = Field(None, gt=0)
    max_run_cost_usd: float | None = Field(None, gt=0, allow_inf_nan=False)

    # The container
    machine: Annotated[Machine, _AS_IT_IS]
    agent_entry_commit: str = ""
    container_name: str = ""
    container_timeout_ms: int | None = Field(None, gt=0, le=_DAY_MS)

    # Traces
    trace_runs: Switch = False
    trace_ttl_days: float = Field(7, gt=0, allow_inf_nan=False)

    @classmethod
    def load(cls, environ: Mapping[str, str]) -> Self:
        return cls._checked(Machine.read(environ), leave_out=set())

    @classmethod
    def for_run(cls, machine: Machine) -> tuple[Self, list[Notice]]:
        """Like `load`, but a malformed tracing setting gives a notice instead of an error."""
        fallbacks: dict[str, object] = {}
        notices: list[Notice] = []
        while True:
            try:
                settings = cls._checked(machine, leave_out=set(map(str.upper, fallbacks)))
                return settings.model_copy(update=fallbacks), notices
            except SettingError as error:
                name = error.name.removeprefix(PREFIX)
                if name not in _TRACING_FALLBACKS:
                    raise
                fallbacks[name.lower()], effect = _TRACING_FALLBACKS[name]
                notices.append(Notice(f"{error} {effect}", code="trace_setting"))

    @classmethod
    def _checked(cls, machine: Machine, leave_out: set[str]) -> Self:
        source = EnvSettingsSource(cls)
        source.env_vars = {
            # Python escapes the bytes that it cannot decode, and no encoder accepts those.
            name: value.encode(errors="surrogateescape").decode(errors="replace")
            for name, value in machine.variables.items()
            if name.removeprefix(PREFIX) not in leave_out
        }
        values: dict[str, Any] = source() | {_MACHINE: machine}
        try:
            return cls(**values)
        except ValidationError as error:
            raise malformed(machine.variables, *describe(error)) from None

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load` supplies the environment, so this process's own must not mix in.
        return (sources["init_settings"],)

    @property
    def chain(self) -> list[Model]:
        models = list(self.model_chain or [Model(provider=self.model_provider, model=self.model)])
        for index, capabilities in enumerate(self.model_chain_capabilities[: len(models)]):
            models[index] = models[index].model_copy(
                update=capabilities.model_dump(include={"tools", "vision"})
            )
        return models

    @property
    def stall_seconds(self) -> float:
        return (self.model_stall_ms or self.model_chain_budget_ms / 2 or 60_000) / 1000


def describe(error: ValidationError) -> tuple[str, str]:
    """Return the invalid field's name and its problem, but not its value, which may be a secret."""
    first = error.errors(include_input=False)[0]
    field, *inner = [str(step) for step in first["loc"]] or [""]
    problem = first["msg"].removeprefix("Value error, ")
    place = f"at {'.'.join(inner)}, " if inner else ""
    return field, place + problem[0].lower() + problem[1:]
