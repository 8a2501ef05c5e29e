"""Every environment variable that a run reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    AliasGenerator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from agent_entry.errors import EntryError
from agent_entry.text import parse_json

PREFIX = "MERCURY_"
IN_IMAGE = Path(__file__).resolve().parent == Path("/app/agent_entry")
_DAY_MS = 86_400_000


def _from_json(value: str) -> Any:
    try:
        return parse_json(value)
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


def _from_commas(value: str) -> list[str]:
    return [item.strip() for item in value.split(",") if item.strip()]


Json = BeforeValidator(_from_json)
CommaList = Annotated[list[str], BeforeValidator(_from_commas)]
Trimmed = BeforeValidator(str.strip)
AnyCase = BeforeValidator(lambda value: value.strip().lower())
Switch = Annotated[bool, Trimmed]


class Leg(BaseModel, frozen=True, str_strip_whitespace=True):
    """One model of the chain."""

    provider: str = Field(min_length=1)
    model: str = Field(min_length=1)
    tools: bool = True

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}"


class Capabilities(BaseModel):
    tools: bool = True


class Fingerprint(BaseModel):
    """Identifies one part of the host's text without repeating it."""

    bytes: int = Field(gt=0)
    sha256: str


def _spellings(field: str) -> AliasChoices:
    return AliasChoices(field.upper(), PREFIX + field.upper())


def _host_named(name: str) -> AliasChoices:
    # The host sets these two with the prefix, so that spelling must win.
    return AliasChoices(PREFIX + name, name)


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
    api_url: str = ""
    api_socket: str = ""
    api_secret: str = Field("", repr=False)

    # The prompt
    bot_username: str = "mercury"
    override_pi_system_prompt: Switch = False
    ext_system_prompt: str = Field("", validation_alias=_host_named("EXT_SYSTEM_PROMPT"))
    host_prompt_parts: Annotated[dict[str, Fingerprint] | None, Json] = None
    persona_exclusive: Switch = False
    context_drift: Annotated[Literal["notice", "refuse"], AnyCase] = "notice"
    tz: str = ""
    default_timezone: str = ""

    # Models
    model_chain: Annotated[list[Leg], Field(min_length=1), Json] = []
    model_chain_capabilities: Annotated[list[Capabilities], Json] = []
    model_provider: Annotated[str, Trimmed] = "anthropic"
    model: Annotated[str, Trimmed] = "claude-opus-4-8"
    model_providers: Annotated[dict[str, dict[str, Any]], Json] = Field({}, repr=False)
    model_retry_max_per_leg: int = Field(2, ge=0, le=100)
    model_chain_budget_ms: int = Field(120_000, ge=0, le=_DAY_MS)
    model_stall_ms: int | None = Field(None, gt=0, le=_DAY_MS)

    # The container
    home: Path | None = None
    path: str = "/usr/local/bin:/usr/bin:/bin"
    xdg_cache_home: Path | None = None
    io_dir: Path | None = None
    pi_coding_agent_dir: Path | None = None
    docs_dir: Path = Path("/docs/mercury")
    pi_bin: str = ""
    chrome_binary: str = ""
    puppeteer_executable_path: str = ""
    agent_entry_commit: str = ""
    container_name: str = ""
    container_timeout_ms: int | None = Field(None, gt=0, le=_DAY_MS)
    container_runtime: str = ""
    agent_sandbox: Annotated[Literal["auto", "bwrap", "landlock", "off"], AnyCase] = "auto"
    disable_bubblewrap: Switch = False
    denied_clis: CommaList = Field([], validation_alias=_host_named("DENIED_CLIS"))

    # Traces
    trace_runs: Switch = False
    trace_dir: Path | None = None
    trace_ttl_days: float = Field(7, gt=0, allow_inf_nan=False)

    @classmethod
    def load(cls, environ: Mapping[str, str]) -> Self:
        source = EnvSettingsSource(cls)
        source.env_vars = {
            # Under an ASCII locale, Python has escaped each byte of a non-ASCII character.
            name: value.encode(errors="surrogateescape").decode(errors="replace")
            for name, value in environ.items()
            # A blank variable is an unset one, except that it can say "no permissions".
            if value.strip() or name.removeprefix(PREFIX) == "CALLER_PERMISSIONS"
        }
        try:
            return cls(**source())
        except ValidationError as error:
            raise EntryError(_explain(error, source.env_vars)) from None

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # `load` supplies the environment, so this process's own must not mix in.
        return (sources["init_settings"],)

    @property
    def chain(self) -> list[Leg]:
        legs = list(self.model_chain or [Leg(provider=self.model_provider, model=self.model)])
        for index, capabilities in enumerate(self.model_chain_capabilities[: len(legs)]):
            legs[index] = legs[index].model_copy(update={"tools": capabilities.tools})
        return legs

    @property
    def stall_seconds(self) -> float:
        return (self.model_stall_ms or self.model_chain_budget_ms / 2 or 60_000) / 1000

    @property
    def home_dir(self) -> Path:
        return self.home or Path.home()

    @property
    def global_dir(self) -> Path:
        return (self.pi_coding_agent_dir or self.home_dir / ".pi/agent").expanduser().absolute()


def describe(error: ValidationError) -> tuple[str, str]:
    """The field at fault and what is wrong with it. Never the value, which may be a secret."""
    first = error.errors(include_input=False)[0]
    field, *inner = [str(step) for step in first["loc"]] or [""]
    problem = first["msg"].removeprefix("Value error, ")
    place = f"at {'.'.join(inner)}, " if inner else ""
    return field, place + problem[0].lower() + problem[1:]


def _explain(error: ValidationError, present: Mapping[str, Any]) -> str:
    field, problem = describe(error)
    bare = field.removeprefix(PREFIX)
    name = next((name for name in (field, bare, PREFIX + bare) if name in present), field)
    return f"The setting {name} is malformed: {problem}. Correct it or unset it."
