"""Where a project keeps things. Each is read on first need, so one bad file stops little."""

from functools import cached_property
from pathlib import Path

from agent_entry.errors import SettingError
from agent_entry.machine import commas
from agent_entry.project.config import Config
from agent_entry.project.database import Database
from agent_entry.project.profile import Profile, read_profile
from agent_entry.settings import Settings


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = Config.read(root)
        self.data_dir = root / self.config.get("DATA_DIR", ".mercury")
        self.global_dir = self.data_dir / "global"
        self.traces_dir = self.data_dir / "traces"
        self.companion_dir = self.data_dir / "extensions/agent-entry"
        self.admins = commas(self.config.get("ADMINS"))

    @cached_property
    def database(self) -> Database:
        return Database(self.data_dir / "state.db")

    @cached_property
    def profile(self) -> Profile:
        return read_profile(self.data_dir / "active-profile.json")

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

    def settings(self, *names: str) -> Settings:
        """These settings as a run would read them. An error names the file at fault."""
        values = {name: value for name in names if (value := self.config.find(name))}
        try:
            return Settings.load({name: value.text for name, value in values.items()})
        except SettingError as error:
            raise SettingError(str(values[error.name]), error.problem) from None
