"""The companion's copy of the history, under real Bun."""

import json
import shutil
import time
from functools import partial

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.cli.project.recall import FORGOTTEN_FILE, forget_messages
from agent_entry.runtime.record.history_db import FOLDER
from agent_entry.runtime.record.history_store import DATABASE
from tests.cli.project.companion import test_companion
from tests.support.bot import AGENT_ENTRY, bash
from tests.support.history import Run, changes, edit
from tests.support.project import MAIN

COPY = f".mercury/agent-entry/history/main/{DATABASE}"

club, host = test_companion.club, test_companion.host


@pytest.fixture
def run(club, bot, host):
    """Begin a run as the host does: the companion's hook comes first."""

    def begin(caller):
        handled = host(caller=caller)
        begin.warnings += handled.warnings
        return Run(bot.snapshot(HISTORY_SECRET=handled.env["HISTORY_SECRET"]).inputs, caller)

    club.lend_to(bot)
    club.write(f"{MAIN}/MEMORY.md", "a")
    begin.warnings = []
    with begin("api:ann") as ann:
        ann.tool(f"printf b >MEMORY.md; cp -r {FOLDER} old")
    return begin


def logged(club):
    log = json.loads(club.command("memory", "log", "--json", code=0).stdout)
    return [(one["caller"], one["added"]) for one in log if one["path"] == "MEMORY.md"]


def forge(club):
    """As a member's script could: a store in good order, that names someone else."""
    shutil.rmtree(club.root / MAIN / FOLDER)
    for text in "xyzxyzxyzxyzc":
        edit(club, text, "api:innocent")


@pytest.mark.parametrize(
    ("harm", "added"),
    [
        ("find . -mindepth 1 -delete", []),
        (f"printf c >MEMORY.md; sed -i s/api:ann/api:eve/ {FOLDER}/*", ["c"]),
        (f"printf c >MEMORY.md; cp old/* {FOLDER}", ["c"]),
        (f"printf c >MEMORY.md; rm -r {FOLDER}; ln -s knowledge {FOLDER}", ["c"]),
        (forge, ["c"]),
    ],
    ids=["wiped", "edited", "older", "link", "forged"],
)
def test_a_store_that_a_killed_run_spoilt_is_replaced_and_the_change_is_theirs(
    club,
    run,
    harm,
    added,
):
    with run("api:bob") as bob:
        bob.start(partial(harm, club) if callable(harm) else harm)
        bob.kill()
    expected = [("api:bob", added), ("api:ann", ["b"])]
    assert (logged(club), run.warnings) == (expected, [])
    assert "memory" not in [finding["kind"] for finding in club.findings()]
    with run("api:cleo"):
        pass
    assert (logged(club), len(run.warnings)) == (expected, 1)
    assert ("MEMORY.md", "api:ann", b"a", b"b") in changes(club.root / MAIN)


def test_a_commands_change_reaches_both_copies_and_is_not_taken_for_a_forgery(club, run):
    with run("api:bob") as bob:
        bob.tool("printf c >MEMORY.md")
    club.command("memory", "purge", ".", "--space", "main", code=0)
    assert (club.root / COPY).read_bytes() == (club.root / MAIN / FOLDER / DATABASE).read_bytes()
    with run("api:cleo") as cleo:
        cleo.tool("printf d >MEMORY.md")
    assert (logged(club), run.warnings) == ([("api:cleo", ["d"])], [])


def test_the_copy_follows_a_real_run_without_waiting_for_the_next_message(club, bot, host, run):
    same = f"cmp -s {COPY} {MAIN}/{FOLDER}/{DATABASE}"
    script = f"{AGENT_ENTRY}; for _ in $(seq 300); do {same} && break; sleep .05; done"
    with ScriptedModel(in_order(bash("printf c >MEMORY.md"), Step("Fine."))) as model:
        container = {"command": ["sh", "-c", script], "env": bot.environ(model)}
        assert host(container | {"payload": bot.payload}).result["reply"] == "Fine."
    shutil.rmtree(club.root / MAIN / FOLDER)
    log = json.loads(club.command("memory", "log", "--json", code=0).stdout)
    assert [(one["added"], bool(one["run"])) for one in log] == [(["c"], True), (["b"], True)]


def test_the_copy_goes_with_its_space(club, host, run):
    gone = club.write(COPY.replace("/main/", "/gone/"), "Old.")
    host()
    assert (gone.exists(), (club.root / COPY).exists()) == (False, True)


def test_a_new_space_does_not_inherit_the_history_of_a_deleted_one_with_its_id(club, run):
    with run("api:bob"):
        pass
    shutil.rmtree(club.root / MAIN)
    club.write(f"{MAIN}/AGENTS.md", "A new space.")
    assert ("api:ann", ["b"]) in logged(club)  # With the same members, it was only wiped.
    club.sql("UPDATE space_roles SET created_at = ?", [int(time.time() * 1000)])
    assert logged(club) == []
    with run("api:cleo") as cleo:
        cleo.tool("printf d >MEMORY.md")
    assert (changes(club.root / MAIN), run.warnings) == ([("MEMORY.md", "api:cleo", b"", b"d")], [])


def test_a_companion_that_is_installed_again_keeps_the_history_of_the_time_between(club, run):
    with run("api:bob"):
        club.remove_companion()
    edit(club, "c", "api:cleo")
    club.command("install", code=0)
    with run("api:bob"):
        pass
    assert (logged(club), run.warnings) == ([("api:cleo", ["c"]), ("api:ann", ["b"])], [])


def test_a_forgotten_message_is_not_in_the_next_members_chat_history(club, bot, host):
    for text in ("I have asthma.", "I have a bike."):
        club.sql("INSERT INTO messages VALUES (NULL, 'main', 'user', ?, 1775044800000)", [text])
    club.lend_to(bot)  # The host goes on sending both.
    assert "asthma" in bot.prompts(**host().env).user
    club.command("memory", "forget", "asthma", "--yes", code=0)
    for prompt in (bot.run(**host().env).user, json.dumps(club.launch().payload)):
        assert ("asthma" in prompt, "a bike" in prompt) == (False, True)


def test_if_it_is_unknown_what_was_forgotten_no_earlier_message_is_sent(club, bot, host):
    club.sql("INSERT INTO messages VALUES (NULL, 'main', 'user', 'I have asthma.', 1775044800000)")
    club.lend_to(bot)
    assert "asthma" in bot.prompts(**host().env).user
    assert "asthma" in json.dumps(club.launch().payload)
    club.write(f".mercury/{FORGOTTEN_FILE}", '{"version": 1, "ids": [')
    ran, preview = bot.run(**host().env), club.launch()
    assert ("asthma" in ran.user, "history_hidden" in ran.log) == (False, True)
    assert "asthma" not in json.dumps(preview.payload)
    assert "history_hidden" in [notice.code for notice in preview.notices]


def test_another_spaces_many_forgotten_messages_do_not_bring_this_ones_back(club, host):
    club.sql("INSERT INTO messages VALUES (900, 'main', 'user', 'I have asthma.', 1775044800000)")
    club.sql(
        "WITH n(i) AS (SELECT 1000 UNION ALL SELECT i + 1 FROM n LIMIT 10001) "
        "INSERT INTO messages SELECT i, 'committee', 'user', 'Hi.', 1775044800000 FROM n"
    )
    forget_messages(club.root / ".mercury", [900, *range(1000, 11_001)])
    assert host().env["FORGOTTEN_MESSAGES"] == "[900]"
