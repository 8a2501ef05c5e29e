"""A run's settings. `early_settings` lists the variables, and has those needed to start pi."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ValidationError,
    model_validator,
)
from pydantic_core import core_schema
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from agent_entry.runtime.early_settings import PREFIX, EarlySettings, commas
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.network_policy import address_of, scope_of
from agent_entry.runtime.notices import Notice

_AS_IT_IS = GetPydanticSchema(lambda _kind, _handler: core_schema.any_schema())
_DAY_MS = 86_400_000
# The last labels of names that public DNS does not resolve.
_PRIVATE_DOMAINS = ("localhost", "local", "localdomain", "internal", "lan", "arpa")
# The fallback for each of these when it is malformed. Guessing a TTL could delete traces.
_TRACING_FALLBACKS: dict[str, tuple[object, str]] = {
    "TRACE_RUNS": (False, "No trace is written."),
    "TRACE_TTL_DAYS": (math.inf, "No trace is removed."),
}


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

    @model_validator(mode="before")
    @classmethod
    def _without_guesses(cls, given: Any) -> Any:
        """Ignore what the host guesses of a model that it does not list."""
        is_guess = isinstance(given, dict) and given.get("source") == "default"
        return {"tools": given.get("tools", True)} if is_guess else given


class Fingerprint(BaseModel, defer_build=True):
    """Identifies one part of the host's text without repeating it."""

    bytes: int = Field(gt=0)
    sha256: str


class Settings(BaseSettings, EarlySettings):
    """Each field is the variable of the same name in upper case."""

    model_config = SettingsConfigDict(validate_default=False, protected_namespaces=(), frozen=True)

    environ: Annotated[Mapping[str, str], _AS_IT_IS] = Field(repr=False, exclude=True)

    # Who is asking
    caller_permissions: CommaList | None = None
    space_members: list[Any] | None = None
    history_speakers: list[Any] | None = None
    scheduled_task: Annotated[str, Trimmed] = ""

    # The prompt
    bot_username: str = "mercury"
    override_pi_system_prompt: Switch = False
    ext_system_prompt: str = ""
    host_prompt_parts: dict[str, Fingerprint] | None = None
    persona_exclusive: Switch = False
    context_drift: Annotated[Literal["notice", "refuse", "approved"], AnyCase] = "notice"
    member_notes: Annotated[Literal["all", "mentioned", "caller"], AnyCase] = "all"
    prompt_order: Annotated[Literal["default", "cache"], AnyCase] = "default"
    forgotten_messages: list[int] | Literal["all"] = []
    recall_tokens: int = Field(1_000, ge=0, le=10_000)
    # JSON, which the recall layer parses, so that a fault in it costs only that layer.
    recalled_messages: str = Field("", repr=False)
    reply_isolated: Switch = False

    # Models
    model_chain: Annotated[list[Model], Field(min_length=1)] = []
    model_chain_capabilities: list[Capabilities] = []
    model_provider: Annotated[str, Trimmed] = "anthropic"
    model: Annotated[str, Trimmed] = "claude-opus-4-8"
    model_retry_max_per_leg: int = Field(2, ge=0, le=100)
    model_chain_budget_ms: int = Field(120_000, ge=0, le=_DAY_MS)
    model_stall_ms: int | None = Field(None, gt=0, le=_DAY_MS)
    max_run_turns: int | None = Field(None, gt=0)
    max_run_cost_usd: float | None = Field(None, gt=0, allow_inf_nan=False)
    # The companion applies it. A run only checks it, so that a typo never means no limit.
    max_day_cost_usd: float | None = Field(None, gt=0, allow_inf_nan=False)

    # The container
    agent_entry_commit: str = ""
    container_name: str = ""
    container_timeout_ms: int | None = Field(None, gt=0, le=_DAY_MS)

    # Traces
    trace_runs: Switch = False
    trace_ttl_days: float = Field(7, gt=0, allow_inf_nan=False)

    @classmethod
    def load(cls, environ: Mapping[str, str]) -> Self:
        return cls._extend(EarlySettings(environ), leave_out=())

    @classmethod
    def for_run(cls, early: EarlySettings) -> tuple[Self, list[Notice]]:
        """Like `load`, but a malformed tracing setting gives a notice instead of an error."""
        fallbacks: dict[str, object] = {}
        notices: list[Notice] = []
        while True:
            try:
                settings = cls._extend(early, leave_out=fallbacks)
                return settings.model_copy(update=fallbacks), notices
            except SettingError as error:
                name = error.name.removeprefix(PREFIX)
                if name not in _TRACING_FALLBACKS:
                    raise
                fallbacks[name.lower()], effect = _TRACING_FALLBACKS[name]
                notices.append(Notice(f"{error} {effect}", code="trace_setting"))

    @classmethod
    def _extend(cls, early: EarlySettings, leave_out: Collection[str]) -> Self:
        early.check()
        names = (name for name in cls.model_fields if name not in (*leave_out, "environ"))
        values = {name: value for name in names if (value := early.value(name.upper())) is not None}
        try:
            settings = cls(environ=early.environ, **values)
        except ValidationError as error:
            name, problem = describe(error)
            raise early.malformed(name.upper(), problem) from None
        vars(settings).update(vars(early))  # What has been read is not read again.
        return settings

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

    def stall_seconds(self, model: Model) -> float:
        """Return how long a model may send nothing. A local one may read a prompt for minutes."""
        if not self.model_stall_ms and _is_private(self._base_url(model)):
            return math.inf
        return (self.model_stall_ms or self.model_chain_budget_ms / 2 or 60_000) / 1000

    def _base_url(self, model: Model) -> str:
        provider = self.model_providers.get(model.provider, {})
        models = provider.get("models")
        own = (
            one.get("baseUrl")
            for one in (models if isinstance(models, list) else ())
            if isinstance(one, dict) and one.get("id") == model.model
        )
        return str(next(own, None) or provider.get("baseUrl") or "")


def _is_private(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return False
    if address := address_of(host):
        return scope_of(address) in ("local", "private")
    # A name without a dot is a container's, or is on the local network.
    return bool(host) and ("." not in host or host.rpartition(".")[2] in _PRIVATE_DOMAINS)


def describe(error: ValidationError) -> tuple[str, str]:
    """Return the invalid field's name and its problem, but not its value, which may be a secret."""
    first = error.errors(include_input=False)[0]
    field, *inner = [str(step) for step in first["loc"]] or [""]
    problem = first["msg"].removeprefix("Value error, ")
    place = f"at {'.'.join(inner)}, " if inner else ""
    return field, place + problem[0].lower() + problem[1:]
