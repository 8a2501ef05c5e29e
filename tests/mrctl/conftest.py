import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.host_api import StandInHost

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


@pytest.fixture
def mrctl(environment, tmp_path):
    """Runs the installed program on a shell-like line and any further exact words."""

    def run(line, *words, program=(PROGRAM,), stdout=subprocess.PIPE, **variables):
        return subprocess.run(
            [*program, *shlex.split(line), *words],
            env={name: v for name, v in (environment | variables).items() if v is not None},
            cwd=tmp_path,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            timeout=20,
        )

    return run
