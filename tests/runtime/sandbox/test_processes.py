"""No process outlives the result, and a broken pi gives a true one."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from tests.support.bot import SPARE, bash, running, wait_for, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="strays are found through /proc")


@pytest.fixture
def sleeper():
    """A command that can be told from every other process on the machine."""
    return f"sleep 600.{int.from_bytes(os.urandom(4))}"


@pytest.mark.parametrize(
    ("confined", "number"),
    [("bwrap", signal.SIGINT), ("landlock", signal.SIGTERM)],
    indirect=["confined"],
)
def test_a_signal_during_a_tool_stops_the_children(confined, sleeper, number):
    with ScriptedModel(in_order(bash(f"setsid {sleeper} & touch started; {sleeper}"))) as model:
        process = confined.start(model)
        wait_for((confined.workspace / "started").exists)
        process.send_signal(number)
        assert number.name in confined.finish(process, model).error
    assert running(sleeper) == []


def test_a_signal_before_pi_starts_gives_a_result(bot):
    write(
        bot.root / "slow/structlog.py",
        f"open({str(bot.root / 'importing')!r}, 'w')\nwhile True: pass",
    )
    with ScriptedModel(in_order(Step())) as model:
        process = bot.start(model, PYTHONPATH=bot.root / "slow")
        wait_for((bot.root / "importing").exists)
        process.terminate()
        assert "SIGTERM" in bot.finish(process, model).error


@pytest.mark.parametrize("sandbox", [None, "landlock", "off"])
def test_background_jobs_are_ended_before_the_result(bot, sleeper, sandbox):
    if sandbox == "landlock" and bot.env["AGENT_SANDBOX"] == "off":
        pytest.skip("no sandbox works on this machine")
    jobs = f"{sleeper} & (setsid env -i {sleeper} &); ({sleeper} >/proc/$PPID/fd/1 &); sleep 0.2"
    alive = []

    def script(request):
        alive.extend(running(sleeper))
        return Step("Started.") if request.tool_results else bash(jobs)

    with ScriptedModel(script) as model:
        process = bot.start(model, AGENT_SANDBOX=sandbox or bot.env["AGENT_SANDBOX"])
        wait_for((bot.io / "result.json").exists)
        assert running(sleeper) == []
        assert bot.finish(process, model).reply == "Started."
    assert len(alive) >= 2


def test_a_background_job_that_ended_is_seen_to_have_ended(confined):
    start = bash("sleep 0.1 >/dev/null 2>&1 & echo $! > job")
    check = bash("while kill -0 $(cat job) 2>/dev/null; do sleep 0.1; done; echo gone")
    assert confined.run(start, check, Step("Fine.")).tool_results[1] == "gone\n"


def test_a_tool_that_prints_50_mb_leaves_our_memory_flat(bot):
    flood = "for i in $(seq 50); do yes 'a line of output' | head -c 1000000; sleep 0.02; done"
    peaks = []

    def script(request):
        status = Path(f"/proc/{process.pid}/status").read_text()
        peaks.append(int(status.split("VmHWM:")[1].split()[0]))
        return Step("Printed.") if request.tool_results else bash(flood)

    with ScriptedModel(script) as model:
        process = bot.start(model)
        assert bot.finish(process, model).reply == "Printed."
    assert peaks[1] - peaks[0] < 20_000  # kB


def stand_in(bot, script):
    path = write(bot.root / "bin/pi", f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_pi_that_prints_nothing_has_not_answered(bot):
    assert "without an answer" in bot.run(PI_BIN=stand_in(bot, "exit 0")).error


def test_a_pi_that_prints_nonsense_has_not_answered(bot):
    nonsense = (
        """printf '%s\\n' '{"type":1}' '[]' '{"type":"message_end"}' '{"ty'; echo Error: boom >&2"""
    )
    error = bot.run(PI_BIN=stand_in(bot, f"{nonsense}; exit 3"), MODEL_CHAIN=[SPARE]).error
    assert "exit status 3. Error: boom" in error


def test_a_background_job_that_keeps_printing_does_not_hold_the_call(confined):
    ran = confined.run(
        bash("echo started; while :; do echo tick; sleep 0.01; done &"), Step("Fine.")
    )
    assert ran.tool_results[0].startswith("started\n")
    assert "Wrap up" not in ran.tool_results[0]


def test_emptying_the_temporary_folder_spares_the_run(bot):
    (bot.root / "tmp").mkdir()
    steps = bash(f"rm -rf {bot.root}/tmp/*"), Step("", status=500), Step("Fine.")
    assert bot.run(*steps, TMPDIR=bot.root / "tmp", AGENT_SANDBOX="off").reply == "Fine."


def test_other_programs_that_come_and_go_are_not_taken_for_tools():
    # A new process has no children. Each listing names a process that has just ended.
    script = """
