"""Older messages in trials: the project's, a test case's, and those of a recorded run."""

import json

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.trials import cases

APRIL = 1_775_044_800_000
QUESTION = "What is the locker code?"


@pytest.fixture
def chat(club):
    rows = [("Cleo: The locker code is 4711.", APRIL), *[("Ada: hm", APRIL * 2)] * 50]
    club.sql("INSERT INTO messages VALUES (NULL, 'main', 'ambient', ?, ?)", *rows)


def recalled(spec):
    return [row["content"] for row in json.loads(spec.environ.get("RECALLED_MESSAGES", "[]"))]


def test_blame_finds_a_cause_in_what_was_recalled(author, chat):
    def reply(prompt):
        return "It is 4711." if "4711" in prompt else "No idea."

    found = author.search("--message", QUESTION, "--says", "4711", reply=reply)
    assert "recall" in json.dumps(found["causes"])


def test_without_the_companion_a_trial_recalls_nothing(author, chat):
    assert "4711" in recalled(author.spec(message=QUESTION))[0]
    author.club.remove_companion()
    assert recalled(author.spec(message=QUESTION)) == []
    given = author.spec(message=QUESTION, older=[{"role": "user", "content": "My locker"}])
    assert recalled(given) == ["My locker"]
    assert "no_companion" in [notice.code for notice in given.notices]


def test_a_case_searches_its_own_older_messages_and_never_the_live_chat(author, chat):
    older = [
        {"role": "user", "name": "Ada", "content": "Locker code: 0815", "at": "2026-01-05 10:00"},
        {"role": "ambient", "name": "Ben", "content": "Mine too", "at": "2026-01-05 10:00"},
        {"role": "ambient", "content": "Ben: Lovely weather"},
    ]
    sent = "2026-01-05 Ada: Locker code: 0815\n2026-01-05 Ben: Mine too\n</recalled_messages>"
    live = {"type": "not-prompt-contains", "value": "4711"}
    with_older = [live, {"type": "prompt-contains", "value": sent}]
    tests = cases(
        {"vars": {"message": QUESTION}, "assert": [live]},
        {"vars": {"message": QUESTION, "older": older}, "assert": with_older},
    )
    author.run("test", author.club.write("t.yaml", tests))


def test_a_replay_and_its_saved_case_get_what_the_run_recalled(author, bot, chat):
    club = author.club
    club.lend_to(bot)
    rows = [("assistant", "A <b> & c", None), ("user", "It was 0815.", "Ada")]
    rows = [
        {"id": n, "role": role, "content": text, "name": name, "createdAt": APRIL}
        for n, (role, text, name) in enumerate(rows)
    ]
    bot.payload["prompt"] = QUESTION
    env = {"TRACE_RUNS": 1, "TRACE_DIR": club.root / ".mercury/traces", "RECALLED_MESSAGES": rows}
    user = bot.run(Step("0815"), **env).user
    layer = user[user.index("<recalled_messages>") : user.index("</recalled_messages>")]
    author.run("replay")
    assert f"{layer}</recalled_messages>" in author.requests[0].user
    author.run("replay", "--save-test", "t.yaml", "--expect", "Fine")
    author.run("test", "t.yaml", "--repeat", 1, script=lambda _: Step("Fine."))
    assert f"{layer}</recalled_messages>" in author.requests[0].user
    save = "replay", "--reject", "0815", "--save-test", "u.yaml"
    assert "--without recall" in " ".join(author.run(*save).stderr.split())
    assert "recalled" not in author.json(*save, "--without", "recall")["saved"]["case"]["vars"]
    author.run("replay", "--as", "example:cleo")
    assert "<recalled_messages>" not in author.requests[0].user
