import copy

import yaml

from agent_entry.notices import Notice, code_of
from agent_entry.scripted import Step
from agent_entry.trace.read import parse_trace
from agent_entry.trace.records import Report
from agent_entry.views.notices import unlike
from tests.support.bot import bash
from tests.support.people import call_json


def test_a_notice_is_a_text_that_keeps_its_code():
    notice = copy.deepcopy(Notice("drift", "It changed."))
    assert (notice, notice.code, code_of("It changed.")) == ("It changed.", "drift", "")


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
        assert (report.notices, report.notice_codes) == (["x", "y"], ["", ""])


def test_notices_are_folded_by_code_and_not_by_their_words():
    crowd = [Notice("not_utf8", f"File {number}") for number in range(9)]
    rare = [Notice(f"kind_{number}", f"{number}: all end in these words") for number in range(9)]
    assert unlike(crowd + rare) == rare + crowd[:2]


def test_a_dump_holds_plain_texts():
    dumped = Report(notices=[Notice("drift", "It changed.")]).model_dump()
    assert "- It changed." in yaml.safe_dump(dumped)
    assert Report.model_validate(dumped).notice_codes == ["drift"]
