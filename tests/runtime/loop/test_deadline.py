import base64
import json
import os
import time

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.settings import Settings
from tests.support.bot import bash, tools_ended
from tests.support.people import at_start_up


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


# The run's clock stands at the seconds that a symlink names, so a busy machine changes nothing.
HELD_CLOCK = """
import pathlib, time
from agent_entry.runtime.loop.deadline import Clock
started = time.monotonic()
Clock.now = lambda _: started + float(pathlib.Path({path!r}).readlink().name)
"""


@pytest.fixture
def set_clock(bot):
    """In a run of 600 s, wrap-up is at 480, tools end at 567 and the run at 597."""
    clock = bot.workspace / "clock"
    bot.env |= at_start_up(bot.root, HELD_CLOCK.format(path=str(clock)))
    bot.env["CONTAINER_TIMEOUT_MS"] = 600_000

    def to(seconds):
        clock.with_name("new").symlink_to(str(seconds))
        clock.with_name("new").replace(clock)

    to(0)
    return to


def test_a_silent_model_is_given_up_at_the_deadline(bot, set_clock):
    ran = bot.run(script=lambda _: set_clock(598) or Step(delay=600))
    assert "deadline" in ran.error
    assert len(ran.requests) == 1


def test_a_command_is_cut_short_and_the_model_gets_a_last_turn(bot, set_clock):
    slow = bash("ln -s 568 new && mv -f new clock; sleep 600")
    steps = in_order(bash("echo early"), slow, bash("touch late"), Step("What I have so far."))

    def script(request):
        if len(request.tool_results) == 1:
            set_clock(564)
        return steps(request)

    ran = bot.run(script=script)
    early, cut, refused = ran.tool_results
    assert ran.reply == "What I have so far."
    assert early == "early\n"
    assert "timed out" in cut
    assert "Wrap up now" in cut
    assert "no time left" in refused
    assert list(map(tools_ended, ran.requests)) == [False, False, True, True]
    assert not (bot.workspace / "late").exists()


def test_a_tool_that_cannot_be_cut_short_still_leaves_a_last_turn(bot, set_clock):
    os.mkfifo(bot.workspace / "pipe")
    steps = Step(tools=[("read", {"path": "pipe"})]), Step("I could not read it.")
    with ScriptedModel(in_order(*steps)) as model:
        process = bot.start(model)
        with open(bot.workspace / "pipe", "w"):  # It opens once pi is reading.
            set_clock(570)
            assert bot.finish(process, model).reply == "I could not read it."
