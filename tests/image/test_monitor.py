"""The real companion under Bun, with real containers, while a model fails and recovers."""

import json
from contextlib import contextmanager

import pytest

from agent_entry.cli.image.scripted import Step, in_order
from tests.support.bot import OPUS, SPARE, bash, by_model
from tests.support.companion_host import OWNER, CompanionHost
from tests.support.container import IO_DIR
from tests.support.lan import GVISOR, LanBot
from tests.support.project import Club

CHAIN = json.dumps([OPUS, SPARE])
GONE = [Step("No such model.", status=404)]


@pytest.fixture
def host(tmp_path_factory, bun):
    host = CompanionHost(Club(tmp_path_factory.mktemp("host") / "club"), bun, quick=False)
    yield host
    host.stop()


@contextmanager
def message(host, bot):
    with host.message() as (io, env):
        io.chmod(0o777)
        bot.mounts[io] = bot.mounts.pop(bot.io)
        bot.io = io
        bot.payload["callerRole"] = "member"
        yield env


def answer(host, bot, script, **more):
    with message(host, bot) as env:
        return bot.run(script=script, **env | {"MODEL_CHAIN": CHAIN} | more)


def problems(host, code):
    return [one["kind"] for one in host.status(code)["problems"]]


def test_each_alert_comes_once_and_status_follows(host, bot):
    host.start(MODEL_CHAIN=CHAIN)
    for _ in range(3):
        assert answer(host, bot, by_model(spare=[Step("Fine.")], others=GONE)).reply
    (fallback,) = host.alerts
    assert "scripted/spare has answered 3 times running" in fallback
    assert "HTTP 404" in fallback
    assert problems(host, 1) == ["fallback"]
    assert len([line for line in host.log if "HTTP 404" in line]) == 1

    for _ in range(2):
        assert answer(host, bot, in_order(*GONE)).error
    assert problems(host, 1) == ["runs", "fallback"]
    assert answer(host, bot, in_order(Step("Fine."))).reply
    _, failing, recovered = host.alerts
    assert "The last 2 runs in main failed" in failing
    assert "claude-opus-4-8 is no longer failing" in recovered
    assert "The bot is answering again" in recovered
    assert {message["to"] for message in host.sent} == {OWNER}
    status = host.status(0)
    week = status["spaces"][0]["week"]
    assert (status["state"], week["runs"], week["failed"]) == ("attention", 6, 2)
    (untried,) = status["problems"]  # Nothing has shown that the fallback works again.
    assert "scripted/spare has failed in 2 runs" in untried["cause"]
    assert not (host.club.root / ".mercury/traces").exists()


def test_even_unconfined_commands_cannot_forge_the_record_and_so_dodge_the_budget(host, bot):
    host.start(MAX_DAY_COST_USD="0.001")
    forged = json.dumps({"v": 1, "ok": True, "usage": {}, "notice_codes": ["forged"]})
    command = (
        f"cd {IO_DIR}; echo '{forged}' > record.jsonl && echo written; "
        f"for f in /proc/1/fd/*; do [ -f $f ] && echo '{forged}' > $f && echo reached; done"
    )
    ran = answer(host, bot, in_order(bash(command), Step("Fine.")), AGENT_SANDBOX="off")
    assert ran.tool_results[0].split()[0] == "written"
    assert "reached" not in ran.tool_results[0]
    (record,) = host.records()
    assert "forged" not in record["notice_codes"]
    assert record["usage"][record["leg"]]["cost"] == pytest.approx(ran.result["usage"]["cost"])
    assert "block" in host.hook()


def test_under_gvisor_the_record_outlives_its_name(host, lan, tmp_path):
    bot = LanBot(tmp_path, lan, flags=GVISOR)
    with message(host.start(), bot) as env:
        played = bot.play({"listing": f"echo {IO_DIR}/*"}, **env)
    listing = played.outputs["listing"]
    assert ("input.json" in listing, "record.jsonl" in listing) == (True, False)
    (record,) = host.records()
    assert (record["ok"], record["space"]) == (True, "main")
    cost = played.ran.result["usage"]["cost"]
    assert record["usage"][record["leg"]]["cost"] == pytest.approx(cost) != 0
