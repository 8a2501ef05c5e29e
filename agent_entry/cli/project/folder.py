"""The files and folders of a project. Most are read lazily, so one bad file breaks little else."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from agent_entry.cli.project.config import (
    LOCAL_ENV,
    Config,
    Profile,
    Value,
    read_bytes,
    read_profile,
)
from agent_entry.cli.project.database import Database, FirstDatabase
from agent_entry.runtime.atomic import replace_file
from agent_entry.runtime.early_settings import commas
from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.settings import Settings

NOT_STARTED = Notice(
    "The project has no database yet, so it is read as if it had only the space main, with no "
    "members or history. Start the host once, so that it creates one.",
    code="no_database",
)

# A NUL, or a byte that did not decode.
_GARBLED = re.compile("[\0\udc80-\udcff]")
_NOT_UTF8 = Notice(
    "It is not UTF-8, the only encoding that the host reads, so some or all of it is lost.",
    "Save it as UTF-8, and restart the host.",
    code="not_utf8",
)


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = Config.read(root)
        self.data_dir = root / self.config.get("DATA_DIR", ".mercury")
        self.global_dir = self.data_dir / "global"
        self.auth_file = root / self.config.get("AUTH_PATH", str(self.global_dir / "auth.json"))
        self.traces_dir = self.data_dir / "traces"
        self.extensions_dir = self.data_dir / "extensions"
        self.companion_dir = self.extensions_dir / "agent-entry"
        self.profile_file = self.data_dir / "active-profile.json"
        self.capabilities_file = self.data_dir / "model-capabilities.yaml"
        # A cache: each planned run asks for the same few settings, and a load takes milliseconds.
        self._loaded: dict[tuple[tuple[str, str], ...], Settings] = {}
        self.admins = commas(self.config.get("ADMINS"))

    @cached_property
    def database(self) -> Database:
        return (FirstDatabase if self.is_new else Database)(self.data_dir / "state.db")

    @property
    def is_new(self) -> bool:
        """Whether no host has started here yet, as after `mercury init`."""
        return not os.path.lexists(self.data_dir / "state.db")

    @cached_property
    def profile(self) -> Profile:
        return read_profile(self.profile_file)

    @cached_property
    def extensions(self) -> dict[str, Path]:
        return {path.name: path for path in sorted(self.extensions_dir.glob("*/"))}

    @cached_property
    def global_overlays(self) -> Mapping[str, Path | None]:
        """The files that a profile lays over the global folder, keyed by path."""
        return {}

    def space_overlays(self, space: str) -> Mapping[str, Path | None]:
        return {}

    def sources(self, space: str) -> dict[str, str]:
        """Map layer ids to source files, for layers whose text comes from a profile's files."""
        return {}

    @property
    def hosted(self) -> "Folder | None":
        """The folder from which a host is started, if there is one."""
        return self

    @property
    def has_companion(self) -> bool:
        return (self.companion_dir / "index.ts").is_file()

    @property
    def trace_ttl_days(self) -> float:
        return self.settings("TRACE_TTL_DAYS").trace_ttl_days

    def workspace(self, space: str) -> Path:
        return self.data_dir / "spaces" / space

    def shorten(self, text: str) -> str:
        """Make the paths in a text relative to the project."""
        return text.replace(f"{self.root}/", "")

    def setting(self, name: str) -> Value | None:
        """Return the value that the host would give this variable of a run, or None."""
        if name == "MODEL_RETRY_MAX_PER_LEG":
            return self.config.find("MODEL_MAX_RETRIES_PER_LEG")
        value = self.config.find(name)
        if value and name == "OVERRIDE_PI_SYSTEM_PROMPT":
            return replace(value, text=str(self.config.is_on(name)).lower())
        return value

    def settings(self, *names: str) -> Settings:
        """Load the named settings as a run would. An error names the file at fault."""
        values = {name: value for name in names if (value := self.setting(name))}
        try:
            if (key := tuple((name, one.text) for name, one in values.items())) not in self._loaded:
                self._loaded[key] = Settings.load(dict(key))
            return self._loaded[key]
        except SettingError as error:
            raise values[error.name].malformed(error.problem) from None

    def caveats(self) -> list[Notice]:
        """Return notices about what a run made from these files lacks."""
        return [NOT_STARTED] if self.is_new else []

    def flaws(self) -> Iterator[tuple[Path, Notice]]:
        """Yield each place where the host reads a file differently from what its author meant."""
        config = self.config
        local_file = config.env_file.with_name(LOCAL_ENV)
        files = (
            config.env_file,
            local_file,
            config.yaml_file,
            self.profile_file,
            self.capabilities_file,
        )
        texts = {path: read_bytes(path).decode(errors="surrogateescape") for path in files}
        yield from ((path, _NOT_UTF8) for path, text in texts.items() if _GARBLED.search(text))
        if "\0" in texts[config.env_file]:  # In UTF-16, every line would be reported.
            return
        for line in config.unreadable_env_lines:
            cause = f"Line {line} is not NAME=value, so it sets nothing."
            yield (
                config.env_file,
                Notice(cause, "Correct it, or start it with #.", code="env_line_ignored"),
            )
        for why in config.misread_env_lines.values():
            yield config.env_file, replace(why, code="env_line_misread")


def publish(path: Path, text: str) -> None:
    """Replace a file in one step. Whatever the umask, a container's user (uid 1000) can read it."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
    replace_file(path, text.encode(), lambda descriptor: os.fchmod(descriptor, 0o644))
