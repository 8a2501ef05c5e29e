"""A Mercury host in miniature: lays out a run's folders, starts the real entrypoint, reads back."""

import base64
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.payload import parse_payload
from agent_entry.runtime.pi.launch import DEFAULT_TOOLS
from agent_entry.runtime.prompt.layers import render
from agent_entry.runtime.prompt.platform import PiText
from agent_entry.runtime.prompt.snapshot import gather_inputs, take_snapshot
from agent_entry.runtime.settings import Settings
from tests.support import forked

REPOSITORY = Path(__file__).parents[2]
SAMPLES, FIXTURES = REPOSITORY / "tests/samples", REPOSITORY / "tests/fixtures"
PROGRAMS = Path(sys.executable).parent
AGENT_ENTRY = str(PROGRAMS / "agent-entry")
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)

# One model in each wire format, and a spare.
OPUS = {"provider": "anthropic", "model": "claude-opus-4-8"}
FIRST = {"provider": "scripted", "model": "first"}
GEMINI = {"provider": "google", "model": "gemini-2.5-flash"}
SPARE = {"provider": "scripted", "model": "spare"}


def bash(command, text=""):
    return Step(text, tools=[("bash", {"command": command})])


def by_model(**scripts):
    """A script for each model: `spare=[...]`, and `others=[...]` for the rest."""
    scripts = {name: in_order(*steps) for name, steps in scripts.items()}
    return lambda request: scripts.get(request.model, scripts["others"])(request)


def numbered(word, times):
    """A long text that is no loop."""
    return "".join(f"{word}{number} " for number in range(times))


def tools_ended(request):
    return "[Mercury: tools have ended" in json.dumps(request.body)


