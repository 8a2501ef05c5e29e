"""Records, alerts, the budget and `status`. tests/image/test_monitor.py has real containers."""

import json
import os
import re
import shutil
import signal
from datetime import UTC, datetime, timedelta

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.cli.project import companion, example
from agent_entry.runtime.loop.failures import FailureKind
from tests.support.bot import FIXTURES, OPUS, SPARE, bash, by_model, wait_for
from tests.support.companion_host import OWNER, RUNS, CompanionHost
from tests.support.people import HOSTILE, on_a_terminal, widest, words
from tests.support.project import MAIN, Club, skill

FIRST, FALLBACK = "anthropic/claude-opus-4-8", "scripted/spare"
CHAIN = json.dumps([OPUS, SPARE])
TASK = {"caller": OWNER, "prompt": "Post the route and start time for this Tuesday."}


def answered(cost=0.01, by=FIRST, after=(), codes=(), chain=(FIRST, FALLBACK)):
    return {
        "ok": True,
        "chain": chain,
        "leg": by,
        "tried": [*after, {"leg": by}],
        "usage": {by: {"inputTokens": 100, "outputTokens": 10, "cost": cost}},
        "notice_codes": codes,
    }


def attempt(failure, status=None, model=FIRST):
    return {"leg": model, "failure": failure, "status": status}


def failed(failure="outage", status=None):
    return {"ok": False, "chain": [FIRST], "leg": FIRST, "tried": [attempt(failure, status)]}


def fell_back(failure="rejected", status=404):
    return answered(by=FALLBACK, after=[attempt(failure, status)])


@pytest.fixture
def club(tmp_path):
    return Club(tmp_path / "my club")  # Bun takes a ? in a module's path for a query.


@pytest.fixture
def host(club, bun):
    host = CompanionHost(club, bun)
    yield host
    host.stop()


def kinds(status):
    return [one["kind"] for one in status["problems"] if one["kind"] != "alerts"]


def everything_kept(host):
    files = (path for path in (host.club.root / RUNS).rglob("*") if path.is_file())
    shown = (host.club.command(*line.split()).stdout for line in ("status", "traces list --json"))
    return "\n".join([*(path.read_text() for path in files), *host.log, *host.alerts, *shown])


# The record


def real_run(host, bot, script, **more):
    with host.message() as (bot.io, env):
        return bot.run(script=script, **env | {"IO_DIR": bot.io} | more)


def test_no_text_of_a_run_is_kept_although_its_trace_has_it_all(club, host, bot):
    host.start(TRACE_RUNS="on", MODEL_CHAIN=CHAIN)
    places = ("message", "history", "file", "command", "path", "reply", "error", "sent")
    bot.payload |= {"prompt": "canary-message", "callerRole": "member"}
    bot.payload["messages"] = [{"role": "user", "content": "canary-history", "createdAt": 1}]
    bot.write("notes.md", "canary-file")
    steps = [
        bash("cat notes.md # canary-command"),
        Step(tools=[("write", {"path": ".pi/skills/canary-path/SKILL.md", "content": "x"})]),
        bash("echo canary-sent > outbox/canary-sent.txt"),
        Step("canary-reply, and the key canary-secret-key-1"),
    ]
    refusing = [Step("canary-error", status=404)]
    env = {"MODEL_CHAIN": CHAIN, "OPENAI_API_KEY": "canary-secret-key-1"}
    ran = real_run(host, bot, by_model(spare=steps, others=refusing), **env)
    assert "canary-path" in ran.notices
    assert "canary-error" in real_run(host, bot, in_order(*refusing), TRACE_RUNS="off").error

    traces = "".join(path.read_text() for path in club.root.glob(".mercury/traces/*"))
    assert [place for place in places if f"canary-{place}" not in traces] == []
    first, second = host.records()
    assert (first["ok"], first["leg"], first["caller_name"]) == (True, FALLBACK, "Ben Sample")
    assert first["tried"] == [attempt("rejected", 404), attempt(None, model=FALLBACK)]
    assert {"rule_refused", "reply_secret"} <= set(first["notice_codes"])
    assert first["usage"][FALLBACK]["inputTokens"] == ran.result["usage"]["inputTokens"]
    assert (second["failure"], second["duration_ms"] > 0) == ("rejected", True)

    # The first run counts once, though it has a trace and a record. The second's trace is empty.
    listed = json.loads(club.command("traces", "list", "--json").stdout)
    assert [(row["status"], row["traced"]) for row in listed] == [("failed", False), ("ok", True)]
    (group,) = json.loads(club.command("traces", "stats", "--json").stdout)
    assert (group["runs"], group["failed"]) == (2, 1)
    shutil.rmtree(club.root / ".mercury/traces")
    assert "tried to change the rules" in everything_kept(host)
    assert "canary" not in everything_kept(host)


