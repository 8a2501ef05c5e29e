"""docs/deployment.md keeps up with the code, and keeps what an operator must be told."""

import re

from agent_entry.image import IMAGE
from tests.support.container import REPOSITORY

MANUAL = (REPOSITORY / "docs/deployment.md").read_text()
SECTIONS = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", MANUAL, re.MULTILINE))


def test_it_describes_every_option_of_verify(checkout):
    options = set(re.findall(r"--[a-z]+", checkout.verify("--help").stdout)) - {"--help"}
    assert options == set(re.findall(r"^\| `(--[a-z]+)", SECTIONS["Verify"], re.MULTILINE))


def test_it_gives_the_steps_the_size_the_differences_and_what_is_untested():
    assert f"MERCURY_AGENT_IMAGE={IMAGE}" in SECTIONS["Switch over"]
    assert "restart the host" in SECTIONS["Roll back"]
    assert re.search(r"\| Default \| \d+ MB", SECTIONS["What is in the image"])
    assert "| Subject | Stock | Here |" in SECTIONS["Differences from the stock image"]
    for subject in ("official base image", "gVisor", "Docker Desktop", "later than 0.9.0"):
        assert subject in SECTIONS["Not tested"]
