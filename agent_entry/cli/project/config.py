"""The host's settings, read as the host reads them: `.env`, `mercury.yaml` and the applied profile.

`.env` comes first. The host parses it twice: by Bun's dotenv rules, and then by its own.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from agent_entry.runtime.early_settings import PREFIX, Trait, commas, having
from agent_entry.runtime.errors import EntryError, SettingError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.settings import describe
from agent_entry.runtime.text import YamlError, decode, parse_json, parse_yaml

DEFAULT_PORT = "8787"
_QUOTED = re.compile(r"""(["'])(.*)\1""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*")
_DOTENV_LINE = re.compile(
    r"""^[ \t\ufeff]*(?:export[ \t]+)?([\w.-]+)(?:[ \t]*=|:(?=\s))[ \t]*
    (?:(["'`])((?:\\.|(?!\2)[^\\])*)\2|([^#\r\n]*))""",
    re.MULTILINE | re.VERBOSE | re.DOTALL | re.ASCII,
)
_EXPANSION = re.compile(r"\\(\$)|\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)")

# The first pattern that matches a line is reported. No message quotes the line: it may be secret.
_MISREADINGS = {
    r"^\w+=\s+[^\s#]": Notice(
        "has a space after =, which becomes part of the value", "Remove the space."
    ),
    r"""^\w+=(?!(["']).*\1$).*\s#""": Notice(
        "ends in a comment, which the host takes as part of the value",
        "Move the comment to a line of its own. If the # is meant, put the value in quotes.",
    ),
    r"""^\w+=(?!(["']).*\1$)["'‘“]""": Notice(
        "has a quote that the host keeps in the value",
        "Keep the value on one line, in one pair of plain quotes or none.",
    ),
}
# The host's own process has a use for TZ, CHROME_BINARY and the like.
_OURS_ALONE = set(having(Trait.OPERATOR, but=Trait.IN_CONTAINER)) - {"TZ", "PI_CACHE_RETENTION"}
_LONE_CR = Notice(
    "has a lone carriage return, which the host does not take for a line end",
    "Save it with LF or CRLF line ends.",
)
_BARE = Notice(f"lacks the prefix {PREFIX}, so no run gets it", "Add the prefix.")

LOCAL_ENV = ".env.local"
YAML_NAMES = ("mercury.yaml", "mercury.yml")

# Each variable, without its prefix, and the YAML keys that set the same thing. The first wins.
YAML_KEYS = {
    "PORT": ("server.port",),
    "BOT_USERNAME": ("server.bot_username",),
    "MODEL_CHAIN": ("model.chain", "model_chain"),
    "MODEL_PROVIDER": ("model.provider",),
    "MODEL": ("model.model",),
    "MODEL_FALLBACK_PROVIDER": ("model.fallback_provider",),
    "MODEL_FALLBACK": ("model.fallback",),
    "MODEL_CAPABILITIES": ("model.capabilities",),
    "MODEL_MAX_RETRIES_PER_LEG": ("model.max_retries_per_leg",),
    "MODEL_CHAIN_BUDGET_MS": ("model.chain_budget_ms",),
    "AGENT_IMAGE": ("agent.image",),
    "CONTAINER_TIMEOUT_MS": ("agent.container_timeout_ms",),
    "CONTAINER_RUNTIME": ("agent.container_runtime",),
    "OVERRIDE_PI_SYSTEM_PROMPT": ("agent.override_pi_system_prompt",),
    "CONTAINER_ENV_PASSTHROUGH": ("agent.env_passthrough",),
    "TRACE_RUNS": ("agent.trace_runs",),
    "DATA_DIR": ("runtime.data_dir",),
    "AUTH_PATH": ("runtime.auth_path",),
    "ADMINS": ("permissions.admins",),
    "DEFAULT_TIMEZONE": ("scheduling.default_timezone",),
    "CONTEXT_WINDOW_SIZE": ("context.window_size",),
}
_REPLACED_BY_A_CHAIN = ("MODEL_PROVIDER", "MODEL", "MODEL_FALLBACK_PROVIDER", "MODEL_FALLBACK")
_YAML_NULLS: tuple[object, ...] = (None, "", "~", "null", "Null", "NULL", [])
_BOOLEANS = {"true": True, "false": False}

_MEDIA = ("media.receive", "media.send")


class EnvFile(NamedTuple):
    # By name: the value, and the number of its line, which is 0 for one from `.env.local`.
    variables: dict[str, tuple[str, int]]
    # Line numbers: of lines that are not NAME=value, and of lines that are not read as meant.
    unreadable: list[int]
    misread: dict[int, Notice]


def parse_env(text: str, local: str = "") -> EnvFile:
    """Parse the text of `.env`.

    `local` is the text of `.env.local`. Only Bun reads that file, and Bun prefers it to `.env`.
    """
    preferred = {name: (value, 0) for name, value, _ in _as_bun_reads(local, {})}
    by_bun = list(_as_bun_reads(text, {name: value for name, (value, _) in preferred.items()}))
    found = EnvFile({name: (value, lines[0]) for name, value, lines in by_bun} | preferred, [], {})
    read_by_bun = {number for *_, lines in by_bun for number in lines}
    for number, written in enumerate(text.split("\n"), 1):
        # JavaScript counts a byte order mark as white space.
        line = written.lstrip("\ufeff").strip()
        if "\r" in line:
            found.misread[number] = _at(number, _LONE_CR)
        if not line or line.startswith("#"):
            continue
        name, equals, value = line.partition("=")
        is_plain = equals and _NAME.fullmatch(name)
        if "\0" in line or not (is_plain or number in read_by_bun):
            found.unreadable.append(number)
        elif is_plain:
            quoted = _QUOTED.fullmatch(value)
            found.variables[name] = (quoted[2] if quoted else value), number
        faults = (why for pattern, why in _MISREADINGS.items() if re.search(pattern, line))
        why = _BARE if name in _OURS_ALONE else next(faults, None) if PREFIX in line else None
        if why:
            found.misread.setdefault(number, _at(number, why))
    return found


def _as_bun_reads(text: str, known: dict[str, str]) -> Iterator[tuple[str, str, range]]:
    """Parse by Bun's rules, and yield each variable's name, value and line numbers."""

    def expanded(found: re.Match[str]) -> str:
        return found[1] or known.get(found[2] or found[4], found[3] or "")

    for found in _DOTENV_LINE.finditer(text):
        name, quote, quoted, bare = found.groups()
        value = quoted.replace("\r\n", "\n") if quote else bare.strip()
        value = value.replace(r"\n", "\n").replace(r"\r", "\r") if quote == '"' else value
        known = known | {name: _EXPANSION.sub(expanded, value)}
        first = text.count("\n", 0, found.start()) + 1
        if "\0" not in value:
            yield name, known[name], range(first, first + found[0].count("\n") + 1)


def _at(number: int, why: Notice) -> Notice:
    return replace(why, cause=f"Line {number} {why.cause}.")


@dataclass(frozen=True)
class Value:
    """A setting's text in environment-variable form, with the file and name it was found under."""

    text: str
    file: Path
    name: str
    flaw: Notice | None = None

    def __repr__(self) -> str:  # The text may be a secret.
        return f"{self.name} in {self.file}"

    def malformed(self, problem: str) -> SettingError:
        hint = f". {self.flaw.cause.removesuffix('.')}" if self.flaw else ""
        return SettingError(str(self), problem + hint)


@dataclass(frozen=True)
class Config:
    env_file: Path
    yaml_file: Path
    from_env: dict[str, Value]
    from_yaml: dict[str, Value]
    unreadable_env_lines: list[int]
    misread_env_lines: dict[int, Notice] = field(default_factory=dict)
    # All of `.env`, also the names without the prefix.
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    # The YAML file's defaults for the space config that extensions register, by `extension.key`.
    extension_defaults: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, root: Path) -> Self:
        env_file, local = root / ".env", root / LOCAL_ENV
        env = parse_env(*(read_bytes(path).decode(errors="replace") for path in (env_file, local)))
        from_env = {
            name.removeprefix(PREFIX): Value(
                text, env_file if line else local, name, env.misread.get(line)
            )
            for name, (text, line) in env.variables.items()
            if name.startswith(PREFIX)
        }
        yaml_file = _find_yaml(root, from_env.get("CONFIG_FILE"))
        document = read_yaml(yaml_file) if yaml_file else None
        yaml_file = yaml_file or root / YAML_NAMES[0]
        return cls(
            env_file,
            yaml_file,
            from_env,
            _yaml_settings(document, yaml_file),
            env.unreadable,
            env.misread,
            variables={name: text for name, (text, _) in env.variables.items()},
            extension_defaults=_extension_defaults(document, yaml_file),
        )

    def find(self, name: str) -> Value | None:
        """Return a setting from `.env` or else the YAML file, or None if it is unset.

        A blank variable sets nothing, but still hides the YAML file's value.
        """
        value = self.from_env.get(name) or self.from_yaml.get(name)
        return value if value and value.text.strip() else None

    def get(self, name: str, default: str = "") -> str:
        value = self.find(name)
        return value.text if value else default

    def is_on(self, name: str) -> bool:
        """Read a boolean setting as the host does: only `true` and `1` are on, so `yes` is off."""
        return self.get(name).lower() in ("true", "1")

    @property
    def passes_all(self) -> bool:
        """Whether the host hands a container every MERCURY_ variable, or only those claimed."""
        return self.get("CONTAINER_ENV_PASSTHROUGH") != "claimed"

    def overriding(self, name: str) -> Value | None:
        """Return the variable, if any, that overrides this YAML setting with a different value."""
        chain = self.find("MODEL_CHAIN")
        if name in _REPLACED_BY_A_CHAIN and chain and "MODEL_CHAIN" in self.from_env:
            return chain
        winner = self.from_env.get(name)
        same = winner and _meaning(winner.text) == _meaning(self.from_yaml[name].text)
        return None if same else winner


