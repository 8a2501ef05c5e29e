"""State that outlives one attempt: that of the whole run, and that of one agent."""

from dataclasses import dataclass, field
from pathlib import Path

from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.loop.deadline import Clock, Deadline
from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.loop.model_prompt import ModelPrompt
from agent_entry.runtime.loop.review import Review, review
from agent_entry.runtime.pi.events import Response, ToolEnded, ToolStarted
from agent_entry.runtime.pi.launch import Launcher
from agent_entry.runtime.pi.session import Session
from agent_entry.runtime.prompt import markup, wording
from agent_entry.runtime.prompt.agents import TOOL_NAME
from agent_entry.runtime.prompt.snapshot import Snapshot
from agent_entry.runtime.record.journal import Journal
from agent_entry.runtime.record.recorders import NetworkRecorder, UsageMeter
from agent_entry.runtime.record.watcher import Watcher
from agent_entry.runtime.settings import Model, Settings

_NOTE_CHARS = 2_000
_CHANGING_TOOLS = ("bash", "edit", "write")


@dataclass(frozen=True)
class RunContext:
    """The objects shared by every attempt of a run, including those of subagents."""

    settings: Settings
    launcher: Launcher
    journal: Journal
    usage: UsageMeter = field(default_factory=UsageMeter)
    clock: Clock = field(default_factory=Clock)
    hooks: Hooks = field(default_factory=Hooks)
    watcher: Watcher = field(default_factory=Watcher)
    network: NetworkRecorder = field(default_factory=NetworkRecorder)

    @property
    def denied_by_name(self) -> list[str]:
        """The programs to deny by name. Empty under a sandbox, which denies the files instead."""
        return self.settings.denied if self.launcher.processes.sandbox.kind == "off" else []


@dataclass
class AgentState:
    """One agent's work. This class ensures that no action runs twice, however often pi restarts."""

    snapshot: Snapshot
    deadline: Deadline
    tools: list[str] = field(default_factory=list)
    subagent: str | None = None
    attempts: int = 0
    # Set once a tool has been allowed to run. From then on a new pi resumes this session.
    session: Path | None = None
    acted: bool = False
    # pi saves a turn's results only once all its calls have ended, so a kill can lose these.
    unsaved: list[str] = field(default_factory=list)
    _session_bytes: int = 1
    # Whether a tool that can change something has succeeded.
    changed: bool = False
    # Whether such a tool was cut off, so that nobody knows what it did.
    uncertain: bool = False
    cwd: Path | None = None
    parent_call: str | None = None
    # None for a subagent, whose answer goes to its parent.
    outbox: Outbox | None = None
    # An answer to deliver if no better one comes, and the model that gave it.
    standby: tuple[Model, Response] | None = None
    _standby_expires: bool = True

    def start(self, run: RunContext, prompt: ModelPrompt) -> Session:
        """Start pi with the user prompt, or resume its session if a tool has run."""
        options = prompt.options(only_tools=self.tools, session=self.session, cwd=self.cwd)
        if self.session is None:
            text = prompt.texts.user
        else:
            text = "\n\n".join([wording.say("notes/resume"), *self.unsaved])
        return Session(run.launcher, options, text, prompt.setup(), run.clock.now)

    def review(self, model: Model, response: Response) -> Review:
        message = "" if self.subagent else self.snapshot.inputs.payload.prompt
        return review(model, response, self.outbox, message)

    def stand_by(self, model: Model, response: Response, *, waits_for_a_file: bool = False) -> None:
        self.standby, self._standby_expires = (model, response), not waits_for_a_file

    def about_to_run(self, tool: str, session: Path) -> None:
        self.must_resume(session)
        # This action may make the standby answer untrue. Keep the answer only if it is waiting for
        # a file, which the action may supply.
        if self.standby and self._standby_expires and tool in (*_CHANGING_TOOLS, TOOL_NAME):
            self.standby = None
        self.acted |= tool != TOOL_NAME  # A subagent call counts only if its child acts.

    def ended(self, call: ToolStarted, result: ToolEnded) -> None:
        self.finished(str(call), result.text)
        if self.outbox:
            self.outbox.note_call_ended()
        self.changed |= call.name in _CHANGING_TOOLS and not result.failed

    def interrupted(self, call: ToolStarted) -> None:
        shown = markup.clip(markup.as_written(str(call)), _NOTE_CHARS)
        if call.name in (*_CHANGING_TOOLS, TOOL_NAME):
            self.uncertain = True
            self.unsaved.append(wording.say("notes/interrupted_call", call=shown))
        elif call.name == "read":
            self.unsaved.append(wording.say("notes/interrupted_read", call=shown))

    def child_ended(self, child: "AgentState") -> None:
        self.acted |= child.acted
        self.changed |= child.changed
        self.uncertain |= child.uncertain

    def saved(self) -> None:
        """Forget the unsaved results. Called at a request, by when pi has saved them all."""
        self.unsaved.clear()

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
        """Whether pi's session file has shrunk, and so lost a tool call. pi only ever appends."""
        return self.session is not None and _size(self.session) < self._session_bytes


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
