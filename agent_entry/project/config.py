"""The host's settings: `.env` first, then `mercury.yaml`."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dotenv.parser import parse_stream
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from agent_entry.errors import EntryError
from agent_entry.machine import PREFIX, commas
from agent_entry.text import decode, parse_json, repair

YAML_NAMES = ("mercury.yaml", "mercury.yml")

# Each variable, without its prefix, and the YAML keys that set the same thing.
YAML_KEYS = {
    "PORT": ("server.port",),
    "BOT_USERNAME": ("server.bot_username",),
    "MODEL_CHAIN": ("model_chain", "model.chain"),
    "MODEL_PROVIDER": ("model.provider",),
    "MODEL": ("model.model",),
    "MODEL_FALLBACK_PROVIDER": ("model.fallback_provider",),
    "MODEL_FALLBACK": ("model.fallback",),
    "AGENT_IMAGE": ("agent.image",),
    "CONTAINER_TIMEOUT_MS": ("agent.container_timeout_ms",),
    "OVERRIDE_PI_SYSTEM_PROMPT": ("agent.override_pi_system_prompt",),
    "CONTAINER_ENV_PASSTHROUGH": ("agent.env_passthrough",),
    "TRACE_RUNS": ("agent.trace_runs",),
    "DATA_DIR": ("runtime.data_dir",),
    "ADMINS": ("permissions.admins",),
    "DEFAULT_TIMEZONE": ("scheduling.default_timezone",),
    "CONTEXT_WINDOW_SIZE": ("context.window_size",),
}


@dataclass(frozen=True)
class Value:
    """A setting as a variable would spell it, and the file and name under which it was found."""

    text: str
    file: Path
    name: str

    def __repr__(self) -> str:  # The text may be a secret.
        return f"{self.name} in {self.file}"


@dataclass(frozen=True)
class Config:
    env_file: Path
    yaml_file: Path
    from_env: dict[str, Value]
    from_yaml: dict[str, Value]
    unreadable_env_lines: list[int]

    @classmethod
    def read(cls, root: Path) -> Self:
        env_file = root / ".env"
        from_env, unreadable = _read_env(env_file)
        yaml_file = _find_yaml(root, from_env.get("CONFIG_FILE"))
        return cls(env_file, yaml_file, from_env, _read_yaml(yaml_file), unreadable)

    def find(self, name: str) -> Value | None:
        return self.from_env.get(name) or self.from_yaml.get(name)

    def get(self, name: str, default: str = "") -> str:
        value = self.find(name)
        return value.text if value else default

    @property
    def passes_all(self) -> bool:
        """Whether the host hands a container every MERCURY_ variable, or only those claimed."""
        return self.get("CONTAINER_ENV_PASSTHROUGH") != "claimed"

    def overriding(self, name: str) -> Value | None:
        """The variable, if any, that makes a difference to what the YAML file says."""
        if name != "MODEL_CHAIN" and name.startswith("MODEL") and "MODEL_CHAIN" in self.from_env:
            return self.from_env["MODEL_CHAIN"]
        winner = self.from_env.get(name)
        same = winner and _meaning(winner.text) == _meaning(self.from_yaml[name].text)
        return None if same else winner


def read_text(path: Path) -> str:
    """The text of a file that need not exist."""
    try:
        return decode(path.read_bytes()).text if path.is_file() else ""
    except OSError as error:
        raise EntryError(
            f"Cannot read {path} ({error.strerror}). Run this as the user who runs the host."
        ) from None


def _meaning(text: str) -> object:
    try:
        return parse_json(text)
    except ValueError:
        return sorted(commas(text))


def _read_env(path: Path) -> tuple[dict[str, Value], list[int]]:
    values: dict[str, Value] = {}
    unreadable = []
    for binding in parse_stream(io.StringIO(read_text(path))):
        name, (written, line) = binding.key or "", binding.original
        if binding.error or (name.startswith(PREFIX) and binding.value is None):
            # The parser counts from the blank lines above a statement.
            unreadable.append(line + written[: -len(written.lstrip())].count("\n"))
        elif name.startswith(PREFIX):
            values[name.removeprefix(PREFIX)] = Value((binding.value or "").strip(), path, name)
    return {name: value for name, value in values.items() if value.text}, unreadable


def _find_yaml(root: Path, chosen: Value | None) -> Path:
    if chosen is None:
        paths = [root / name for name in YAML_NAMES]
        return next((path for path in paths if path.is_file()), paths[0])
    if not (root / chosen.text).is_file():
        raise EntryError(
            f"{chosen} names {root / chosen.text}, which is missing. Correct it or unset it."
        )
    return root / chosen.text


def _read_yaml(path: Path) -> dict[str, Value]:
    try:
        document = YAML(typ="safe", pure=True).load(read_text(path))
    except (YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the file, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        raise EntryError(
            f"{path} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}. "
            "Look for a tab, a repeated key, or an unclosed quote or bracket."
        ) from None
    values: dict[str, Value] = {}
    for name, keys in YAML_KEYS.items():
        for key in keys:
            if text := _as_variable(name, _look_up(document, key, path)):
                values.setdefault(name, Value(text, path, key))
    return values


def _look_up(document: Any, key: str, path: Path) -> Any:
    value, parent = document, "The top level"
    for step in key.split("."):
        if value is None:
            return None
        if not isinstance(value, dict):
            raise EntryError(
                f"{parent} of {path} must hold `key: value` lines. "
                "Check their indentation, and that a plain space follows each colon."
            )
        value, parent = value.get(step), f"The section '{step}'"
    return value


def _as_variable(name: str, value: Any) -> str:
    if value is None or value == []:
        return ""
    if name == "ADMINS" and isinstance(value, list):
        return repair(",".join(map(str, value)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=str, skipkeys=True)
    return repair(str(value).strip())
