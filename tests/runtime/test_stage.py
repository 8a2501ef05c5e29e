"""What a run does to its surroundings before and after pi."""

import os
import subprocess

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.sandbox import bwrap
from tests.support.bot import AGENT_ENTRY, bash, write
from tests.support.host_api import StandInHost


def test_a_linked_box_is_removed_before_the_run_and_after_it(confined):
    kept = write(confined.root / "state.db", "The host's own.")
    (confined.workspace / "inbox").symlink_to("../..")
    relink = "rmdir outbox; while :; do ln -sn ../.. outbox; sleep 0.01; done >/dev/null 2>&1 &"
    locked = "until [ -L outbox ]; do sleep 0.01; done; chmod 555 ."
    ran = confined.run(bash(f"ls; {relink} {locked}"), Step("Fine."))
    assert ran.tool_results[0].split()[0] == "outbox"
    assert (list(confined.workspace.glob("*box")), kept.exists()) == ([], True)
    assert "inbox was a link" in ran.notices
    assert "outbox was a link" in ran.notices


def test_a_malformed_tracing_setting_costs_neither_the_answer_nor_a_trace(bot):
    old = write(bot.traces / "mercury-1-1.jsonl", '{"v": 1, "event": "run"}\n')
    os.utime(old, (0, 0))
    ran = bot.run(TRACE_RUNS="true # note", TRACE_TTL_DAYS="a year", TRACE_DIR=bot.traces)
    assert (ran.reply, list(bot.traces.iterdir())) == ("Fine.", [old])
    assert "TRACE_RUNS is malformed" in ran.notices


def test_tools_get_the_prompts_zone_and_run_what_they_install_in_their_home(confined):
    install = "mkdir -p ~/.local/bin && ln -s /bin/date ~/.local/bin/today && today +%z"
    ran = confined.run(bash(install), Step("Fine."), DEFAULT_TIMEZONE="Asia/Calcutta")
    assert ("Asia/Calcutta" in ran.user, ran.tool_results) == (True, ["+0530\n"])


@pytest.mark.parametrize(("zone", "offset"), [("Asia/Tokyo", "+09:00"), (None, "")])
def test_a_task_gets_the_bots_zone_and_without_one_is_left_to_the_host(bot, zone, offset):
    create = "mrctl tasks create --prompt Hi"
    step = bash(f"{create} --cron '0 9 * * *'; {create} --at 2099-01-05T17:00")
    with StandInHost({"*": {"ok": True}}) as host:
        caller = {"CALLER_ID": "api:alice", "SPACE_ID": "main"}
        bot.run(step, Step("Fine."), API_URL=host.url, TZ=zone, **caller)
    cron, at = (request.body for request in host.requests if request.method == "POST")
    assert (cron.get("timezone"), at["at"]) == (zone, f"2099-01-05T17:00:00{offset}")


@pytest.mark.skipif(not bwrap.find(), reason="a small file system takes bubblewrap to make")
def test_a_temporary_folder_with_no_room_for_pis_files_is_named(bot):
    (small := bot.root / "small").mkdir()
    inside = ["bwrap", "--dev-bind", "/", "/", "--size", "4096", "--tmpfs", small]
    bot.write_input()
    with ScriptedModel(in_order(Step("Fine."))) as model:
        environ = bot.environ(model, TMPDIR=small, AGENT_SANDBOX="off")
        process = subprocess.Popen(
            [*inside, AGENT_ENTRY], env=environ, stderr=subprocess.PIPE, text=True
        )
        error = bot.finish(process, model).error
    assert f"in {small}/" in error
    assert "No space left" in error
