"""The command line, files and environment that pi starts with."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from agent_entry.pi import catalogue
from agent_entry.settings import PREFIX, Leg, Settings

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
class Launch:
    command: list[str]
    cwd: Path
    environment: dict[str, str]


@dataclass(frozen=True)
class Launcher:
    program: Path
    settings: Settings
    environ: Mapping[str, str]
    workspace: Path
    scratch: Path

    def new_session(self) -> Path:
        """An empty session whose header names the workspace as its working directory.

        pi itself then starts elsewhere, and never opens the workspace's `.pi/settings.json`,
        with which an agent could crash or hang every later run.
        """
        name = os.urandom(16).hex()
        header = {
            "type": "session",
            "version": 3,
            "id": name,
            "timestamp": datetime.now(UTC).isoformat(),
            "cwd": str(self.workspace),
        }
        session = self._fresh_folder("session") / f"{name}.jsonl"
        _create(session, header)
        return session

    def launch(
        self, leg: Leg, session: Path, tools: Sequence[str] = (), flags: Sequence[str] = ()
    ) -> Launch:
        # pi trusts what it finds in this folder, and an earlier attempt could have written there.
        agent_dir = self._fresh_folder("pi")
        _create(agent_dir / "settings.json", _PI_SETTINGS)
        _create(agent_dir / "models.json", catalogue.models_file(self.settings.model_providers))
        # Skills find their scripts through PI_CODING_AGENT_DIR.
        (agent_dir / "skills").symlink_to(self.settings.global_dir / "skills")
        command = [str(self.program), *_FLAGS, *flags, "--extension", str(_BRIDGE)]
        command += ["--session", str(session), "--session-dir", str(session.parent)]
        command += ["--provider", catalogue.provider_name(leg.provider), "--model", leg.model]
        if not leg.tools:
            command.append("--no-tools")
        elif tools:
            command += ["--tools", ",".join(tools)]
        return Launch(command, agent_dir, self._environment(agent_dir))

    def _fresh_folder(self, purpose: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=self.scratch))

    def _environment(self, agent_dir: Path) -> dict[str, str]:
        settings = self.settings
        environment = {
            name: value
            for name, value in self.environ.items()
            if name.removeprefix(PREFIX) not in _WITHHELD
        }
        browsers = (settings.chrome_binary, settings.puppeteer_executable_path, *_CHROMIUM_PATHS)
        if browser := next(filter(None, map(shutil.which, filter(None, browsers))), None):
            environment["CHROME_BINARY"] = browser
        return environment | {
            "PI_CODING_AGENT_DIR": str(agent_dir),
            "PI_OFFLINE": "1",
            "SPACE_WORKSPACE": str(self.workspace),
        }


def _create(path: Path, content: object) -> None:
    with path.open("x") as file:
        file.write(json.dumps(content) + "\n")
