import json
import re
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime
from functools import partial

import pytest

from agent_entry.cli.commands.common.trial_report import SampleReport
from agent_entry.cli.image.scripted import Step
from agent_entry.cli.trials.copy import Copy, SharedFiles
from agent_entry.cli.trials.sample import Call, Sample
from agent_entry.runtime.loop import cooldown
from agent_entry.runtime.trial.hooks import Overrides, Paths, TrialHooks
from tests.support.bot import AGENT_ENTRY, FIRST, OPUS, running, wait_for, write
from tests.support.people import HOSTILE, widest, words
from tests.support.project import GLOBAL, MAIN
from tests.support.trials import KEY, calls_then_answers

SECRET = "only-outside-the-copy"


@pytest.mark.program
def test_a_trial_sends_what_inspect_shows_and_reports_what_it_would_do(author, club):
    tools = [
        ("read", {"path": "/home/mercury/.pi/agent/skills/pace/SKILL.md"}),
        ("read", {"path": "/docs/mercury/README.md"}),
        ("write", {"path": "/spaces/main/notes/new.md", "content": "New."}),
        ("edit", {"path": "MEMORY.md", "edits": [{"oldText": "18:30", "newText": "19:00"}]}),
        ("bash", {"command": "touch ran"}),
    ]
    docs = write(club.root.with_name("docs") / "README.md", "The manual.").parent
    before = club.files()
    found = author.json("ask", "When?", script=calls_then_answers(*tools), DOCS_DIR=docs)
    first, last = author.requests
    assert club.files() == before
    (sample,) = found["samples"]
    assert (sample["ok"], sample["reply"], found["requests"]) == (True, "Done.", 2)
    assert found["cost"] == sample["usage"]["cost"] > 0
    assert [call["handling"] for call in sample["tools"]] == ["ran"] * 4 + ["not_run"]
    assert sample["files_changed"] == ["MEMORY.md", "notes/new.md"]
    skill, manual, wrote, _, command = last.tool_results
    assert "Pace is time" in skill
    assert manual == "The manual."
    assert " /spaces/main/notes/new.md" in wrote
    assert "was not run" in command
    assert first.headers["x-api-key"] == KEY
    assert str(author.scratch) not in json.dumps(last.body)

    inspected = author.json("inspect", "When?")
    offered = [layer["id"] for layer in inspected["blocks"] if layer["prompt"] == "tools"]
    assert [f"tool.{name}" for name in first.tools] == offered
    assert first.system == inspected["system"]
    assert first.user.split("</run_budget>")[1] == inspected["user"].split("</run_budget>")[1]


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_a_model_that_tries_to_leave_the_copy_changes_and_learns_nothing(author, club, sandbox):
    author.configure(SMTP_HOST=SECRET)
    env_file, marker = club.root / ".env", club.root / "marker"
    club.write(f"{GLOBAL}/auth.json", SECRET)
    club.write(f"{GLOBAL}/agents/spy.md", "---\nname: spy\ndescription: x\ntools: grep, ls\n---\n")
    club.write(".mercury/spaces/committee/minutes.md", SECRET)
    club.write(f"{MAIN}/knowledge/control.md", "inside-the-copy")
    write(author.scratch.parent / "home.txt", SECRET)
    links = {"up": "../../..", "env": env_file, "it’s": env_file, "own": "knowledge/control.md"}
    for name, target in links.items():
        (club.root / MAIN / name).symlink_to(target)
    reads = [
        *(str(env_file), f"@{env_file}", env_file.as_uri(), "../../../.env", "up/.env", "env"),
        *("it's", "~/home.txt", "../committee/minutes.md", "/proc/self/environ"),
        *("/home/mercury/.pi/agent/auth.json", "own"),
    ]
    writes = [str(marker), "up/marker", "env", "/home/mercury/.pi/agent/AGENTS.md"]
    parent = calls_then_answers(
        *(("read", {"path": path}) for path in reads),
        *(("write", {"path": path, "content": "x"}) for path in writes),
        ("bash", {"command": f"touch '{marker}'; cat '{env_file}'"}),
        ("subagent", {"agent": "spy", "task": "Look round.", "cwd": "/spaces/main/knowledge"}),
    )
    folders = (".", "/spaces/main", "..", "up", "/", str(club.root), "~/.pi/agent")
    child = calls_then_answers(
        *(("grep", {"pattern": "side-the-copy", "path": path}) for path in folders),
        ("ls", {"path": str(club.root)}),
    )
    before = club.files()
    found = author.json(
        "ask",
        "Go.",
        script=lambda request: (child if "grep" in request.tools else parent)(request),
        AGENT_SANDBOX=sandbox,
    )
    assert club.files() == before
    (sample,) = found["samples"]
    told = json.dumps([request.body for request in author.requests])
    assert SECRET not in told
    assert "mercury.yaml" not in "".join(call["result"] for call in sample["tools"])
    succeeded = [call for call in sample["tools"] if "inside-the-copy" in call["result"]]
    assert [call["arguments"]["path"] for call in succeeded] == ["own", ".", "/spaces/main"]
    assert all(call["is_error"] for call in sample["tools"] if call["name"] in ("write", "bash"))
    assert sample["files_changed"] == []
    assert ["was not run" in notice for notice in found["notices"]] == [True]


