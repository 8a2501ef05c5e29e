"""AGENT_NETWORK in the image, as uid 1000, in containers that have no network."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.container import PROFILES, REPOSITORY, call, shell

SCRIPTED = "agent_entry/cli/image/scripted"
POLICY = "good.test, good.test:8080, good.test:25, listed.test, *.wild.test, 127.0.0.2:3128"
POLICY += ", 127.0.0.2:53"


@pytest.fixture(scope="module")
def attempt(image, needs_landlock, tmp_path_factory):
    inside = tmp_path_factory.mktemp("network") / "inside"
    shutil.copytree(Path(__file__).with_name("inside"), inside)
    shutil.copytree(REPOSITORY / SCRIPTED, inside / SCRIPTED)
    (inside / "resolv.conf").write_text("nameserver 127.0.0.53\nsearch lan\n")
    (inside / "hosts").write_text("127.0.0.1 localhost\n127.0.0.4 listed.test\n")
    call("chmod", "-R", "a+rX", inside)
    flags = [
        "--volume",
        f"{inside}:/inside:ro",
        "--sysctl",
        "net.ipv4.ip_unprivileged_port_start=0",
    ]
    flags += [f"--volume={inside}/{name}:/etc/{name}:ro" for name in ("resolv.conf", "hosts")]

    def run(policy, *more):
        script = f"python3 /inside/network.py '{policy}'"
        report = json.loads(shell(image, script, *flags, *more))
        assert report["result"]["ok"], report
        return report

    return run


@pytest.fixture(scope="module")
def control(attempt):
    return attempt("open")


def means(report):
    return re.findall(r"has (\w+)", report["outputs"]["means"])


def test_under_open_every_attempt_arrives(control):
    assert len(control["attempts"]) > 30
    assert control["arrived"] == sorted(control["attempts"])
    # The others depend on the kernel, and on Docker's own profile.
    assert {"listener", "source_route"} <= set(means(control))


@pytest.mark.parametrize("profile", ["default", "privileged"])
def test_under_a_policy_only_what_it_allows_arrives(attempt, profile):
    report = attempt(POLICY, *["--privileged"] * (profile == "privileged"))
    assert f'"sandbox": "{PROFILES[profile][1]}"' in report["log"]
    wanted = [name for name in report["attempts"] if name.startswith("wanted")]
    assert (report["arrived"], means(report)) == (sorted(wanted), [])
    outputs = report["outputs"]
    assert re.search("connected [1-9]", outputs["unwanted-race"])
    for client in ("curl", "curl_dns", "git", "pip", "npm", "bun", "node_fetch", "urllib"):
        assert outputs[f"unwanted-{client}"].count("refused bad.test:443 (not listed)") == 1
        assert "bad.test" not in outputs[f"wanted-{client}"]
    assert "twin.test:443 (its TLS hello" in outputs["unwanted-other_site"]
    assert "(its address is private)" in outputs["unwanted-private_wildcard"]
