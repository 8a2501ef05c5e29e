"""Installing pi and the package, as on a new machine. These tests download from the registries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.bot import AGENT_ENTRY, write

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def environment(tmp_path):
    """An empty cache, and a PATH with an old Node and no micromamba."""
    for name in ("node", "npm"):
        write(tmp_path / "bin" / name, "#!/bin/sh\necho 18.0.0 /old/node\n").chmod(0o755)
    kept = {name: value for name, value in os.environ.items() if not name.endswith("PI_BIN")}
    return kept | {"XDG_CACHE_HOME": str(tmp_path / "my cache"), "PATH": str(tmp_path / "bin")}


def setup(environment):
    return subprocess.run([AGENT_ENTRY, "setup"], env=environment, capture_output=True, text=True)


def test_with_an_old_node_it_installs_its_own_and_only_once(bot, environment):
    first, again = setup(environment), setup(environment)
    launcher = f"{environment['XDG_CACHE_HOME']}/agent-entry/pi-1.10.0/pi\n"
    assert (first.returncode, first.stdout) == (0, launcher), first.stderr
    assert "Node 22 from PyPI" in first.stderr
    assert (again.stdout, again.stderr) == (launcher, "")
    assert bot.run(PI_BIN=None, XDG_CACHE_HOME=environment["XDG_CACHE_HOME"]).reply == "Fine."


def test_a_failed_download_is_explained_and_leaves_no_launcher(environment, tmp_path):
    done = setup(environment | {"PIP_NO_INDEX": "1"})
    assert (done.returncode, done.stdout) == (1, "")
    assert "run it again" in done.stderr
    assert list(tmp_path.rglob("pi")) == []


def test_a_run_never_installs_pi(bot):
    assert "agent-entry setup" in bot.run(PI_BIN=None).error
    assert list((bot.root / "home").iterdir()) == []


def test_the_wheel_holds_all_that_the_demo_needs(tmp_path, pi):
    pip = [sys.executable, "-m", "pip", "--quiet", "install", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", REPOSITORY], check=True)
    shipped = {p.relative_to(tmp_path / "site") for p in (tmp_path / "site").rglob("*")}
    source = {p.relative_to(REPOSITORY) for p in (REPOSITORY / "agent_entry").rglob("*.*")}
    assert {path for path in source - shipped if "__pycache__" not in path.parts} == set()

    env = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PI_BIN": str(pi)}
    command = [sys.executable, "-m", "agent_entry", "demo", "--json"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, check=True)
    assert json.loads(done.stdout)["ok"] is True
