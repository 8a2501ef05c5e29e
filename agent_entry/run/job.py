"""What lasts longer than one attempt."""

from dataclasses import dataclass, field
from pathlib import Path

from agent_entry.context import markup, wording
from agent_entry.context.block import join
from agent_entry.context.snapshot import Snapshot
from agent_entry.pi.launch import Launcher
from agent_entry.run.deadline import Deadline
from agent_entry.run.journal import Journal
from agent_entry.run.usage import Usage
from agent_entry.settings import Settings

_NOTE_CHARS = 2_000


@dataclass(frozen=True)
class Run:
    """What every attempt of a run shares, those of subagents too."""

    settings: Settings
    launcher: Launcher
    journal: Journal
    usage: Usage = field(default_factory=Usage)

    @property
    def denied_by_name(self) -> list[str]:
        """A sandbox denies the programs themselves, and needs no such guard."""
        return self.settings.machine.denied if self.launcher.processes.sandbox.kind == "off" else []


@dataclass
class Job:
    """One agent's work, across its attempts."""

    snapshot: Snapshot
    deadline: Deadline
    tools: list[str] = field(default_factory=list)
    subagent: str | None = None
    attempts: int = 0
    # Set once a tool has been let run. From then on attempts resume this session.
    session: Path | None = None
    acted: bool = False
    # pi saves a turn's results only once all its calls have ended, so a kill can lose these.
    unsaved: list[str] = field(default_factory=list)
    _session_bytes: int = 1

    def prompt(self) -> str:
        if self.session is None:
            return join(self.snapshot.user, "user")
        return "\n\n".join([wording.say("notes/resume"), *self.unsaved])

    def finished(self, call: str, result: str) -> None:
        call, result = (
            markup.clip(markup.as_written(text), _NOTE_CHARS) for text in (call, result)
        )
        self.unsaved.append(wording.say("notes/finished_call", call=call, result=result))

    def must_resume(self, session: Path) -> None:
        self.session = session
        self._session_bytes = max(self._session_bytes, _size(session))

    @property
    def session_lost(self) -> bool:
        """pi only appends, so a session that has shrunk has lost the record of a tool call."""
        return self.session is not None and _size(self.session) < self._session_bytes


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
