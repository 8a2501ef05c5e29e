"""Start pi: its command line, files and environment."""

import json
import os
import shutil
import socket
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from subprocess import Popen
from typing import Any

from agent_entry.errors import EntryError
from agent_entry.machine import PREFIX, Machine
from agent_entry.pi import catalogue
from agent_entry.pi.locate import find_pi
from agent_entry.sandbox.processes import Processes

DEFAULT_TOOLS = ("read", "bash", "edit", "write")

_BRIDGE = Path(__file__).with_name("bridge.mjs")
_FLAGS = (
    *("--print", "--mode", "json", "--offline", "--no-approve", "--no-extensions", "--no-mcp"),
    *("--no-skills", "--no-context-files", "--no-prompt-templates", "--no-themes"),
)
# Retries and time limits are the entrypoint's job.
_PI_SETTINGS = {
    "retry": {"enabled": False, "provider": {"maxRetries": 0}},
    "httpIdleTimeoutMs": 0,
    "cacheWarming": "off",
}
# Meant for the entrypoint alone.
_WITHHELD = ("IO_DIR", "TRACE_DIR", "MODEL_PROVIDERS", "SPACE_MEMBERS", "EXT_SYSTEM_PROMPT")
_CHROMIUM_PATHS = (
    *("/usr/local/bin/chromium", "/usr/bin/chromium", "/usr/bin/chromium-browser"),
    *("/usr/bin/google-chrome", "/usr/bin/google-chrome-stable"),
)


@dataclass(frozen=True)
class Options:
    """All that pi must know to boot. It gets the prompts later."""

    provider: str
    model: str
    providers: dict[str, dict[str, Any]]
    has_tools: bool = True
    only_tools: list[str] = field(default_factory=list)
    # A session to carry on, in place of a new one.
    session: Path | None = None
    api_key: str = ""
    # Where a new session works, if not in the workspace itself.
    cwd: Path | None = None


@dataclass(frozen=True)
class Started:
    options: Options
    session: Path
    process: Popen[bytes]
    channel: socket.socket
    # By provider, what the bridge registers with pi as it loads.
    keys: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)


class Launcher:
    def __init__(
        self,
        machine: Machine,
        environ: Mapping[str, str],
        workspace: Path,
        scratch: Path,
        processes: Processes,
    ) -> None:
        self.program = find_pi(machine)
        self.workspace = workspace
        self.processes = processes
        self._machine, self._environ, self._scratch = machine, environ, scratch
        self._ahead: Started | None = None

    def start_ahead(self, guess: Options) -> None:
        """Boot a pi for the next `start` to take over, if that asks for the same options."""
        self._ahead = self.start(guess)

    def start(self, options: Options) -> Started:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead.options == options:
            return ahead
        if ahead:
            self.processes.end(ahead.process)
        session = options.session or self._new_session(options.cwd or self.workspace)
        agent_dir = self._agent_dir(options)
        command, environment = (
            self._command(options, session),
            self._environment(options, agent_dir),
        )
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = self.processes.start(command, agent_dir, environment, theirs.fileno())
        except OSError as error:
            raise EntryError(
                f"pi cannot start ({error.strerror}). Check PI_BIN, or run `agent-entry setup`."
            ) from None
        return Started(options, session, process, ours)

    def _new_session(self, cwd: Path) -> Path:
        """An empty session whose header names the working directory.

        pi itself then starts elsewhere, and never opens the workspace's `.pi/settings.json`,
        with which an agent could crash or hang every later run.
        """
        name = os.urandom(16).hex()
        header = {
            "type": "session",
            "version": 3,
            "id": name,
            "timestamp": datetime.now(UTC).isoformat(),
            "cwd": str(cwd),
        }
        session = self._fresh_folder("session") / f"{name}.jsonl"
        _create(session, header)
        return session

    def _agent_dir(self, options: Options) -> Path:
        # pi trusts what it finds in this folder, and an earlier attempt could have written there.
        agent_dir = self._fresh_folder("pi")
        _create(agent_dir / "settings.json", _PI_SETTINGS)
        _create(agent_dir / "models.json", catalogue.models_file(options.providers))
        # Skills find their scripts through PI_CODING_AGENT_DIR.
        (agent_dir / "skills").symlink_to(self._machine.global_dir / "skills")
        return agent_dir

    def _fresh_folder(self, purpose: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=self._scratch))

    def _command(self, options: Options, session: Path) -> list[str]:
        command = [str(self.program), *_FLAGS, "--extension", str(_BRIDGE)]
        command += ["--session", str(session), "--session-dir", str(session.parent)]
        command += ["--provider", catalogue.provider_name(options.provider)]
        command += ["--model", options.model]
        if options.api_key:
            command += ["--api-key", options.api_key]
        if not options.has_tools:
            command.append("--no-tools")
        elif options.only_tools:
            command += ["--tools", ",".join(options.only_tools)]
        return command

    def _environment(self, options: Options, agent_dir: Path) -> dict[str, str]:
        environment = {
            name: value
            for name, value in self._environ.items()
            if name.removeprefix(PREFIX) not in _WITHHELD
        }
        browsers = map(shutil.which, self._machine.browsers + _CHROMIUM_PATHS)
        if browser := next(filter(None, browsers), None):
            environment["CHROME_BINARY"] = browser
        if options.provider == "amazon-bedrock":  # Its SDK has a retry layer of its own.
            environment["AWS_MAX_ATTEMPTS"] = "1"
        return environment | {
            "PI_CODING_AGENT_DIR": str(agent_dir),
            "PI_OFFLINE": "1",
            "SPACE_WORKSPACE": str(self.workspace),
        }


def _create(path: Path, content: object) -> None:
    with path.open("x") as file:
        file.write(json.dumps(content) + "\n")
