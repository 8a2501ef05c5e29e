"""A scheduled run, as it is told of itself and as later runs see it."""

import re
import time

import pytest
import yaml

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from tests.cli.project.companion import test_companion
from tests.support.bot import AGENT_ENTRY, numbered

club, host = test_companion.club, test_companion.host

PROMPT = f"Check the <backup>. {numbered('step', 300)}"


@pytest.fixture(autouse=True)
def silent_task(club):
    club.sql("ALTER TABLE tasks ADD silent")
    club.sql("INSERT INTO tasks VALUES (2, 'main', 'backup', ?, 'example:ada', 1, 1)", [PROMPT])


def test_a_silent_task_is_not_told_that_its_reply_is_posted(club, bot, host):
    for task, silent in ((1, False), (2, True)):
        launch = club.launch(task=task)
        given = host(caller="example:ada", prompt=launch.payload["prompt"]).env["SCHEDULED_TASK"]
        assert given == launch.environ["SCHEDULED_TASK"]
        bot.payload["authorName"] = None
        told = bot.layers(SCHEDULED_TASK=given)["scheduled_task"].text
        assert told.startswith(f'<scheduled_task task="{task} ')
        assert ("is silent" in told, "is posted" in told) == (silent, not silent)


def test_later_runs_and_replays_see_a_short_task_and_no_message_from_its_creator(club, bot, host):
    weekly, own_words = club.launch(task=1).payload["prompt"], f"{PROMPT} Please."
    for prompt in (weekly, PROMPT, own_words):
        host(caller="example:ada", prompt=prompt)
        now = time.time() * 1e3
        rows = ("user", prompt, now), ("assistant", "Done.", now)
        club.sql("INSERT INTO messages VALUES (NULL, 'main', ?, ?, ?)", *rows)
    club.sql("DELETE FROM tasks")  # As the host does after a one-off task.

    launch = club.lend_to(bot)
    with ScriptedModel(in_order(Step("Fine."))) as model:
        container = {"command": [AGENT_ENTRY], "env": bot.environ(model), "payload": bot.payload}
        env = host(container).env
    assert env["HISTORY_SPEAKERS"] == launch.environ["HISTORY_SPEAKERS"]
    history = re.search("(?s)<history>.*</history>", model.requests[0].user)[0]
    posted, silent = re.findall("<task_run .*", history)
    assert posted == f'<task_run task="1 weekly-plan" reply="posted">{weekly}</task_run>'
    assert silent.startswith('<task_run task="2 backup" reply="not posted">Check the &lt;backup')
    assert silent.endswith("[… cut]</task_run>")
    assert (history.count('name="Ada Example"'), history.count("step299")) == (1, 1)

    club.command("replay", "--save-test", "t.yaml", "--expect", "Fine", code=0)
    (case,) = yaml.safe_load((club.root / "t.yaml").read_text())["tests"]
    given = club.launch(history=case["vars"]["history"])
    bot.payload["messages"] = given.payload["messages"]
    layer = bot.layers(HISTORY_SPEAKERS=given.environ["HISTORY_SPEAKERS"])["history"]
    assert (silent in layer.text, layer.decision) == (True, "clipped")