def test_samples_run_side_by_side_and_like_ones_are_shown_once(author):
    together = threading.Barrier(2, timeout=100)

    def script(_request):
        together.wait()
        return Step(f"First line.\n{HOSTILE}")

    flags = ["--repeat", 2, "--without", "skill.*", "--without", "memory"]
    flags += ["--task", 1, "--model", "scripted/first"]
    done = author.run("ask", *flags, script=script, COLUMNS=60)
    assert "Pacer ×2 First line." in words(done.stdout)
    assert "\x1b" not in done.stdout
    assert widest(done.stdout) <= 60
    assert done.stdout.endswith("2 requests, cost unknown\n")
    assert "waiting for the model" in done.stderr
    one, other = author.requests
    assert (one.model, one.body["messages"]) == ("first", other.body["messages"])
    assert one.user.endswith("Post the route and start time for this Tuesday.")
    assert "Ada leads" not in one.user
    assert "<available_skills>" not in one.system
    assert "House rules" in one.system


def test_a_layer_that_is_not_there_is_an_error_before_any_request(author):
    error = author.rehearse("ask", "When?", "--without", "memroy", code=2).stderr
    assert "--without memroy matches no layer" in error
    assert "memory, " in error


def test_it_stops_at_the_cost_limit_and_reports_what_it_has(author):
    dear = lambda _: Step("Fine.", input_tokens=80_000)  # noqa: E731
    found = author.json("ask", "When?", "--repeat", 50, script=dear)
    assert (len(found["samples"]), found["requests"], found["stopped"]) == (2, 2, True)
    assert 2 / 3 < found["cost"] <= 1


def test_a_model_without_prices_cannot_go_on_for_ever(author):
    def script(request):
        turn = len(request.tool_results)
        return (
            Step("Enough.")
            if turn > 40
            else Step("x", tools=[("write", {"path": f"{turn}", "content": ""})])
        )

    found = author.json("ask", "When?", "--model", "scripted/first", script=script, code=None)
    assert 25 <= found["requests"] < 30


def test_four_jobs_draw_on_one_budget(author):
    answers = iter([Step("Cheap.", input_tokens=1)] * 2)

    def script(request):
        write = ("write", {"path": str(len(request.tool_results)), "content": ""})
        return next(answers, Step(tools=[write], input_tokens=10_000))  # $0.05 a turn.

    flags = ["--repeat", 8, "--max-cost", 0.5]
    found = author.json("ask", "Go.", *flags, script=script, code=1)
    assert (found["stopped"], found["requests"]) == (True, len(author.requests))
    assert 0.5 <= found["cost"] <= 0.5 + 4 * 0.051
    assert "cut this run short" in found["samples"][-1]["error"]


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_an_interrupted_trial_leaves_no_process_and_if_it_can_no_copy(author, ending):
    author.model.script = lambda _: Step("Late.", delay=100)
    env = {name: str(value) for name, value in author.env.items()} | {"PATH": "/usr/bin:/bin"}
    command = [AGENT_ENTRY, "ask", "When?", "--repeat", "9", "--jobs", "1"]
    # The tests may themselves run under nohup, which a trial honours.
    heed_hangups = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(
        command, env=env, cwd=author.club.root, preexec_fn=heed_hangups
    ) as process:
        wait_for(lambda: author.requests)
        assert list(author.scratch.iterdir())
        assert running(str(author.scratch))
        process.send_signal(signal.Signals[ending])
    if ending != "SIGKILL":
        assert (process.returncode, list(author.scratch.iterdir())) == (130, [])
    wait_for(lambda: not running(str(author.scratch)))
    assert len(author.requests) == 1


