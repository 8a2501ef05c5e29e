import fcntl
import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

from agent_entry.runtime.sandbox import landlock
from tests.support.container import BASE_IMAGE, PROFILES, Checkout, ContainerBot, call, unavailable
from tests.support.lan import Lan

_NUMBERS = itertools.count()
# These share a worker with the tests that need the LAN, to make the two groups equally long.
_WITH_THE_LAN = ("test_installs.py", "test_network.py")


# Before xdist reads the marks. Only two workers build the image, and only one starts the LAN.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent) and "image" in item.fixturenames:
            with_the_lan = "lan" in item.fixturenames or item.path.name in _WITH_THE_LAN
            item.add_marker(pytest.mark.xdist_group("lan" if with_the_lan else "image"))


def _obstacle():
    if sys.platform != "linux":
        return "they need the engine to share this machine's loopback, and so Linux"
    if not shutil.which("docker"):
        return "the docker command is not installed"
    if _fails("version"):
        return "no Docker engine answers; as root, `.ci/with-docker make test` provides one"
    if _fails("image", "inspect", BASE_IMAGE) and _fails("pull", BASE_IMAGE):
        return f"the base image {BASE_IMAGE} is not here and cannot be pulled; set BASE_IMAGE"
    return None


def _fails(*arguments):
    return call("docker", *arguments, check=False).returncode != 0


def _new_tag():
    return f"mercury-agent:test-{os.getpid()}-{next(_NUMBERS)}"


@pytest.fixture(scope="session")
def engine():
    if reason := _obstacle():
        unavailable(reason)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    if not shutil.which("git"):
        pytest.skip("a copy of the checkout needs git, which is not installed")
    return Checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="session")
def image(engine, checkout, tmp_path_factory):
    # The workers take turns, so that the second finds the first one's layers in the cache.
    with (tmp_path_factory.getbasetemp().parent / "building").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tag = checkout.build(_new_tag())
    yield tag
    call("docker", "rmi", "--no-prune", tag)  # Its layers are the next build's cache.


@pytest.fixture(scope="module")
def new_tag(image):
    """Makes tags for further images, which are removed afterwards."""
    tags = []

    def make(name=None):
        tags.append(name or _new_tag())
        return tags[-1]

    yield make
    for tag in reversed(tags):
        call("docker", "rmi", tag, check=False)


@pytest.fixture(scope="session")
def needs_landlock():
    if landlock.abi() < landlock.MIN_ABI:
        pytest.skip("an unprivileged container needs Landlock, which this kernel lacks")


@pytest.fixture(scope="session")
def lan(image, needs_landlock, tmp_path_factory):
    with Lan(image, tmp_path_factory.mktemp("lan")) as lan:
        yield lan


@pytest.fixture
def profile():
    return "default"


@pytest.fixture
def bot(request, tmp_path, image, profile):
    """Parametrize `profile` to run it under other flags."""
    if PROFILES[profile][1] == "landlock":
        request.getfixturevalue("needs_landlock")
    bot = ContainerBot(tmp_path, image, profile)
    with bot.cleanup:
        yield bot
