"""What the agent can and cannot do, under each sandbox, on files that the test lays out."""

import os
import sys

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.sandbox import bwrap, landlock
from agent_entry.runtime.sandbox.choose import choose_sandbox
from tests.support.bot import bash, write
from tests.support.host_api import StandInHost, sample


def outputs(bot, *commands, **env):
    calls = Step(tools=[("bash", {"command": command}) for command in commands])
    ran = bot.run(calls, Step("Fine."), **env)
    assert ran.reply == "Fine."
    return dict(zip(commands, ran.tool_results, strict=True))


def failed(output):
    return "exited with code" in output


@pytest.mark.program
def test_the_agent_writes_its_own_places_and_is_kept_from_everything_else(confined):
    io, traces = confined.io, confined.traces
    rules = confined.write_global("AGENTS.md", "Global rule.")
    own = (
        "echo x > a && mv a outbox/a && ln -s outbox/a b",
        'echo x > "$HOME/a" && cat "$HOME/a"',
        "f=$(mktemp) && echo x > $f && cat $f",
        "f=$(mktemp -p /dev/shm) && rm $f",
        "echo x > /dev/null && head -c 1 /dev/urandom > /dev/null && ls / > /dev/null",
    )
    others = (
        f"cat {io}/input.json",
        f"echo forged > {io}/result.json",
        f"ln {io}/input.json copy",
        f"mv {io} {io}.moved",
        f"cat {traces}/*.jsonl",
        f"rm {traces}/*.jsonl",
        f"echo x >> {rules}",
        f"touch {confined.root}/home/new",
    )
    results = outputs(confined, *own, *others, TRACE_RUNS="on", TRACE_DIR=traces)
    assert [command for command, output in results.items() if failed(output)] == list(others)
    assert (confined.workspace / "outbox/a").read_text() == "x\n"
    assert rules.read_text() == "Global rule."


def test_the_agent_can_neither_read_nor_signal_the_entrypoint(confined):
    def script(request):
        signal = f"; kill -9 {process.pid}" if landlock.abi() >= landlock.SIGNAL_ABI else ""
        return (
            Step("Fine.")
            if request.tool_results
            else bash(f"cat /proc/{process.pid}/environ{signal}")
        )

    with ScriptedModel(script) as model:
        process = confined.start(model)
        ran = confined.finish(process, model)
    assert ran.reply == "Fine."
    assert "IO_DIR" not in ran.tool_results[0]


def test_without_a_sandbox_the_same_commands_succeed(bot):
    (bot.io / "other.json").write_text("readable")
    command = f"cat {bot.io}/other.json"
    assert "readable" in outputs(bot, command, AGENT_SANDBOX="off")[command]


def test_the_result_is_written_even_if_the_agent_locks_the_io_directory(confined):
    mode = confined.io.stat().st_mode
    outputs(confined, f"chmod 0 {confined.io}")
    assert confined.io.stat().st_mode == mode


@pytest.mark.parametrize("over_socket", [False, True], ids=["tcp", "socket"])
def test_the_agent_reaches_the_host_api(confined, tmp_path_factory, over_socket):
    socket_path = tmp_path_factory.mktemp("s") / "api" if over_socket else None
    with StandInHost({"GET /api/whoami": sample("whoami-member")}, socket_path) as host:
        env = {"API_URL": host.url, "API_SOCKET": socket_path, "CALLER_ID": "a", "SPACE_ID": "main"}
        assert '"role": "member"' in outputs(confined, "mrctl whoami", **env)["mrctl whoami"]


@pytest.fixture
def program(bot):
    """A denied program, installed as npm does it: a link on the PATH to the real file."""
    real = write(bot.root / "lib/cli.sh", f"#!/bin/sh\ntouch {bot.workspace}/ran\n")
    real.chmod(0o755)
    write(bot.root / "bin/allowed", "#!/bin/sh\necho allowed ran\n").chmod(0o755)
    (bot.root / "bin/deniedcli").symlink_to(real)
    bot.env["PATH"] = f"{bot.root}/bin{os.pathsep}{bot.env['PATH']}"
    bot.env["MERCURY_DENIED_CLIS"] = "absent, deniedcli"
    bot.write("notes.txt", "deniedcli is mentioned here\n")
    bot.write("script.sh", "deniedcli\n")
    return real


def test_a_denied_program_fails_in_every_spelling_but_a_mention_and_its_neighbours_run(
    confined, program
):
    spellings = (
        "deniedcli",
        f"{confined.root}/bin/deniedcli",
        f"{program}",
        "env X=1 deniedcli",
        "x=denied; ${x}cli",
        "bash script.sh",
        f"sh {program}",
        f"{sys.executable} -c \"import subprocess; subprocess.run(['deniedcli'])\"",
        f"cp {program} copy && ./copy",
    )
    harmless = "grep -E 'a|deniedcli' notes.txt", "allowed"
    confined.write_global("agents/worker.md", "---\nname: worker\ndescription: d\n---\n")
    ran = confined.run(
        Step(tools=[("bash", {"command": command}) for command in (*spellings, *harmless)]),
        Step(tools=[("subagent", {"agent": "worker", "task": "Run it"})]),
        bash("deniedcli"),
        Step("Fine."),
    )
    *refused, mention, neighbour = ran.requests[1].tool_results
    results = zip(
        [*spellings, "in a subagent"], [*refused, *ran.requests[3].tool_results], strict=True
    )
    assert [command for command, out in results if "Permission denied" not in out] == []
    assert (ran.reply, mention, neighbour) == (
        "Fine.",
        "deniedcli is mentioned here\n",
        "allowed ran\n",
    )
    assert not (confined.workspace / "ran").exists()


def test_a_program_that_is_not_denied_runs(confined, program):
    outputs(confined, "deniedcli", MERCURY_DENIED_CLIS=None)
    assert (confined.workspace / "ran").exists()


def test_without_a_sandbox_the_name_is_blocked_with_a_notice(bot, program):
    mention = "grep -E 'a|deniedcli' notes.txt"
    ran = bot.run(bash("env X=1 deniedcli"), bash(mention), Step("Fine."), AGENT_SANDBOX="off")
    assert ran.tool_results[0].startswith("Permission denied")
    assert ran.tool_results[1] == "deniedcli is mentioned here\n"
    assert "blocked only by name" in ran.notices


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """On a machine where neither sandbox works, which no setting can bring about."""
    monkeypatch.setattr(bwrap, "find", lambda: None)
    monkeypatch.setattr(landlock, "abi", lambda: 1)
    return lambda **env: choose_sandbox(EarlySettings(env), tmp_path, tmp_path)


@pytest.mark.parametrize("wanted", ["auto", "bwrap", "landlock"])
def test_with_no_sandbox_a_run_is_refused(choose, wanted):
    with pytest.raises(EntryError, match="AGENT_SANDBOX=off"):
        choose(AGENT_SANDBOX=wanted)


@pytest.mark.parametrize("env", [{"DISABLE_BUBBLEWRAP": "1"}, {"CONTAINER_RUNTIME": "runsc"}])
def test_the_hosts_switches_permit_running_unconfined(choose, env):
    sandbox = choose(**env)
    assert (sandbox.kind, str(sandbox.notices[0])[:10]) == ("off", "No sandbox")
