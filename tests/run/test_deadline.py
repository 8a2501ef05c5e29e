import base64
import json
import os
import time

import pytest

from agent_entry.run.deadline import Deadline
from agent_entry.scripted import Step
from agent_entry.settings import Settings
from tests.support.bot import bash
from tests.support.host import host_message


def token(seconds_from_now):
    claims = json.dumps({"c": "api:alice", "s": "main", "exp": time.time() + seconds_from_now})
    return base64.urlsafe_b64encode(claims.encode()).decode().rstrip("=") + ".signature"


@pytest.mark.parametrize(
    ("timeout", "token_life", "seconds"),
    [
        ("", None, 300),
        ("900000", None, 900),
        ("", 660, 600),
        ("100000", 660, 100),
        ("900000", 160, 100),
    ],
)
def test_the_earlier_limit_decides(timeout, token_life, seconds):
    env = {
        "CONTAINER_TIMEOUT_MS": timeout,
        "CALLER_TOKEN": token(token_life) if token_life else "?",
    }
    deadline = Deadline.of_run(Settings.load(env), started := time.monotonic())
    assert deadline.end - started == pytest.approx(seconds - 3, abs=2)
    assert deadline.wrap_up - started == pytest.approx(0.8 * seconds, abs=2)
    assert deadline.wrap_up < deadline.tools_end < deadline.end


def test_a_silent_only_leg_is_awaited_until_the_deadline(bot):
    ran = bot.run(Step(delay=600), CONTAINER_TIMEOUT_MS=10_000, MODEL_STALL_MS=100)
    assert "before the deadline" in ran.error
    assert (host_message(ran.error), len(ran.requests)) == ("outage", 1)


def test_a_command_is_cut_short_and_the_model_gets_a_last_turn(bot):
    steps = bash("echo early"), bash("sleep 600"), bash("touch late"), Step("What I have so far.")
    ran = bot.run(*steps, CONTAINER_TIMEOUT_MS=None, CALLER_TOKEN=token(60 + 15))
    early, cut, refused = ran.tool_results
    assert ran.reply == "What I have so far."
    assert early == "early\n"
    assert "timed out" in cut
    assert "Wrap up now" in cut
    assert "no time left" in refused
    assert [bool(request.tools) for request in ran.requests] == [True, True, False, False]
    assert not (bot.workspace / "late").exists()


def test_a_model_that_never_stops_is_stopped(bot):
    ran = bot.run(Step("And another thing. " * 999, pace=0.1), CONTAINER_TIMEOUT_MS=8000)
    assert "deadline" in ran.error
    assert host_message(ran.error) == "generic"


def test_a_tool_that_cannot_be_cut_short_still_leaves_a_last_turn(bot):
    os.mkfifo(bot.workspace / "pipe")
    stuck = Step(tools=[("read", {"path": "pipe"})])
    ran = bot.run(stuck, Step("I could not read it."), CONTAINER_TIMEOUT_MS=40_000)
    assert ran.reply == "I could not read it."