def wait_for(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return value


def running(marker):
    """The ids of the processes whose command line holds `marker`."""
    if not Path("/proc").is_dir():
        listing = subprocess.check_output(["ps", "-axww", "-o", "pid=,args="], text=True)
        return [int(line.split()[0]) for line in listing.splitlines() if marker in line]
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in file.read_bytes().replace(b"\0", b" "):
                found.append(int(file.parent.name))
    return found


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@dataclass
class Ran:
    code: int
    result: dict
    requests: list
    log: str

    @property
    def reply(self):
        assert (self.result["ok"], self.code) == (True, 0), self.result
        return self.result["reply"]

    @property
    def error(self):
        assert (self.result["ok"], self.code) == (False, 1), self.result
        return self.result["error"]

    @property
    def system(self):
        assert self.reply
        return self.requests[0].system

    @property
    def user(self):
        assert self.reply
        return self.requests[0].user

    @property
    def models(self):
        return [request.model for request in self.requests]

    @property
    def tool_results(self):
        return self.requests[-1].tool_results

    @property
    def refusals(self):
        return [request.refused for request in self.requests if request.refused]

    @property
    def notices(self):
        lines = [json.loads(line) for line in self.log.splitlines()]
        return "\n".join(line["text"] for line in lines if line["event"] == "notice")


class Bot:
    """Change `env` and `payload`, write files, then `run`. A value of None unsets a variable."""

    def __init__(self, root, pi, sandbox):
        self.root = root
        # Whether `run` starts the real program, and not a fork of it.
        self.program = True
        self.io, self.workspace, self.global_dir = (
            root / "io",
            root / "spaces/main",
            root / "global",
        )
        self.traces = root / "traces"
        for folder in (self.io, self.workspace, self.global_dir, root / "home"):
            folder.mkdir(parents=True)
        self.env = {
            "PATH": f"{PROGRAMS}{os.pathsep}{os.defpath}",
            "HOME": root / "home",
            "IO_DIR": self.io,
            "PI_CODING_AGENT_DIR": self.global_dir,
            "DOCS_DIR": root / "docs",
            "PI_BIN": pi,
            "AGENT_SANDBOX": sandbox,
            "MODEL_CHAIN": [OPUS],
            "CONTAINER_TIMEOUT_MS": 120_000,
        }
        self.payload = {
            "spaceId": "main",
            "spaceWorkspace": str(self.workspace),
            "callerId": "api:alice",
            "callerRole": "admin",
            "authorName": "Alice",
            "messages": [],
            "prompt": "When is the next run?",
            "nonce": "561ca7fb1a8ae45e",
        }

    def load_sample(self, name):
        captured = json.loads((SAMPLES / name / "env.json").read_text())
        # The paths and the host's address are those of the machine where it was captured.
        self.env = captured | {"API_URL": None} | self.env
        self.payload = json.loads((SAMPLES / name / "input.json").read_text())
        self.payload["spaceWorkspace"] = str(self.workspace)

    def write(self, path, content):
        return write(self.workspace / path, content)

    def write_global(self, path, content):
        return write(self.global_dir / path, content)

    def environ(self, model=None, **extra):
        providers = {"MODEL_PROVIDERS": model.providers("first", "spare")} if model else {}
        return {
            name: json.dumps(value) if isinstance(value, list | dict) else str(value)
            for name, value in (providers | self.env | extra).items()
            if value is not None
        }

    def write_input(self):
        given = self.payload
        write(self.io / "input.json", given if isinstance(given, bytes) else json.dumps(given))
        (self.io / "result.json").unlink(missing_ok=True)

    def start(self, model, *arguments, **env):
        self.write_input()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [AGENT_ENTRY, *arguments], env=self.environ(model, **env), text=True, **pipes
        )

    def finish(self, process, model):
        try:
            _, log = process.communicate(timeout=150)
        finally:
            process.kill()
        return self._ran(process.returncode, log, model)

    def _ran(self, code, log, model):
        result = json.loads((self.io / "result.json").read_text())
        assert '"code": ""' not in log, "a notice has no code"
        return Ran(code, result, model.requests, log)

    def run_against(self, model, **env):
        """Answer the message against a scripted model that the test has started."""
        if self.program or not forked.suits(environ := self.environ(model, **env)):
            return self.finish(self.start(model, **env), model)
        self.write_input()
        done = forked.run([AGENT_ENTRY], environ)
        return self._ran(done.returncode, done.stderr.decode(), model)

    def run(self, *steps, script=None, **env):
        """Answer the message against a scripted model. Keywords are extra variables."""
        with ScriptedModel(script or in_order(*steps or [Step("Fine.")])) as model:
            return self.run_against(model, **env)

    def run_on(self, *chain, script, declare=None, **env):
        """On these `provider/model`s, each pointed at the scripted model.

        With `declare`, a provider's models are declared with those fields, in OpenAI's chat format.
        """
        entries = [
            dict(zip(("provider", "model"), name.split("/", 1), strict=True)) for name in chain
        ]
        with ScriptedModel(script) as server:
            providers = server.providers("first", "spare")
            ours = providers["scripted"]
            for provider, model in map(dict.values, entries):
                url = providers["anthropic" if "claude" in model else "scripted"]["baseUrl"]
                entry = providers.setdefault(provider, {"baseUrl": url, "apiKey": "k"})
                if provider in (declare or {}):
                    models = [*entry.get("models", []), {"id": model} | declare[provider]]
                    entry |= {"api": ours["api"], "models": models}
            return self.run_against(server, MODEL_CHAIN=entries, MODEL_PROVIDERS=providers, **env)

    def snapshot(self, now=None, **env):
        """What a run would assemble, without starting pi."""
        payload = parse_payload(json.dumps(self.payload).encode())
        inputs = gather_inputs(Settings.load(self.environ(**env)), payload)
        return take_snapshot(inputs, now or datetime(2026, 1, 15, 14, 30, tzinfo=UTC), 300)

    def layers(self, **env):
        return {layer.id: layer for layer in self.snapshot(**env).layers(PiText(DEFAULT_TOOLS))}

    def prompts(self, **env):
        """The `system` and `user` prompts of those layers."""
        return render(list(self.layers(**env).values()))
