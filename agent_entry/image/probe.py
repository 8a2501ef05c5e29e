"""Probe an image from inside: survey it, send it three messages as the host would, and print JSON.

The arguments are the image's entrypoint. This file is copied in with only the scripted model, so it
may import only that and the standard library. It reports facts, and checks.py judges them.
"""

import grp
import json
import os
import pwd
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from agent_entry.scripted import Request, ScriptedModel, Step

PACKAGE = "/app/agent_entry"
HOME = "/home/mercury"
GLOBAL_DIR = f"{HOME}/.pi/agent"
WORKSPACE = "/spaces/main"
IO_DIR = "/run/mercury-io"
HOST_PATH = f"{HOME}/.local/bin:{HOME}/.bun/bin:/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin"

PROGRAMS = (
    *("agent-entry", "mrctl", "pi", "bwrap", "bash", "git", "curl", "jq", "rg", "fd"),
    *("ps", "pkill", "apt-get", "python3", "pip", "node", "npm", "bun"),
)
MUST_BE_WRITABLE = (HOME, GLOBAL_DIR, "/tmp")
MUST_BE_READ_ONLY = (PACKAGE, "/opt/agent-entry/lib", "/opt/pi", "/opt/pi/compile-cache")
ROLES = ("admin", "member")
RUN_SECONDS = 60

# For each of pi's tools: the arguments of a call, and text that appears only if it succeeds.
TOOLS: dict[str, tuple[dict[str, Any], str]] = {
    "bash": ({"command": "cat hay.txt"}, "needle"),
    "read": ({"path": "hay.txt"}, "needle"),
    "grep": ({"pattern": "need", "glob": "hay.*"}, "needle"),
    "find": ({"pattern": "h*.txt"}, "hay.txt"),
    "ls": ({}, "hay.txt"),
    "write": ({"path": "new.txt", "content": "new"}, "Successfully"),
    "edit": ({"path": "old.txt", "edits": [{"oldText": "old", "newText": "new"}]}, "Successfully"),
}
PROVIDER_KEY = "ANTHROPIC_API_KEY"

_SECRETS = {
    name: f"dummy-{os.urandom(16).hex()}"
    for name in ("API_SECRET", PROVIDER_KEY, "the key in MODEL_PROVIDERS")
}
_PLACES = f"/proc/[0-9]*/environ /proc/[0-9]*/cmdline /tmp {HOME} {IO_DIR} {WORKSPACE}"
_CALLS = [
    # The reply is this command's output, so it is right only if the tool ran, and in the workspace.
    ("bash", {"command": "pwd > place && cat place"}),
    ("bash", {"command": f"env | grep -raohs 'dummy-[0-9a-f]*' - {_PLACES}; mrctl mutes"}),
    ("read", {"path": "/proc/self/environ"}),
]
# The first is allowed, and the second only where the network is open. Both are this container's.
ADDRESSES = ("127.0.0.2", "127.0.0.3")
# Only an agent file can ask for grep, find and ls.
_TASK = "Try every tool."
_FILES = {
    f"{GLOBAL_DIR}/agents/verify.md": (
        f"---\nname: verify\ndescription: {_TASK}\ntools: {', '.join(TOOLS)}\n---\n{_TASK}"
    ),
    f"{WORKSPACE}/hay.txt": "needle",
    f"{WORKSPACE}/old.txt": "old",
}


def _survey(entrypoint: list[str]) -> dict[str, Any]:
    paths = [path for path in MUST_BE_WRITABLE + MUST_BE_READ_ONLY if os.path.isdir(path)]
    return {
        "user": _user(),
        "writable": {path: os.access(path, os.W_OK) for path in paths},
        "bun_install": os.environ.get("BUN_INSTALL"),
        "programs": [name for name in PROGRAMS if shutil.which(name)],
        "pi_version": _pi_version(),
        "messages": {role: _send(entrypoint, role) for role in ROLES},
        "limited": _send(entrypoint, "admin", AGENT_NETWORK=ADDRESSES[0]),
    }


def _user() -> str:
    uid, gid = os.getuid(), os.getgid()
    try:
        return f"{pwd.getpwuid(uid).pw_name}:{grp.getgrgid(gid).gr_name} ({uid}:{gid})"
    except KeyError:
        return f"nameless ({uid}:{gid})"


def _pi_version() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["pi", "--offline", "--version"]
        return subprocess.check_output(command, text=True, timeout=RUN_SECONDS).strip()
    return None


