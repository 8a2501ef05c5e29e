"""Start pi: its command line, files and environment, and the wrapper around its commands."""

import copy
import json
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from subprocess import Popen
from typing import Any

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import catalogue, keys
from agent_entry.runtime.pi.environment import PiVariables, browser, split_environment, time_zone
from agent_entry.runtime.pi.locate import PACKAGE, find_pi
from agent_entry.runtime.sandbox import landlock, shell
from agent_entry.runtime.sandbox.choose import Sandbox
from agent_entry.runtime.sandbox.processes import Processes

DEFAULT_TOOLS = ("read", "bash", "edit", "write")

_BRIDGE = Path(__file__).with_name("bridge.mjs")
_FLAGS = (
    *("--print", "--mode", "json", "--offline", "--no-approve", "--no-extensions", "--no-mcp"),
    *("--no-skills", "--no-context-files", "--no-prompt-templates", "--no-themes"),
)
# Retries and time limits are the entrypoint's job.
_PI_SETTINGS: dict[str, object] = {
    "retry": {"enabled": False, "provider": {"maxRetries": 0}},
    "httpIdleTimeoutMs": 0,
    "cacheWarming": "off",
}
# The compiled pi runs on Bun, which obeys BUN_* variables that preload code or open an inspector.
# So pi boots with only these, and the bridge then restores the operator's values for the tools.
_BUN_VARIABLES = {
    # The cache lies in HOME, where the agent could plant code for the next pi.
    "BUN_RUNTIME_TRANSPILER_CACHE_PATH": "0",
    # Otherwise Bun gives up on a model that is silent for five minutes.
    "BUN_CONFIG_HTTP_IDLE_TIMEOUT": "0",
}
# pi's `grep` and `find` start these, and would take them from a PATH that the agent can write.
_SEARCHERS = {"rg": ("rg",), "fd": ("fd", "fdfind")}
_KEY_SECONDS = 10
_NO_KEY = Notice(
    f"A !command in MODEL_PROVIDERS failed, printed nothing or took over {_KEY_SECONDS} s, "
    "so its provider has no key. Try the command in the image.",
    code="key_command_failed",
)

_SHELL = Path(__file__).parents[1] / "sandbox/shell"
# No inspector on SIGUSR1, and no modules from HOME, which the agent can write.
_NODE_OPTIONS = "--disable-sigusr1 --no-global-search-paths"

_READABLE = Notice(
    "pi runs on Node and there is no Landlock, so a command may read the keys from pi's memory. "
    "Use the compiled pi, or Linux 5.19 or later with Landlock enabled.",
    code="secrets_unconfined",
)
_NO_FILTER = Notice(
    "On this machine commands can signal pi, though not read its keys.", code="signals_unconfined"
)


@dataclass(frozen=True)
class PiOptions:
    """All that pi must know to boot. It gets the prompts later."""

    provider: str
    model: str
    providers: dict[str, dict[str, Any]]
    has_tools: bool = True
    only_tools: list[str] = field(default_factory=list)
    # A session to resume, in place of a new one.
    session: Path | None = None
    api_key: str = ""
    # The working directory of a new session, if it is not the workspace.
    cwd: Path | None = None


@dataclass(frozen=True)
class PiProcess:
    options: PiOptions
    session: Path
    process: Popen[bytes]
    channel: socket.socket
    # The variables that pi gets over the bridge, and its tools do not.
    keys: dict[str, str] = field(default_factory=dict, repr=False)
    # What each of pi's settings files should hold.
    sealed: dict[Path, bytes] = field(default_factory=dict, repr=False)
    # The shell wrapper through which pi must start commands.
    shell: str = ""

    def require_shell(self, in_use: str | None) -> None:
        """Raise `EntryError` unless pi uses the shell wrapper.

        pi ignores a settings file that it cannot read or lock, and a tool can cause that.
        """
        if in_use != self.shell:
            raise EntryError(
                "pi could not read its settings, so its commands would run unconfined."
            )

    def require_settings_whole(self) -> None:
        """Raise `EntryError` if one of pi's settings files has changed.

        Before Landlock ABI 3 a tool can empty these files, and without a sandbox rewrite them. pi
        would then run commands unconfined, or send its key to another server.
        """
        with suppress(OSError):
            if all(path.read_bytes() == content for path, content in self.sealed.items()):
                return
        raise EntryError(
            "A tool has damaged pi's settings. A sandbox on Linux 6.2 or later prevents that."
        )