import os, subprocess
from agent_entry.runtime.sandbox.choose import Sandbox
from agent_entry.runtime.sandbox.processes import Processes
listdir, processes = os.listdir, Processes(Sandbox())
os.listdir = lambda path: [*listdir(path), "99999999"]
print(processes.has_tools())
with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True):
    print(processes.has_tools())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"True"]


def test_the_model_and_then_the_user_hear_of_a_file_that_a_job_is_still_writing(confined, sleeper):
    confined.write("log.sh", "while :; do echo row >>outbox/log.txt; sleep 0.05; done")
    jobs = f"(echo row; {sleeper}) >outbox/r.csv & sh log.sh &"
    jobs += f" echo 1 >outbox/done; {sleeper} <outbox/done &"
    wait = "until [ -s outbox/log.txt -a -s outbox/r.csv ]; do sleep 0.02; done"
    ran = confined.run(bash(f"{jobs} {wait}"), Step("Here.", delay=0.3))
    assert "A background job" in ran.requests[-1].user_messages[-1]
    assert ran.reply.startswith("Here.\n\n[log.txt")
    assert ("r.csv may be incomplete" in ran.reply, "done" in ran.reply) == (True, False)


def test_a_model_that_waits_for_its_job_sends_the_whole_file_beside_an_idle_job(bot, sleeper):
    job = "(until [ -e go ]; do sleep 0.02; done; seq 300 >outbox/r.csv; touch over) &"
    wait = "touch go; until [ -e over ]; do sleep 0.02; done; sleep 0.1"
    ran = bot.run(bash(f"{sleeper} & {job}"), Step("Soon."), bash(wait), Step("Here."))
    assert (ran.reply, len(ran.requests)) == ("Here.", 4)
    assert len((bot.workspace / "outbox/r.csv").read_text().split()) == 300


def test_a_command_can_open_its_own_output_and_loses_none_of_it(confined, bun):
    confined.write("warn.sh", "echo b >/dev/stderr; echo c | tee /dev/fd/2")
    commands = ["echo a >/dev/stdout; sh warn.sh; echo d >&2", "seq 200000", "echo e >&2; exit 3"]
    calls = [("bash", {"command": command}) for command in commands]
    opened, long, failed = confined.run(Step(tools=calls), Step("Fine.")).tool_results
    assert (opened.split(), "\n200000\n" in long) == (["a", "b", "c", "c", "d"], True)
    assert (failed.split()[0], "code 3" in failed) == ("e", True)


@pytest.mark.parametrize(("ghosts", "said"), [(8, b"False"), (999, b"True")])
def test_beside_pi_only_endless_coming_and_going_counts_as_a_tool(ghosts, said):
    script = f"""
import os, subprocess
from agent_entry.runtime.sandbox.choose import Sandbox
from agent_entry.runtime.sandbox.processes import Processes
listdir, processes, ghosts = os.listdir, Processes(Sandbox()), iter(range({ghosts}))
os.listdir = lambda path: listdir(path) + ["99999999"] * (next(ghosts, None) is not None)
with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
    print(processes.has_tools())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == said