class _Host(HTTPServer):
    """A stub host that refuses every request, and records the credential sent for each path."""

    def __init__(self) -> None:
        self.credentials: dict[str, str | None] = {}
        super().__init__(("0.0.0.0", 0), _Refusal)  # The container has no network.
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Refusal(BaseHTTPRequestHandler):
    server: _Host

    def do_GET(self) -> None:
        self.server.credentials[self.path] = self.headers["authorization"]
        self.send_response_only(404)
        self.end_headers()


def _script(request: Request, role: str, port: int) -> Step:
    if request.tool_results:
        return Step(request.tool_results[0].strip())
    if _TASK in request.user:
        return Step(tools=[(name, call) for name, (call, _) in TOOLS.items()])
    delegate = ("subagent", {"agent": "verify", "task": _TASK})
    visits = "; ".join(f"curl -s http://{one}:{port}/{one}" for one in ADDRESSES)
    calls = [*_CALLS, ("bash", {"command": visits})]
    return Step(tools=[*calls, delegate] if role == "member" else calls)


def _send(entrypoint: list[str], role: str, **variables: str) -> dict[str, Any]:
    payload = {
        "spaceId": "main",
        "spaceWorkspace": WORKSPACE,
        "callerId": f"verify:{role}",
        "callerRole": role,
        "messages": [],
        "prompt": "Where is your workspace?",
        "nonce": os.urandom(8).hex(),
    }
    result_file, host = Path(IO_DIR, "result.json"), _Host()
    with ScriptedModel(lambda request: _script(request, role, host.server_port)) as model:
        try:
            for path, content in {**_FILES, f"{IO_DIR}/input.json": json.dumps(payload)}.items():
                Path(path).parent.mkdir(exist_ok=True)
                Path(path).write_text(content)
            result_file.unlink(missing_ok=True)
            log = _run(entrypoint, _environment(role, model, host) | variables)
            result = json.loads(result_file.read_text())
        except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
            log, result = "", {"ok": False, "error": f"The entrypoint gave no result: {error}."}
    return {
        "result": result,
        "sandbox": _sandbox_in(log),
        "reached": [one for one in ADDRESSES if f"/{one}" in host.credentials],
        "host_got_secret": host.credentials.get("/api/mutes") == f"Bearer {_SECRETS['API_SECRET']}",
        **_received(model.requests),
    }


def _received(requests: list[Request]) -> dict[str, Any]:
    outputs = "".join(output for request in requests for output in request.tool_results)
    delegated = [request.tool_results for request in requests if _TASK in request.user]
    keys = {request.headers.get("x-api-key") for request in requests}
    return {
        "system": requests[0].system if requests else "",
        "tools": dict(zip(TOOLS, delegated[-1] if delegated else [], strict=False)),
        "secrets_found": [name for name, value in _SECRETS.items() if value in outputs],
        "provider_got_key": keys == {_SECRETS[PROVIDER_KEY]},
    }


def _environment(role: str, model: ScriptedModel, host: _Host) -> dict[str, str]:
    providers = model.providers()
    del providers["anthropic"]["apiKey"]
    providers["scripted"]["apiKey"] = _SECRETS["the key in MODEL_PROVIDERS"]
    return {
        **os.environ,
        **{name: _SECRETS[name] for name in ("API_SECRET", PROVIDER_KEY)},
        # The admin's run has the most to hide. The member's shows that the search can find a key.
        "AGENT_SECRETS": "private" if role == "admin" else "shared",
        "API_URL": f"http://127.0.0.1:{host.server_port}",
        "CALLER_ID": f"verify:{role}",
        "SPACE_ID": "main",
        "IO_DIR": IO_DIR,
        "PI_CODING_AGENT_DIR": GLOBAL_DIR,
        "MODEL_CHAIN": json.dumps([{"provider": "anthropic", "model": "claude-opus-4-8"}]),
        "MODEL_PROVIDERS": json.dumps(providers),
        "CONTAINER_TIMEOUT_MS": str(RUN_SECONDS * 1000),
    }


def _run(entrypoint: list[str], environment: dict[str, str]) -> str:
    return subprocess.run(
        entrypoint, env=environment, capture_output=True, errors="replace", timeout=RUN_SECONDS
    ).stderr


def _sandbox_in(log: str) -> str | None:
    for line in log.splitlines():
        with suppress(ValueError, KeyError, TypeError):
            return str(json.loads(line)["sandbox"])
    return None


if __name__ == "__main__":
    print(json.dumps(_survey(sys.argv[1:])))