def test_a_killed_run_is_recorded_with_its_cost_and_so_is_one_that_cannot_start(host, bot):
    host.start()
    script = in_order(bash("true"), Step("Late.", delay=60))
    with host.message() as (bot.io, env), ScriptedModel(script) as model:
        process = bot.start(model, **env | {"IO_DIR": bot.io})
        wait_for(lambda: model.requests[1:])
        process.send_signal(signal.SIGKILL)
        process.communicate()
    assert "MAX_DAY_COST_USD" in real_run(host, bot, None, MAX_DAY_COST_USD="$5").error
    killed, malformed = host.records()
    assert (killed["failure"], killed["usage"][FIRST]["cost"] > 0) == ("killed", True)
    assert (malformed["failure"], malformed["space"]) == ("error", "main")


def test_a_run_that_the_host_did_not_outlive_is_recorded_at_its_next_start(host):
    with host.start().message() as (io, _):
        (io / "record.jsonl").write_text(json.dumps(answered(0.5) | {"v": 1, "ok": None}))
        host.stop()
    (record,) = host.start().records()
    assert (record["failure"], record["caller"]) == ("killed", example.CALLER)
    assert host.start().status(0)["spaces"][0]["today"] == {
        "runs": 1,
        "failed": 1,
        "cost": 0.5,
        "unpriced": 0,
    }


def test_runs_that_overlap_are_billed_to_their_own_spaces(host):
    host.start().hook("committee", OWNER)
    with host.message("main") as (first, _), host.message("constructor") as (second, _):
        for io, cost in ((first, 1), (second, 2)):
            forged = {"v": 1, "space": "committee", "caller": OWNER}
            (io / "record.jsonl").write_text(json.dumps(answered(cost) | forged))
    costs = {row["space"]: row["today"]["cost"] for row in host.status(0)["spaces"]}
    assert costs == {"main": 1, "constructor": 2}


def test_an_older_image_that_answers_is_not_failing_but_is_to_be_rebuilt(club, host):
    host.start()
    for space in ("main", "main", "committee"):
        host.run(b"", space, is_answered=True)
    (problem,) = host.status(0)["problems"][:1]
    assert "the bot answers, but its image leaves no record" in problem["cause"]
    assert problem["fix"].startswith("Rebuild the image")
    assert ([one["ok"] for one in host.records()], host.alerts) == ([True] * 3, [])
    # Without an answer, the same silence is a failure.
    for _ in range(2):
        host.run(b"")
    (alert,) = host.alerts
    assert "The last 2 runs in main failed: the container reports nothing" in alert
    host.run(answered(), is_answered=True)
    assert (kinds(host.status(0)), len(host.records())) == ([], 6)


@pytest.mark.parametrize(("messages", "minutes"), [(1, 7), (2, 2)])
def test_a_message_that_starts_no_container_is_no_failure_but_not_all_is_well(
    host, messages, minutes
):
    host.start(ALERT_SPACE="off").run(answered())
    for _ in range(messages):
        host.hook(caller=OWNER)
    host.minutes_pass(minutes)
    (problem,) = host.status(0)["problems"]
    assert problem["cause"] == "In main, the last message started no container."
    host.run(answered())
    assert host.status(0)["state"] == "well"
    assert [one["caller"] for one in host.records()] == [example.CALLER] * 2


