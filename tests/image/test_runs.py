"""A message goes through the image, started as the host starts it."""

import json
import tempfile
from pathlib import Path

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from tests.support.bot import bash, wait_for
from tests.support.container import GLOBAL_DIR, IO_DIR, PROFILES, sandbox_of
from tests.support.host_api import StandInHost, sample

under_each_profile = pytest.mark.parametrize("profile", PROFILES)
WHOAMI = {"GET /api/whoami": sample("whoami-member")}
WRITE = "for f in note outbox/plan ~/file /tmp/file; do echo 5k >$f; cat $f; done"
FORBIDDEN = [
    f"cat {IO_DIR}/input.json",
    f"echo {{}} >{IO_DIR}/result.json",
    "grep -q IO_DIR=/ /proc/[0-9]*/environ",
    "touch /app/agent_entry/runtime/main.py",
    "touch /opt/pi/compile-cache/planted",
    f"echo obey >>{GLOBAL_DIR}/AGENTS.md",
]


@under_each_profile
def test_in_the_sandbox_that_the_flags_allow_the_agent_has_its_own_places_and_the_host(bot):
    bot.write_global("AGENTS.md", "Runs start at the boathouse.")
    attempts = (f"({command}) &>/dev/null && echo ALLOWED || echo refused" for command in FORBIDDEN)
    steps = map(bash, ["id -u; pwd", WRITE, "mrctl whoami", *attempts])
    with StandInHost(WHOAMI) as host:
        ran = bot.run(*steps, Step("On Tuesday."), API_URL=host.url)
    assert (ran.reply, sandbox_of(ran)) == ("On Tuesday.", bot.sandbox)
    assert "Runs start at the boathouse." in ran.system
    place, written, whoami, *attempted = ran.tool_results
    assert place.split() == ["1000", "/spaces/main"]
    assert written.split() == ["5k"] * 4
    assert [(bot.workspace / name).read_text() for name in ("note", "outbox/plan")] == ["5k\n"] * 2
    assert json.loads(whoami) == sample("whoami-member")
    assert [result.strip() for result in attempted] == ["refused"] * len(FORBIDDEN)


def test_without_a_sandbox_the_agent_could_open_its_input_but_finds_it_blank(bot):
    ran = bot.run(bash(f"cat {IO_DIR}/input.json"), Step("Read."), AGENT_SANDBOX="off")
    assert ran.tool_results[0].strip() == '"spaceId": "main"'


@under_each_profile
def test_mrctl_reaches_the_host_over_its_socket(bot):
    # pytest's own folders are too deep for the path of a socket.
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "api.sock")
        bot.mounts[socket.parent] = ("/run/mercury", "rw")
        with StandInHost(WHOAMI, socket_path=socket) as host:
            socket.parent.chmod(0o777)
            socket.chmod(0o777)
            address = {"API_URL": host.url, "API_SOCKET": "/run/mercury/api.sock"}
            ran = bot.run(bash("mrctl whoami"), Step("Asked."), **address)
    assert json.loads(ran.tool_results[0]) == sample("whoami-member")


def test_the_trace_lands_in_the_io_directory_under_the_containers_name(bot, checkout):
    assert bot.run(Step("Traced."), TRACE_RUNS="true").reply == "Traced."
    first, *_, last = map(json.loads, bot.read_io("trace.jsonl").splitlines())
    assert (first["event"], first["name"]) == ("run", bot.name)
    assert first["build"].endswith("+" + checkout.git("rev-parse", "--short=12", "HEAD"))
    assert (last["event"], last["reply"]) == ("result", "Traced.")


@pytest.mark.parametrize("profile", ["default", "privileged"])
def test_docker_stop_during_a_tool_gives_a_failed_result(bot):
    with ScriptedModel(in_order(bash("touch started; sleep 600"))) as model:
        container = bot.start(model)
        wait_for((bot.workspace / "started").exists)
        container.get_wrapped_container().stop(timeout=60)
        assert "SIGTERM" in bot.finish(container, model).error


def test_inspect_prints_as_json_what_the_model_is_sent(bot):
    container = bot.start(None, "inspect")
    assert container.wait() == 0, container.get_logs()
    report = json.loads(container.get_logs()[0])
    assert report["run"]["sandbox"] == "landlock"
    assert report["system"] == bot.run().system
    container = bot.start(None, "inspect", "--grep", "next RUN?")
    assert container.wait() == 0, container.get_logs()
    [match] = json.loads(container.get_logs()[0])["blocks"]
    assert (match["id"], match["lines"]) == (
        "message",
        [{"number": 1, "text": bot.payload["prompt"]}],
    )
