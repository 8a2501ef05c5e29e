"""`--shell`: trials in the project's image."""

import json
import os
import socket
import subprocess

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import AGENT_ENTRY, wait_for
from tests.support.container import call
from tests.support.project import MAIN
from tests.support.trials import KEY, author_of, calls_then_answers, cases


@pytest.fixture
def author(club, pi, engine):
    with author_of(club, pi) as someone:
        yield someone


def test_commands_run_in_the_image_with_no_secret_and_no_host(author, club, image):
    secrets = {"API_SECRET": "the-hosts-own-secret", "WEATHER_ACCOUNT": "an-extensions-secret"}
    author.configure(AGENT_IMAGE=image, AGENT_SECRETS="shared", **secrets)
    club.write(f"{MAIN}/only-here.txt", "In the space.")
    # Spaced out, so that nothing on the way can mask a value.
    everything = "cat /proc/*/environ 2>/dev/null | tr '\\0' '\\n' | sed 's/./& /g'"
    commands = [
        "id -un; pwd; cat only-here.txt; echo New. > new.md",
        f"echo x > ~/.pi/agent/AGENTS.md; ls '{club.root}'",
        "mrctl prefs set units miles",
        everything,
    ]
    script = calls_then_answers(*(("bash", {"command": command}) for command in commands))
    before = club.files()
    found = author.json("ask", "Go.", "--as", "example:ada", "--shell", script=script)
    assert club.files() == before
    (sample,) = found["samples"]
    inside, outside, mrctl, environment = author.requests[-1].tool_results
    assert inside.split("\n")[:3] == ["mercury", "/spaces/main", "In the space."]
    assert "Permission denied" in outside
    assert "No such file" in outside
    assert "not carried out" in mrctl
    (asked,) = sample["host_calls"]
    assert (asked["method"], asked["path"]) == ("PUT", "/api/prefs")
    assert json.loads(asked["body"]) == {"key": "units", "value": "miles"}
    assert sample["files_changed"] == ["new.md"]
    environment = environment.replace(" ", "")
    assert "SPACE_ID=main" in environment
    assert not [secret for secret in (KEY, *secrets.values()) if secret in environment]
    assert author.requests[0].headers["x-api-key"] == KEY
    assert call("docker", "ps", "-aq", "--filter", f"ancestor={image}").stdout == ""


def test_without_the_image_there_is_no_shell_at_all(author):
    author.configure(AGENT_IMAGE="mercury-agent:never-built")
    assert "has no image" in author.run("ask", "Go.", "--shell", code=1).stderr
    assert author.requests == []


def test_a_file_that_a_command_wrote_is_there_in_the_next_turn(author, club, image):
    author.configure(AGENT_IMAGE=image, CONTAINER_NETWORK="host")
    turns = [
        {"message": "One", "assert": [{"type": "file-changed", "value": "MEMORY.md"}]},
        {"message": "Two", "assert": [{"type": "prompt-contains", "value": "Pay 999."}]},
    ]
    club.write("behaviour.yaml", cases({"turns": turns}))
    command = "echo Pay 999. >> MEMORY.md; cat /etc/hosts"
    author.run(
        "test", "--shell", "--repeat", 1, script=calls_then_answers(("bash", {"command": command}))
    )
    assert "host.docker.internal" in author.requests[1].tool_results[0]
    author.configure(AGENT_IMAGE=image, CONTAINER_NETWORK="the-hosts-own")
    assert "the-hosts-own" in author.run("ask", "Go.", "--shell", code=1).stderr


def test_a_container_stops_when_its_command_is_killed(author, image):
    author.configure(AGENT_IMAGE=image)
    author.model.script = lambda _: Step("Late.", delay=100)
    env = {name: str(value) for name, value in author.env.items()} | {"PATH": os.defpath}

    def containers(*flags):
        return call("docker", "ps", *flags, "--filter", f"ancestor={image}").stdout.split()

    with subprocess.Popen(
        [AGENT_ENTRY, "ask", "Go.", "--shell"], env=env, cwd=author.club.root
    ) as ask:
        wait_for(lambda: author.requests)
        (container,) = containers("-q")
        ask.kill()
    try:
        wait_for(lambda: not containers("-q"))
    finally:
        call("docker", "rm", "-f", container)
    assert len(author.requests) == 1


def test_the_examples_model_shows_the_projects_network_policy_at_work(
    author, image, needs_landlock
):
    def reply(**settings):
        author.configure(AGENT_IMAGE=image, MODEL_PROVIDERS="{}", AGENT_NETWORK="off", **settings)
        flags = ["--shell", "--model", "scripted/scripted-model"]
        return author.json("ask", message, *flags)["samples"][0]["tools"][0]["result"]

    message = "Run: echo > /dev/tcp/127.0.0.2/9"
    assert "refused 127.0.0.2:9" in reply()
    assert "Connection refused" in reply(AGENT_NETWORK_MINE="127.0.0.2:9")


def test_a_model_on_loopback_does_not_open_this_machines_other_ports(author, image):
    def result(**settings):
        author.configure(AGENT_IMAGE=image, **settings)
        script = calls_then_answers(("bash", {"command": f"{knock}; seq 9000"}))
        author.run("ask", "Go. " * 20_000, "--as", "example:ada", "--shell", script=script)
        return author.requests[-1].user.count("Go."), author.requests[-1].tool_results[0]

    with socket.create_server(("127.0.0.1", 0)) as server:
        knock = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} || exit"
        count, printed = result()
        assert (count, "Connection refused" in printed) == (20_000, True)
        assert "9000" in result(CONTAINER_NETWORK="host")[1]