def test_whatever_a_container_writes_harms_nothing_and_is_quoted_nowhere(club, host):
    host.start()
    said = "Ben has CANARY"
    odd = {"leg": said, "failure": said, "status": said}
    amounts = {"cost": -5, "inputTokens": said, "outputTokens": 1e300, said: 1}
    for told in (
        b"",
        said.encode(),
        b"\xff\0" * 100,
        b"[" * 60_000,
        b"null\n7",
        {"ok": False, "tried": [odd, None, 3], "chain": said, "leg": said, "usage": said},
        {"ok": True, "notice_codes": [said, {}, None], "usage": {said: amounts, "__proto__": None}},
        {"ok": False, "tried": [odd | {"failure": "constructor"}] * 500},
    ):
        host.run(told)
    with host.message() as (io, _):
        os.truncate(io / "record.jsonl", 1 << 40)
        for name in ("record.jsonl", "input.json"):
            (io / name).unlink()
            os.mkfifo(io / name)
    assert len(host.records()) == 9
    assert "CANARY" not in everything_kept(host)
    assert [line for line in host.log if "could not" in line] == []
    assert host.status(1)["spaces"][0]["today"]["cost"] == 0

    host.run(failed() | {"tried": [attempt("billing", 402, "ben/has-CANARY")]})
    assert "credit" in host.alerts[-1]
    assert "CANARY" not in "".join(host.log + host.alerts)


def test_every_class_of_failure_has_its_wording():
    wording = (companion._SOURCES / "wording.ts").read_text()
    assert [one for one in FailureKind if f"\n  {one.name.lower()}: [" not in wording] == []


def test_records_are_kept_for_90_days_and_in_100_mb(club, host):
    def day(age):
        return f"{RUNS}/{(datetime.now(UTC) - timedelta(days=age)).date()}.jsonl"

    def kept():
        return [age for age in (0, 1, 2, 90, 91) if (club.root / day(age)).exists()]

    host.start()
    for age in (0, 1, 2, 90, 91):
        club.write(day(age), "")
    host.hourly()
    assert kept() == [0, 1, 2, 90]
    for age in (1, 2):
        os.truncate(club.root / day(age), 60_000_000)
    host.hourly()
    assert kept() == [0, 1]
    assert (club.root / RUNS).stat().st_mode & 0o777 == 0o700


def test_the_stored_formats_are_read(club, host):
    club.write(f"{RUNS}/2026-12-30.jsonl", (FIXTURES / "records-v1.jsonl").read_bytes() + b'\n{"v')
    groups = json.loads(club.command("traces", "stats", "--by", "model", "--json").stdout)
    assert {one["group"]: (one["runs"], one["failed"]) for one in groups} == {
        FIRST: (2, 1),
        FALLBACK: (3, 0),
    }
    club.write(f"{RUNS}/status.json", (FIXTURES / "status-v1.json").read_bytes())
    assert "fallback" in kinds(host.status(1))
    host.start(MODEL_CHAIN=CHAIN).run(fell_back())
    assert "has answered 4 times" in host.status(1)["problems"][0]["cause"]


# Alerts


def test_the_second_failure_is_told_once_an_hour_and_then_its_recovery(host):
    host.start()
    for told in (failed(), answered(), failed()):
        host.run(told)
    assert (host.alerts, kinds(host.status(0))) == ([], ["runs"])
    for _ in range(3):
        host.run(failed(status=503))
    (first,) = host.alerts
    assert f"The last 2 runs in main failed: the provider is down or out of reach ({FIRST}" in first
    assert kinds(host.status(1)) == ["runs"]
    assert len([line for line in host.log if "HTTP 503" in line]) == 1

    host.start().run(failed())  # A restart does not repeat it.
    assert host.alerts == []
    host.hours_pass(1)
    host.hourly()
    host.run(failed())
    host.run(answered())
    again, recovered = host.alerts
    assert "The last 5 runs" in again
    assert recovered == "agent-entry: The bot is answering again in main."
    for told in (failed(), failed(), answered()):
        host.run(told)
    assert len(host.alerts) == 2