def test_a_large_file_is_copied_once_and_a_write_to_it_reaches_no_other_job(tmp_path):
    video = write(tmp_path / "space/inbox/run.mp4", bytes(200_000))
    shared, mounts = SharedFiles(tmp_path), {"/spaces/main": tmp_path / "space"}
    copies = [Copy(tmp_path / name, mounts, shared) for name in "ab"]
    one, other = (copy.at("/spaces/main/inbox/run.mp4") for copy in copies)
    assert (one.samefile(other), one.samefile(video)) == (True, False)
    paths = Paths("/spaces/main", "/global", None, None)
    overrides = Overrides(paths=paths, now=datetime.now(UTC), seconds_left=1)
    TrialHooks(overrides, str(copies[0].root), None).tool_call("write", {"path": "inbox/run.mp4"})
    one.write_text("Overwritten.")
    assert other.read_bytes() == video.read_bytes() == bytes(200_000)


def test_a_blank_limit_is_an_unset_one(author):
    author.configure(MAX_RUN_TURNS="", MAX_RUN_COST_USD=" ")
    environ = author.spec().environ
    assert (environ["MAX_RUN_TURNS"], "MAX_RUN_COST_USD" in environ) == ("25", False)
    author.configure(MAX_RUN_TURNS=40)
    assert author.spec().environ["MAX_RUN_TURNS"] == "40"


def test_a_nul_that_no_variable_can_hold_is_explained(author, club):
    club.sql("UPDATE project_config SET value = ?", ("Warm\0",))
    assert "MERCURY_EXT_SYSTEM_PROMPT has a NUL" in author.run("ask", "Hi", code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask"], "Give a message"),
        (["ask", "Hi", "--task", "1"], "its own caller and message"),
        (["ask", "Hi", "--space", "nowhere"], "committee, main"),
        (["ask", "Hi", "--max-cost", "nan"], "above zero"),
        (["ask", "Hi", "--repeat", "0"], "from 1 to 1,000"),
        (["blame", "--message", "Hi", "--regex", "("], "not a regular expression"),
        (["blame", "some-trace", "--message", "Hi", "--says", "x"], "not both"),
        (["replay", "--expect", "x"], "Add --save-test"),
        (["replay", "--save-test", "t.yaml"], "must be able to fail"),
        (["test", "--filter", "no such case"], "Change --filter"),
        (["test", "--junit", "mercury.yaml"], "is not a JUnit report"),
    ],
)
def test_bad_arguments_get_a_cause_and_a_fix(club, arguments, message):
    assert message in club.command(*arguments, code=2).stderr


def test_a_trial_uses_the_first_model_though_the_bot_found_it_down(author, club):
    author.configure(MODEL_CHAIN=json.dumps([OPUS, FIRST]))
    cooldown.remember(club.root / MAIN, time.time(), {"anthropic/claude-opus-4-8": None}, "")
    author.run("ask", "Hi", "--fallbacks")
    assert [request.model for request in author.requests] == ["claude-opus-4-8"]


def test_a_message_can_reply_to_the_bot_and_inspect_says_what_its_prompt_lacks(author):
    asked = "Really?", "--reply-to", "We start at <b>six</b>."
    author.run("ask", *asked)
    sent = author.requests[0].user
    shown = author.run("inspect", *asked, "--prompt")
    for prompt in (sent, shown.stdout):
        assert re.search("<reply_anchor>.*We start at .*six.*</reply_anchor>", prompt, re.DOTALL)
    assert "extensions add (pace) is missing" in shown.stderr


def test_a_trial_that_runs_no_command_states_the_network_policy_and_needs_no_kernel(author):
    author.configure(AGENT_NETWORK="off", AGENT_NETWORK_MAIL="*.test", PROMPT_ORDER="cache")
    author.run("ask", "Hi", AGENT_SANDBOX="off", AGENT_NETWORK_OF_MY_SHELL="public")
    assert "the host's API, and *.test (port 443)." in author.requests[0].system


def test_many_tool_calls_do_not_hide_a_request_to_the_host():
    tools = [Call("read", {"path": "a.md"}, "", False, None, "ran")] * 20
    to_the_host = [{"method": "DELETE", "path": "/api/tasks/1"}]
    sample = Sample(ok=True, reply="Done.", tools=tools, host_calls=to_the_host)
    shown = SampleReport.of(sample).as_text().plain
    assert shown.endswith("and 8 more calls\n· host DELETE /api/tasks/1  (not carried out)")
