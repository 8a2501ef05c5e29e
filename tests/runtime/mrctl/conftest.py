import shlex
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.mrctl import cli
from agent_entry.runtime.sandbox.relay import Identity, Relay
from tests.support.host_api import StandInHost
from tests.support.people import in_process

PROGRAM = Path(sys.executable).with_name("mrctl")


@pytest.fixture
def host():
    with StandInHost({"*": {"ok": True}}) as host:
        yield host


@pytest.fixture
def workspace(tmp_path):
    path = tmp_path.resolve() / "workspace"
    path.mkdir()
    return path


@pytest.fixture
def environment(host, workspace):
    return {
        "PATH": f"{PROGRAM.parent}:/usr/bin:/bin",
        "API_URL": host.url,
        "CALLER_ID": "api:alice",
        "SPACE_ID": "main",
        "SPACE_WORKSPACE": str(workspace),
    }


@pytest.fixture(params=["direct", pytest.param("relay", marks=pytest.mark.slow)])
def way(request):
    """Every test runs both ways, as a caller's tools may be given either."""
    return request.param


@contextmanager
def _through_relay(env):
    identity = Identity("member", env.get("CALLER_ID", ""), env.get("SPACE_ID", ""))
    with closing(Relay(EarlySettings(env), identity)) as relay:
        yield {**env, **relay.variables, "API_SOCKET": ""}


@pytest.fixture
def mrctl(environment, way, tmp_path, request):
    """Runs mrctl on a shell-like line and any further exact words.

    It runs in process, unless the test is marked `program` or names one.
    """

    def run(line, *words, program=(PROGRAM,), stdout=subprocess.PIPE, **variables):
        env = {name: v for name, v in (environment | variables).items() if v is not None}
        relayed = way == "relay" and "API_URL" in env
        with (_through_relay if relayed else nullcontext)(env) as env:
            if program == (PROGRAM,) and not request.node.get_closest_marker("program"):
                done = in_process(cli.main, ["mrctl", *shlex.split(line), *words], env, tmp_path)
                done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
                return done
            return subprocess.run(
                [*program, *shlex.split(line), *words],
                env=env,
                cwd=tmp_path,
                stdout=stdout,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                timeout=20,
            )

    return run