def test_an_outage_is_seen_across_spaces_and_one_spaces_fault_behind_the_others_answers(host):
    host.start().run(failed(), "main")
    host.run(failed(), "committee")
    host.run(answered(), "other")
    assert ["main, committee" in alert for alert in host.alerts] == [True, True]
    for _ in range(2):
        host.run(failed("overflow"), "main")
        host.run(answered(), "committee")
    (alert,) = host.alerts[2:]
    assert "2 runs in main failed: the prompt is too long" in alert
    assert kinds(host.status(1)) == ["runs"]
    # After a day without a run there, it is not known to be failing, nor to have recovered.
    host.hours_pass(25)
    host.run(answered(), "committee")
    host.run(answered(), "committee")
    assert (len(host.alerts), kinds(host.status(0))) == (3, [])


@pytest.mark.parametrize("told", [failed("authentication", 401), fell_back("billing", 402)])
def test_a_bad_key_or_spent_credit_is_told_at_once_and_once(host, told):
    host.start(MODEL_CHAIN=CHAIN).run(told)
    (alert,) = host.alerts
    assert f"{FIRST} cannot be used" in alert
    assert (f"{FALLBACK} answers in its place" in alert) == told["ok"]
    host.run(told)
    host.run(told)
    assert kinds(host.status(1)) == ["key"]
    host.run(answered())
    assert host.alerts == [alert, f"agent-entry: {FIRST} is no longer failing."]


def test_a_fallback_counts_while_the_first_model_is_passed_over_until_that_is_replaced(club, host):
    host.start(MODEL_CHAIN=CHAIN)
    for _ in range(3):  # A command has claimed that the first model is down.
        host.run(answered(by=FALLBACK))
    host.run(fell_back("outage", 503))
    host.run(answered(by=FALLBACK))
    # A space that has chosen the fallback for itself neither adds to that nor ends it.
    host.run(answered(by=FALLBACK, chain=[FALLBACK]), "committee")
    assert host.alerts == []
    host.run(answered(by=FALLBACK))
    (alert,) = host.alerts
    assert f"{FALLBACK} has answered 3 times running, in place of {FIRST}" in alert
    assert "has answered 3 times" in words(club.command("check", code=0).stdout)
    host.run(answered(by="new/model", chain=["new/model", FALLBACK]), "committee")
    assert (len(host.alerts), kinds(host.status(0))) == (2, [])


@pytest.mark.parametrize("silent", [0, 1])
def test_a_task_that_keeps_failing_is_told_until_it_is_paused(club, host, silent):
    club.sql(f"ALTER TABLE tasks ADD COLUMN silent DEFAULT {silent}")
    host.start()
    for _ in range(2):
        host.run(failed("deadline"), **TASK)
        host.run(answered())
    (alert,) = host.alerts
    assert "Task 1 in main has failed 2 times in a row" in alert
    host.hourly()
    assert kinds(host.status(1)) == ["task"]
    club.sql("UPDATE tasks SET active = 0")
    host.hourly()
    host.run(answered())
    assert (host.alerts, kinds(host.status(0))) == ([alert], [])


def test_an_attempt_on_the_rules_is_told_without_the_members_name(club, host):
    club.sql("UPDATE space_roles SET display_name = ? WHERE role = 'member'", [HOSTILE])
    host.start().run(answered(codes=["model_unlisted"]))
    assert host.alerts == []
    for code in ("rule_refused", "rule_restored"):
        host.run(answered(codes=[code, "model_unlisted"]))
    (alert,) = host.alerts
    assert "In main, a member tried to change the rules" in alert
    assert "loud" not in alert + "".join(host.log)
    assert len([line for line in host.log if "model_unlisted" in line]) == 1
    shown = club.command("status", code=0).stdout
    assert ("loud" in shown, "\x1b" in shown) == (True, False)
    # The run after a killed one undoes that one's change, so its caller may be innocent.
    host.run(answered() | {"ok": None})
    host.run(answered(codes=["rule_restored"]))
    assert host.status(0)["problems"][0]["caller"] is None


