"""Runs inside the image under test: looks around, plays the host for two messages, prints JSON.

Its arguments are the image's entrypoint. It is copied in with the scripted model and nothing else,
so it may import only that and the standard library. It reports; checks.py judges.
"""

import grp
import json
import os
import pwd
import shutil
import subprocess
import sys
from contextlib import suppress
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
    *("agent-entry", "mrctl", "pi", "tini", "bwrap", "bash", "git", "curl", "jq", "rg", "fd"),
    *("ps", "pkill", "apt-get", "python3", "pip", "node", "npm", "bun"),
)
MUST_BE_WRITABLE = (HOME, GLOBAL_DIR, "/tmp")
MUST_BE_READ_ONLY = (PACKAGE, "/opt/agent-entry/lib", "/opt/pi", "/opt/pi/compile-cache")
ROLES = ("admin", "member")
RUN_SECONDS = 60

# The reply is this command's output, so it is right only if the tool ran, and in the workspace.
_COMMAND = "pwd > place && cat place"


def _survey(entrypoint: list[str]) -> dict[str, Any]:
    paths = [path for path in MUST_BE_WRITABLE + MUST_BE_READ_ONLY if os.path.isdir(path)]
    return {
        "user": _user(),
        "writable": {path: os.access(path, os.W_OK) for path in paths},
        "bun_install": os.environ.get("BUN_INSTALL"),
        "programs": [name for name in PROGRAMS if shutil.which(name)],
        "pi_version": _pi_version(),
        "messages": {role: _send(entrypoint, role) for role in ROLES},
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


def _script(request: Request) -> Step:
    if request.tool_results:
        return Step(request.tool_results[-1].strip())
    return Step(tools=[("bash", {"command": _COMMAND})])


def _send(entrypoint: list[str], role: str) -> dict[str, Any]:
    payload = {
        "spaceId": "main",
        "spaceWorkspace": WORKSPACE,
        "callerId": f"verify:{role}",
        "callerRole": role,
        "messages": [],
        "prompt": "Where is your workspace?",
        "nonce": os.urandom(8).hex(),
    }
    result_file = Path(IO_DIR, "result.json")
    with ScriptedModel(_script) as model:
        try:
            Path(IO_DIR, "input.json").write_text(json.dumps(payload))
            result_file.unlink(missing_ok=True)
            log = _run(entrypoint, model)
            result = json.loads(result_file.read_text())
        except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
            log, result = "", {"ok": False, "error": f"The entrypoint gave no result: {error}."}
    system = model.requests[0].system if model.requests else ""
    return {"result": result, "system": system, "sandbox": _sandbox_in(log)}


def _run(entrypoint: list[str], model: ScriptedModel) -> str:
    environment = {
        **os.environ,
        "IO_DIR": IO_DIR,
        "PI_CODING_AGENT_DIR": GLOBAL_DIR,
        "MODEL_CHAIN": json.dumps([{"provider": "scripted", "model": "scripted-model"}]),
        "MODEL_PROVIDERS": json.dumps(model.providers()),
        "CONTAINER_TIMEOUT_MS": str(RUN_SECONDS * 1000),
    }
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
