"""Find the folder of traces, and the trace in it, that a command's arguments name."""

import os
from collections.abc import Mapping
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from agent_entry.cli.traces import records
from agent_entry.cli.traces.index import name_of, newest_first, trace_files
from agent_entry.runtime.early_settings import PREFIX
from agent_entry.runtime.errors import EntryError, UsageError
from agent_entry.runtime.record.trace import is_trace
from agent_entry.runtime.text import first_few

if TYPE_CHECKING:
    from agent_entry.cli.project import Project
    from agent_entry.runtime.settings import Settings

_LISTED = 5


class TraceFolder:
    """A folder of traces. It is opened lazily, so a trace named by its path needs no project."""

    def __init__(self, project: Path | None, folder: Path | None) -> None:
        self._project_dir, self._folder = project, folder

    @cached_property
    def _project(self) -> "Project":
        # Imported late, like the settings below: they would double the start-up of `--dir`.
        from agent_entry.cli.project import Project

        try:
            return Project.open(self._project_dir)
        except UsageError as error:
            raise UsageError(f"{error} Or give --dir a folder of traces.") from None

    @cached_property
    def folder(self) -> Path:
        if self._folder and not self._folder.is_dir():
            raise UsageError(f"{self._folder} is not a folder. Give --dir a folder of traces.")
        return self._folder or self._project.traces_dir

    @property
    def records(self) -> Path | None:
        """The folder of the runs' records. Only a project has one."""
        return None if self._folder else self._project.data_dir / records.FOLDER

    def ttl_days(self, environ: Mapping[str, str]) -> float:
        return self._settings(environ, "TRACE_TTL_DAYS").trace_ttl_days

    def zone(self, environ: Mapping[str, str]) -> tzinfo:
        """Return the bot's time zone."""
        from agent_entry.runtime.prompt.conversation import local_zone

        return local_zone(self._settings(environ, "TZ", "DEFAULT_TIMEZONE"))[0]

    def _settings(self, environ: Mapping[str, str], *names: str) -> "Settings":
        """Load the named settings from the project or, with `--dir`, from the environment."""
        if not self._folder:
            return self._project.settings(*names)
        from agent_entry.runtime.settings import Settings

        return Settings.load({n: v for n, v in environ.items() if n.removeprefix(PREFIX) in names})

    def older_than(self, moment: float) -> int:
        old = (entry for entry in trace_files(self.folder) if entry.stat().st_mtime < moment)
        return sum(map(is_trace, old))

    def why_empty(self) -> str:
        how = (
            "A run writes one when TRACE_RUNS is on and TRACE_DIR names that folder."
            if self._folder
            else "Run `agent-entry install`, set agent.trace_runs: true in mercury.yaml, "
            "restart the host and send a message."
        )
        return f"There are no traces in {self.folder}. {how}"

    def find(self, wanted: str | None) -> Path:
        """Return the trace with this path or partial name. With None, return the newest."""
        if wanted is None:
            if found := newest_first(self.folder):
                return Path(found[0].path)
            raise EntryError(self.why_empty())
        if os.path.isfile(wanted):
            return Path(wanted)
        if os.sep in wanted:
            raise UsageError(f"{wanted} is not a file. Give a trace's path, or its name.")
        return self._by_name(wanted.removeprefix("…").removesuffix(".jsonl"))

    def _by_name(self, part: str) -> Path:
        paths = {name_of(path): path for path in map(Path, trace_files(self.folder))}
        names = [part] if part in paths else sorted(name for name in paths if part in name)
        if len(names) == 1:
            return paths[names[0]]
        if not names:
            raise UsageError(
                f"No trace in {self.folder} has '{part}' in its name. "
                "See `agent-entry traces list`. With tracing off, a run leaves only a record."
            )
        some = first_few(names, _LISTED)
        raise UsageError(f"'{part}' matches {len(names):,} traces ({some}). Give more of the name.")
