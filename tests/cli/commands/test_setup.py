"""Installing pi and the package, as on a new machine. These tests download from the registries."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.pi.locate import PACKAGE
from tests.support.bot import AGENT_ENTRY, REPOSITORY, write
from tests.support.people import at_start_up

# npm only pretends, and the packages that this machine has, which lack Bun, take their place.
WITHOUT_CONDA = """
import sys
sys.modules["rattler"] = None
from agent_entry.cli.image.pi import install
def lend(home, *arguments, real=install._install_packages):
    real(home, *arguments)
    (home / "node_modules").symlink_to({!r})
install._install_packages = lend
"""


@pytest.fixture
def environment(tmp_path):
    """An empty cache, and a PATH with nothing but an old Node."""
    for name in ("node", "npm"):
        write(tmp_path / "bin" / name, "#!/bin/sh\necho 18.0.0 /old/node\n").chmod(0o755)
    kept = {name: value for name, value in os.environ.items() if not name.endswith("PI_BIN")}
    return kept | {"XDG_CACHE_HOME": str(tmp_path / "my cache"), "PATH": str(tmp_path / "bin")}


def setup(environment):
    return subprocess.run([AGENT_ENTRY, "setup"], env=environment, capture_output=True, text=True)


def test_it_replaces_an_earlier_releases_install_and_then_has_nothing_to_do(bot, environment):
    home = Path(environment["XDG_CACHE_HOME"], "agent-entry/pi-1.11.0")
    write(home / PACKAGE / "package.json", "{}")
    write(home / "pi", '#!/bin/sh\nexec /bin/false cli.js "$@"\n')
    first, again = setup(environment), setup(environment)
    assert (first.returncode, first.stdout) == (0, f"{home}/pi\n"), first.stderr
    assert "could not be compiled" not in first.stderr
    assert (again.stdout, again.stderr) == (first.stdout, "")

    bot.write("hay.txt", "needle")
    bot.write_global("agents/a.md", "---\nname: a\ndescription: d\ntools: grep, find\n---\n")
    searches = Step(tools=[("grep", {"pattern": "need"}), ("find", {"pattern": "h*.txt"})])
    steps = Step(tools=[("subagent", {"agent": "a", "task": "Look"})]), searches, Step("Fine.")
    ran = bot.run(*steps, PI_BIN=None, XDG_CACHE_HOME=home.parents[1], PATH=environment["PATH"])
    assert ran.requests[2].tool_results == ["hay.txt:1: needle", "hay.txt"]


def test_without_conda_forge_and_bun_it_says_so_and_runs_pi_on_node(
    bot, environment, tmp_path, pi_on_node
):
    patches = at_start_up(tmp_path, WITHOUT_CONDA.format(str(pi_on_node.with_name("node_modules"))))
    done = setup(environment | patches | {"npm_config_dry_run": "true"})
    assert done.returncode == 0, done.stderr
    for notice in ("Node 22 from PyPI", "Could not get rg and fd", "so it runs on Node"):
        assert notice in done.stderr
    assert bot.run(PI_BIN=done.stdout.strip()).reply == "Fine."


def test_a_failed_download_is_explained_and_leaves_no_launcher(environment, tmp_path):
    done = setup(environment | {"PIP_NO_INDEX": "1"})
    assert (done.returncode, done.stdout) == (1, "")
    assert "run it again" in done.stderr
    assert list(tmp_path.rglob("pi")) == []


def test_a_failed_upgrade_leaves_the_earlier_install(environment):
    home = Path(environment["XDG_CACHE_HOME"], "agent-entry/pi-1.11.0")
    earlier = [write(home / name, "earlier") for name in ("pi", "node/bin/node", f"{PACKAGE}/a")]
    assert setup(environment | {"PIP_NO_INDEX": "1"}).returncode == 1
    assert [path.read_text() for path in earlier] == ["earlier"] * 3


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