def read_bytes(path: Path) -> bytes:
    """Return a file's content, or no bytes if the file does not exist."""
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise EntryError(
            f"Cannot read {path} ({error.strerror}). Run this as the user who runs the host."
        ) from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path)).text


def read_yaml(path: Path) -> Any:
    try:
        return parse_yaml(read_text(path))
    except YamlError as error:
        # The parser's own message may quote the file, which may hold a secret.
        raise EntryError(
            f"{path} is not valid YAML{f' at line {error.line}' if error.line else ''}. Look for "
            "a tab, a repeated key, an unclosed quote or bracket, or very deep nesting or aliases."
        ) from None


def look_up(document: Any, steps: list[str], path: Path) -> Any:
    """Return the value at the key path `steps` in a YAML document, or None."""
    value, parent = document, "The top level"
    for step in steps:
        if value in _YAML_NULLS:
            return None
        if not isinstance(value, dict):
            raise EntryError(
                f"{parent} of {path} must hold `key: value` lines. "
                "Check their indentation, and that a plain space follows each colon."
            )
        value, parent = value.get(step), f"The section '{step}'"
    return None if value in _YAML_NULLS else value


def _meaning(text: str) -> object:
    try:
        return parse_json(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return sorted(commas(text))


def _find_yaml(root: Path, chosen: Value | None) -> Path | None:
    if chosen is None:
        return next((root / name for name in YAML_NAMES if (root / name).is_file()), None)
    if chosen.text.strip().lower() in ("", "none"):
        return None
    if not (root / chosen.text).is_file():
        raise EntryError(
            f"{chosen} names {root / chosen.text}, which is missing. Correct it or unset it."
        )
    return root / chosen.text


def _yaml_settings(document: Any, path: Path) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for name, keys in YAML_KEYS.items():
        for key in keys:
            if (value := look_up(document, key.split("."), path)) is not None:
                values.setdefault(name, Value(_as_variable(name, value), path, key))
    return values


def _extension_defaults(document: Any, path: Path) -> dict[str, str]:
    sections = look_up(document, ["extensions"], path)
    return {
        f"{extension}.{key}": value
        for extension, section in (sections.items() if isinstance(sections, dict) else ())
        for key, value in (section.items() if isinstance(section, dict) else ())
        if isinstance(value, str)
    }


def _as_variable(name: str, value: Any) -> str:
    if name == "MODEL_CAPABILITIES" and isinstance(value, dict):
        return json.dumps({key: _BOOLEANS.get(str(on).lower(), on) for key, on in value.items()})
    if name == "ADMINS" and isinstance(value, list):
        return ",".join(map(str, value))
    return value.strip() if isinstance(value, str) else json.dumps(value)


class Profile(BaseModel):
    prompt: str | None = Field(None, validation_alias="profilePrompt")
    member_permissions: list[str] | None = Field(None, validation_alias="memberPermissions")
    older_prompt: str | None = Field(None, validation_alias="systemPrompt", exclude=True)

    @model_validator(mode="after")
    def _as_the_host_completes_it(self) -> Self:
        if self.prompt is None:
            self.prompt = self.older_prompt
        if self.member_permissions is not None and set(self.member_permissions).isdisjoint(_MEDIA):
            self.member_permissions += _MEDIA
        return self


def read_profile(path: Path) -> Profile:
    try:
        return Profile.model_validate(parse_json(read_text(path)) if path.exists() else {})
    except ValidationError as error:
        field, problem = describe(error)
        problem = f"in {field}, {problem}" if field else "it must be a JSON object"
    except ValueError as error:
        problem = f"it is not valid JSON ({error})"
    raise EntryError(
        f"{path} is unusable: {problem}. Correct it, or run `mercury profiles apply` again."
    )