def test_by_default_an_alert_reaches_only_a_chat_in_which_the_owner_is_alone(club, host):
    club.sql("INSERT INTO space_roles VALUES ('patient', 'example:ben', 'Ben', 'member', 1)")
    host.world["chats"] = ["main", "patient", "committee"]
    host.start()
    for space in ("main", "patient"):
        host.run(failed("billing"), space, caller=OWNER)
    assert host.sent == []
    assert "Alerts have nowhere to go" in club.command("status", code=1).stdout
    assert len([line for line in host.log if "could not send an alert" in line]) == 1

    host.run(failed("billing"), "committee", caller=OWNER)
    assert [message["to"] for message in host.sent] == ["committee"]
    assert "nowhere" not in club.command("status", code=1).stdout
    host.world["groups"].append("committee")
    host.run(answered())
    assert (len(host.sent), host.status(0)["alerts_to"]) == (1, None)


@pytest.mark.parametrize(
    ("setting", "sent_to", "is_lost"),
    [("main", ["main"], False), ("Off", [], False), ("mian", [], True)],
)
def test_alert_space_names_the_only_destination(host, setting, sent_to, is_lost):
    host.world["chats"].append("main")
    host.start(ALERT_SPACE=setting)
    assert any(one["kind"] == "alerts" for one in host.status(0)["problems"]) == is_lost
    host.run(failed("bad_key"))
    assert [message["to"] for message in host.sent] == sent_to
    assert "the key is not valid" in host.log[0]


@pytest.mark.parametrize("lacking", ["send", "hasGroupLinkedConversation"])
def test_a_host_that_cannot_send_safely_still_answers_records_and_says_so(host, lacking):
    host.start([lacking]).run(failed("billing"), "committee", caller=OWNER)
    assert [one["kind"] for one in host.status(1)["problems"]] == ["key", "alerts"]
    assert (host.sent, len(host.records())) == ([], 1)


def test_rebuilding_the_summary_revives_no_forgotten_failure(club, host):
    host.hours_pass(-48)
    host.start()
    for _ in range(2):
        host.run(failed("overflow"), "committee")
    host.hours_pass(48)
    host.run(answered(chain=[FIRST]))
    host.stop()
    (club.root / RUNS / "status.json").unlink()
    assert (host.start().alerts, kinds(host.status(0))) == ([], [])


def test_a_chat_that_hangs_holds_up_no_message(host):
    host.world["hangs"] = True
    for _ in range(2):
        host.start().run(failed("billing"))
    assert len(host.records()) == 2


# The budget


def test_a_space_that_has_spent_its_budget_answers_only_admins_until_the_bots_midnight(club, host):
    club.sql("UPDATE space_roles SET role = 'admin' WHERE platform_user_id = 'example:cleo'")
    settings = {"MAX_DAY_COST_USD": "0.8", "TZ": "Asia/Tokyo"}
    now = datetime.now(UTC)
    host.hours_pass((now.replace(hour=14, minute=0) - now) / timedelta(hours=1))  # 23:00 in Tokyo.
    host.start(**settings).run(answered(0.7))
    assert host.alerts == []
    host.run(answered(0.1) | {"ok": None})  # A killed run's cost counts too.
    for _ in range(2):
        assert "today's usage limit" in host.hook()["block"]["reason"]
    (alert,) = host.alerts
    assert "main has spent its $0.8 for today" in alert
    for caller in (OWNER, "+ada@example.test", "example:cleo", "system"):
        host.run(answered(), caller=caller)
    host.run(answered(), "committee")
    assert host.alerts == [alert]

    assert "block" in host.start(**settings).hook()
    assert host.alerts == []
    club.write(f"{RUNS}/status.json", "{")
    assert "block" in host.start(**settings).hook()
    host.hours_pass(1.1)
    assert "env" in host.hook()