class Launcher:
    def __init__(
        self,
        settings: EarlySettings,
        workspace: Path,
        scratch: Path,
        processes: Processes,
        variables: PiVariables | None = None,
        network: Mapping[str, str] | None = None,
    ) -> None:
        self.program = find_pi(settings)
        self.workspace = workspace
        self.processes = processes
        self._settings, self._scratch = settings, scratch
        self._variables = variables or split_environment(settings, passed=(), relay={})
        self._wrapper = ShellWrapper(settings, processes.sandbox, self.program, network or {})
        self.notices = list(self._wrapper.notices)
        self._helpers = browser(settings) | time_zone(settings)
        installed = self.program.resolve().parent / "conda/bin"
        self._searchers = _find_searchers(f"{installed}{os.pathsep}{settings.path}")
        self._outputs: dict[str, str] = {}
        self._ahead: PiProcess | None = None

    def start_ahead(self, guess: PiOptions) -> None:
        """Start pi early. The next `start` reuses that process if its options are the same."""
        self._ahead = self.start(guess)

    def start(self, options: PiOptions) -> PiProcess:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead.options == options:
            return ahead
        if ahead:
            self.processes.end(ahead.process)
        providers, taken_out = self.take_out_keys(options.providers, stand_in=options.api_key)
        with writing_in(self._scratch):
            session = options.session or self._new_session(options.cwd or self.workspace)
        files = {
            "settings.json": _PI_SETTINGS | self._wrapper.settings,
            "models.json": catalogue.models_file(providers, options.provider, options.model),
            "auth.json": {},
        }
        agent_dir = self._agent_dir(files)
        sealed = {agent_dir / name: _encoded(content) for name, content in files.items()}
        command = self._command(options, session)
        environment = self._environment(options, agent_dir) | self.processes.sandbox.environment
        environment = self._wrapper.environment(environment)
        for_bun = [name for name in environment if name.startswith("BUN_")]
        late = dict.fromkeys(_BUN_VARIABLES) | {name: environment.pop(name) for name in for_bun}
        environment |= _BUN_VARIABLES
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                process = self.processes.start(command, agent_dir, environment, theirs.fileno())
        except OSError as error:
            raise EntryError(
                f"pi cannot start ({error.strerror}). Check PI_BIN, or run `agent-entry setup`."
            ) from None
        hidden = self._variables.keys | taken_out
        with suppress(OSError):  # pi has ended already, and its exit status will say why.
            at_boot = {"keys": hidden, "variables": late, "hide": self._wrapper.pi_hides_memory}
            ours.sendall(_encoded({"id": 0, "answer": at_boot}))
        if not self.processes.sandbox.sealed:  # Where it can, pi saves its last model there.
            del sealed[agent_dir / "settings.json"]
        shell = self._wrapper.settings["shellPath"]
        return PiProcess(options, session, process, ours, hidden, sealed, shell)

    def take_out_keys(
        self, providers: dict[str, Any], stand_in: str = ""
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Return `providers` with a variable's name in place of each key, and those variables.

        Each `!command` runs only once, before any tool could plant a program for it to run. If
        `stand_in` is set, it replaces the command's output, and the command is not run.
        """

        def output_of(command: str) -> str:
            if command not in self._outputs:
                environment = self._variables.environment | self._variables.keys
                printed = self.processes.output_of(
                    command, self._scratch, environment, _KEY_SECONDS
                )
                self._outputs[command] = printed
                self.notices += [] if printed else [_NO_KEY]
            return self._outputs[command]

        providers = copy.deepcopy(providers)
        return providers, keys.take_out(
            providers, self._settings.environ, lambda text: stand_in or output_of(text)
        )

    def _new_session(self, cwd: Path) -> Path:
        """Create an empty session file whose header names the working directory.

        pi itself then starts elsewhere, and never opens the workspace's `.pi/settings.json`, with
        which an agent could crash or hang every later run.
        """
        name = os.urandom(16).hex()
        header = {
            "type": "session",
            "version": 3,
            "id": name,
            "timestamp": datetime.now(UTC).isoformat(),
            "cwd": str(cwd),
        }
        session = Path(tempfile.mkdtemp(prefix="session-", dir=self._scratch)) / f"{name}.jsonl"
        _create(session, header)
        return session

    def _agent_dir(self, files: Mapping[str, object]) -> Path:
        # pi trusts what it finds in this folder, and an earlier attempt could have written there.
        parent = self.processes.sandbox.sealed or self._scratch
        with writing_in(parent):
            agent_dir = Path(tempfile.mkdtemp(prefix="pi-", dir=parent))
            for name, content in files.items():
                _create(agent_dir / name, content)
            # pi would make this itself, which in a sealed folder it cannot.
            _create(agent_dir / "models-store.json", {})
            # Skills find their scripts through PI_CODING_AGENT_DIR.
            (agent_dir / "skills").symlink_to(self._settings.global_dir / "skills")
            (agent_dir / "bin").mkdir()
            for name, program in self._searchers.items():
                (agent_dir / "bin" / name).symlink_to(program)
        return agent_dir

    def _command(self, options: PiOptions, session: Path) -> list[str]:
        command = [str(self.program), *_FLAGS, "--extension", str(_BRIDGE)]
        command += ["--session", str(session), "--session-dir", str(session.parent)]
        command += ["--provider", catalogue.provider_name(options.provider)]
        command += ["--model", options.model]
        if options.session and not catalogue.thinking_level(options.model):
            # pi's default. A resumed session would keep the level of its last model.
            command += ["--thinking", "medium"]
        if options.api_key:
            command += ["--api-key", options.api_key]
        if not options.has_tools:
            command.append("--no-tools")
        elif options.only_tools:
            command += ["--tools", ",".join(options.only_tools)]
        return command

    def _environment(self, options: PiOptions, agent_dir: Path) -> dict[str, str]:
        environment = self._variables.environment | self._helpers
        if options.provider == "amazon-bedrock":  # Its SDK has a retry layer of its own.
            environment["AWS_MAX_ATTEMPTS"] = "1"
        return environment | {
            "PI_CODING_AGENT_DIR": str(agent_dir),
            "PI_OFFLINE": "1",
            "SPACE_WORKSPACE": str(self.workspace),
        }


def _find_searchers(path: str) -> dict[str, str]:
    return {
        name: os.path.realpath(program)
        for name, spellings in _SEARCHERS.items()
        for program in [shutil.which(spelt, path=path) for spelt in reversed(spellings)]
        if program
    }


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Turn an OSError into an `EntryError` that names `folder`. A disk-full error has no path."""
    try:
        yield
    except OSError as error:
        raise EntryError(
            f"Cannot write pi's files in {folder} ({error.strerror}). "
            "Make room there, or check its mount."
        ) from None


def _create(path: Path, content: object) -> None:
    with path.open("xb") as file:
        file.write(_encoded(content))


def _encoded(content: object) -> bytes:
    return f"{json.dumps(content)}\n".encode()


class ShellWrapper:
    """Makes pi start its commands through the shell wrapper, which confines them on Linux."""

    def __init__(
        self, settings: EarlySettings, sandbox: Sandbox, pi: Path, network: Mapping[str, str]
    ) -> None:
        """`network` holds the variables by which the wrapper enforces a network policy."""
        self._writable, self._path = sandbox.writable, settings.path
        has_landlock, has_filter = landlock.abi() >= landlock.MIN_ABI, shell.can_filter()
        # Without a Landlock domain between them, pi must close its memory to commands itself.
        self.pi_hides_memory = sys.platform == "linux" and not has_landlock
        self.notices = [] if has_landlock or _is_compiled(pi) else [_READABLE]
        self.notices += [] if has_filter else [_NO_FILTER]
        self.settings = {"shellPath": str(_SHELL)}
        self._variables = {
            "GUARD_PYTHON": sys.executable,
            "GUARD_SHELL": shutil.which("bash", path=f"/bin{os.pathsep}{settings.path}")
            or "/bin/sh",
            **({"GUARD_DOMAIN": "1"} if has_landlock else {}),
            **({"GUARD_HOLD": str(sandbox.sealed / shell.HOLD)} if sandbox.sealed else {}),
            **network,
        }
        if has_filter:
            # bubblewrap hides the entrypoint, and may give its id to another process.
            self._variables["GUARD_SPARED"] = "" if sandbox.kind == "bwrap" else str(os.getpid())

    def environment(self, environment: dict[str, str]) -> dict[str, str]:
        given = environment.get("NODE_OPTIONS", "")
        # A command gets the operator's NODE_OPTIONS, without the options that are added for pi.
        options = {f"{shell.SET}NODE_OPTIONS": given, "NODE_OPTIONS": f"{given} {_NODE_OPTIONS}"}
        # pi starts `rg` and `fd` itself, outside the wrapper, so it must never find a planted one.
        path = environment.get("PATH", self._path)
        paths = {
            f"{shell.SET}PATH": f"{environment.get('PI_CODING_AGENT_DIR')}/bin{os.pathsep}{path}",
            "PATH": os.pathsep.join(filter(self._is_read_only, path.split(os.pathsep)))
            or os.defpath,
        }
        return environment | self._variables | options | paths

    def _is_read_only(self, folder: str) -> bool:
        spellings = Path(folder), Path(os.path.realpath(folder))
        inside = (one.is_relative_to(root) for one in spellings for root in self._writable)
        return os.path.isabs(folder) and not any(inside)


def _is_compiled(pi: Path) -> bool:
    with pi.open("rb") as launcher:
        return f"{PACKAGE}/pi".encode() in launcher.read(4096)
