from agent_entry.cli.commands.common.screen import representative
from agent_entry.cli.image.scripted import Step
from agent_entry.cli.traces.read import parse_trace
from agent_entry.cli.traces.schema import Report
from agent_entry.runtime.notices import Notice
from tests.support.bot import bash
from tests.support.people import call_json


def test_codes_reach_the_log_the_trace_and_its_json(bot):
    ran = bot.run(bash("ln -sn /tmp inbox"), Step("Fine."), TZ="Mars/Base", TRACE_RUNS="on")
    shown = call_json("traces", "show", bot.io / "trace.jsonl")
    codes = dict(zip(shown["notice_codes"], shown["notices"], strict=True))
    assert "Mars/Base" in codes["unknown_zone"]
    assert "inbox" in codes["symlink_removed"]
    assert '"code": "unknown_zone"' in ran.log
    report = parse_trace((bot.io / "trace.jsonl").read_bytes()).report()
    assert [notice.code for notice in report.notices] == shown["notice_codes"]


def test_codes_that_do_not_fit_their_notices_are_ignored():
    for codes in (["a"], ["a", 2], "ab", None):
        report = Report.model_validate({"notices": ["x", "y"], "notice_codes": codes})
        assert report.notices == [Notice("x"), Notice("y")]


def test_notices_are_folded_by_code_and_not_by_their_words():
    crowd = [Notice(f"File {number}", code="not_utf8") for number in range(9)]
    rare = [
        Notice(f"{number}: all end in these words", code=f"kind_{number}") for number in range(9)
    ]
    assert representative(crowd + rare) == rare + crowd[:2]