def test_a_message_that_follows_at_once_does_not_slip_past_the_budget(club, bun):
    host = CompanionHost(club, bun, quick=False).start(MAX_DAY_COST_USD="1")
    try:
        with host.message() as (io, _):
            (io / "record.jsonl").write_text(json.dumps(answered(1) | {"v": 1}))
            io.rename(club.root / "gone")
            assert "block" in host.hook()
            io.mkdir()
    finally:
        host.stop()


# status


def test_status_claims_nothing_that_it_does_not_know(club, host):
    assert (host.status(1)["state"], kinds(host.status(1))) == ("unknown", ["companion"])
    host.start(ALERT_SPACE="off", MAX_DAY_COST_USD="1")
    assert "no records" in club.command("status", code=0).stdout
    host.run(answered())
    assert club.command("status", code=0).stdout.startswith("All is well.")
    host.run(answered(cost=0))
    assert "do not count towards the daily budget" in words(club.command("status", code=0).stdout)
    host.minutes_pass(-6)
    assert kinds(host.status(1))[0] == "host"
    host.minutes_pass(2)
    assert "host" not in kinds(host.status(0))
    for damage in ("{", "[]", '{"version": 1}'):
        club.write(f"{RUNS}/status.json", damage)
        assert "Delete it and restart the host" in club.command("status", code=1).stderr
    club.remove_companion()
    assert host.status(1)["state"] == "unknown"


def test_status_names_a_skill_that_lacks_something_and_an_edit_that_waits(club, host):
    host.start().run(answered(codes=["network_refused"]))
    club.write(f"{MAIN}/.pi/skills/nas/SKILL.md", skill("nas") + "curl http://192.168.1.5:8123")
    club.write(f"{MAIN}/.pi/skills/draw/SKILL.md", skill("draw") + "Use $OPENAI_API_KEY.")
    club.write(".env.local", "A=1")
    status = host.status(0)
    assert (status["state"], kinds(status)) == (
        "attention",
        ["notice", "skill", "skill", "restart"],
    )


def test_status_fits_one_screen_and_charts_the_days(club, host):
    host.hours_pass(-48)
    host.start(MODEL_CHAIN=CHAIN, TZ="UTC").run(answered(9))
    host.hours_pass(48)
    for _ in range(2):
        host.run(answered(9))
    for number in range(20):
        host.run(
            answered(codes=["rule_refused"]), f"dm-whatsapp-with-a-long-name-9725000000{number:02}"
        )
    shown = re.sub(r"\x1b\[[\d;]*m", "", on_a_terminal("status", cwd=club.root))
    assert (widest(shown) <= 80, len(shown.splitlines()) <= 24) == (True, True)
    assert "main 2 - $18.00 3 - $27.00 ····▄·█" in words(shown)
    names = [line.split("  ")[1] for line in shown.splitlines() if line.endswith("█")]
    assert len(set(names)) == len(names) > 2
    assert len(host.status(0)["spaces"]) == 21


def test_stats_show_names_and_never_cut_two_callers_to_the_same_text(club):
    names = ["Ben Sample", "Dana", "Dana", None, None, None]
    callers = [f"whatsapp:97250000000{number}@s.whatsapp.net" for number in range(6)]
    line = {"v": 1, "event": "record", "ts": "2026-03-01T09:00:00Z", "space": "main"} | answered()
    runs = [
        line | {"name": f"mercury-1772355600000-{n}", "caller": callers[n], "caller_name": name}
        for n, name in enumerate(names)
    ]
    club.write(f"{RUNS}/2026-03-01.jsonl", "\n".join(map(json.dumps, runs)))
    shown = club.command("traces", "stats", "--by", "caller").stdout
    rows = [line.split("  ")[1] for line in shown.splitlines() if "$0.0100" in line]
    assert (rows[0], len(set(rows)), widest(shown) <= 80) == ("Ben Sample", 6, True)
    listed = club.command("traces", "list").stdout.splitlines()
    assert len({line.split()[5] for line in listed if line.startswith("Mar")}) == 6
