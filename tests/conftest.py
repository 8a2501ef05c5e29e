import gc
import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from agent_entry.cli.image.pi.install import ensure_pi
from agent_entry.runtime.pi.locate import VERSION
from agent_entry.runtime.sandbox import bwrap, landlock
from tests.support.bot import Bot
from tests.support.project import Club

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SANDBOXES = {"bwrap": bool(bwrap.find()), "landlock": landlock.abi() >= landlock.MIN_ABI}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that start a process")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        if item.config.getoption("quick") and not item.get_closest_marker("smoke"):
            for starter in ("subprocess.Popen", "tests.support.forked.start"):
                patch.setattr(starter, lambda *_, **__: pytest.skip("it starts a process"))
        return (yield)


def pytest_collection_finish():
    # All that is imported stays, so the collector need not walk it again and again.
    gc.freeze()


def pytest_report_header():
    working = [name for name, works in SANDBOXES.items() if works]
    return f"sandboxes: {', '.join(working) or 'NONE works here, so runs are unconfined'}"


@pytest.fixture(scope="session")
def pi():
    return ensure_pi(os.environ)


@pytest.fixture(scope="session")
def bun(pi):
    """With BUN_BE_BUN, the compiled pi is the Bun that compiled it."""
    said = subprocess.check_output([pi, "--version"], env={"BUN_BE_BUN": "1"}, text=True)
    if said.strip() == VERSION:
        pytest.skip("there is no Bun, as pi runs on Node here")
    return pi


@pytest.fixture(scope="session")
def pi_on_node(pi):
    if not (launcher := pi.with_name("pi-node")).exists():
        pytest.skip("PI_BIN names a pi that `agent-entry setup` did not install")
    return launcher


@pytest.fixture
def bot(request, tmp_path, pi):
    bot = Bot(tmp_path, pi, "auto" if any(SANDBOXES.values()) else "off")
    bot.program = any(map(request.node.get_closest_marker, ("program", "smoke")))
    return bot


@pytest.fixture(params=SANDBOXES)
def confined(request, bot):
    """The bot, once under each sandbox."""
    if not SANDBOXES[request.param]:
        pytest.skip(f"{request.param} does not work on this machine")
    bot.env["AGENT_SANDBOX"] = request.param
    return bot


@pytest.fixture
def club(tmp_path):
    # These characters would each mean something in an SQLite URI.
    return Club(tmp_path / "my club?mode=rw#100%25")
