"""The reader takes any bytes, and every view takes what the reader gives."""

import io
import json
import re
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_entry.cli.commands.common.screen import Screen
from agent_entry.cli.commands.traces.diff import draw_changes
from agent_entry.cli.commands.traces.show import TraceReport
from agent_entry.cli.traces.compare import compare, parting
from agent_entry.cli.traces.read import parse_trace
from agent_entry.cli.traces.schema import LayerRecord, Report
from agent_entry.cli.traces.spans import spans
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.text import print_json
from tests.support.bot import write
from tests.support.people import (
    TRACE_V1,
    TRACE_V1_FULL,
    as_trace,
    assert_nothing_is_lost,
    call,
    call_json,
    fixture_lines,
    widest,
    words,
)

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from([10**400, "\ud83d", "\x1b[2J", "長" * 90, "0001-01-01T00:00:00+23:00"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def test_a_version_1_trace_is_read_in_full():
    """Never remake the fixture: traces like it are on people's disks."""
    shown = call_json("traces", "show", TRACE_V1)

    assert shown["warnings"] == []
    assert (shown["run"]["space"], shown["run"]["caller"]) == ("main", "api:alice")
    assert shown["result"]["reply"] == "We take the Park Loop: 6 km, and lit."
    assert shown["system"].startswith("You are an expert AI assistant")
    assert shown["user"].endswith("Where do we run on Tuesday?")
    assert [
        (e["failure"], e["status"], e["action"]) for e in shown["events"] if e.get("failure")
    ] == [
        ("outage", 529, "retry"),
        ("outage", 529, "next_leg"),
    ]
    assert [(t["leg"], t["subagent"], t["prompt_measured"]) for t in shown["tokens"]] == [
        ("anthropic/claude-opus-4-8", None, None),
        ("anthropic/claude-opus-4-8", None, None),
        ("scripted/spare", None, 2136),
        ("scripted/spare", "scout#1", 1326),
    ]
    assert shown["skills_opened"] == ["pace"]
    assert [file["path"] for file in shown["files_opened"]] == [
        "/tmp/example/global/skills/pace/SKILL.md",
        "knowledge/routes.md",
    ]
    assert shown["blocks"] == fixture_lines()[1]["blocks"]
    assert_nothing_is_lost(fixture_lines(), shown)


def test_a_version_1_trace_with_every_field_is_read_in_full():
    """Never remake this one either."""
    lines, shown = fixture_lines(TRACE_V1_FULL), call_json("traces", "show", TRACE_V1_FULL)
    assert_nothing_is_lost(lines, shown)
    assert shown["warnings"] == []
    assert "tool.read" in {layer["id"] for layer in shown["blocks"]} - {
        layer["id"] for layer in shown["first_blocks"] if layer["decision"] != "excluded"
    }
    del shown["events"][-1]["usage"]["provider"]
    with pytest.raises(AssertionError):
        assert_nothing_is_lost(lines, shown)


def test_a_trace_that_cc340dc_wrote_is_read_in_full():
    """It was written in that release's image. Never remake it."""
    trace = TRACE_V1.with_name("trace-cc340dc.jsonl")
    shown = call_json("traces", "show", trace, program=True)
    assert_nothing_is_lost(fixture_lines(trace), shown)
    assert (shown["result"]["reply"], shown["warnings"]) == ("On Tuesday.", [])
    assert (len(shown["notices"]), shown["skills_opened"]) == (3, ["pace"])


def test_each_turn_is_shown_with_its_cost_and_cached_share():
    trace = parse_trace(TRACE_V1_FULL.read_bytes())
    trace.unlisted = {"episode": 9800}
    shown = words(drawn_by(TraceReport.of("name", trace, with_layers=True).draw))
    assert "3 anthropic/claude-opus-4-8 2,000 90% 14 $0.0023" in shown
    assert "changed MEMORY.md" in shown
    assert "9,800 more episode layers left out" in shown


def test_a_cut_off_last_line_costs_only_that_line():
    trace = parse_trace(TRACE_V1.read_bytes()[:-30])
    assert trace.result is None
    assert trace.events == parse_trace(TRACE_V1.read_bytes()).events[:-1]
    assert list(map(str, trace.warnings)) == [
        "The last line is cut off or damaged, and was skipped."
    ]


@pytest.mark.parametrize(
    ("extra", "warning"),
    [
        (b'{"v":1,"event":"weather"}', "Skipped 1 line of unknown events: weather."),
        (b'{"v":2,"event":"tool"}', "format version 2"),
        (b"\xff\x00 not json\n[1]", "Skipped 2 lines that could not be read."),
        (b"[" * 100_000, "Skipped 1 line that could not be read."),
    ],
    ids=["unknown event", "later version", "junk", "endless nesting"],
)
def test_a_strange_line_is_reported_and_the_rest_is_read(extra, warning):
    first, rest = TRACE_V1.read_bytes().split(b"\n", 1)
    trace = parse_trace(b"\n".join([first, extra, rest]))
    assert warning in " ".join(map(str, trace.warnings))
    assert trace.result.ok


def test_a_field_of_the_wrong_type_costs_only_that_field():
    lines = fixture_lines()
    lines[0]["space"], lines[-1]["usage"]["inputTokens"] = ["main"], "many"
    trace = parse_trace(as_trace(lines))
    assert (trace.run.space, trace.run.caller) == ("", "api:alice")
    assert (trace.result.usage.input_tokens, trace.result.usage.output_tokens) == (0, 66)


def test_of_two_runs_in_one_file_the_last_is_read():
    later = fixture_lines()[:3]
    later[0]["space"] = "committee"
    trace = parse_trace(TRACE_V1.read_bytes() + as_trace(later))
    assert (trace.run.space, trace.result, len(trace.events)) == ("committee", None, 1)
    assert "2 runs wrote to this file" in str(trace.warnings[0])


def layers(*texts):
    """A layer for each word, named by its first letter. `-` marks one that was left out."""
    layers = [
        LayerRecord(id=text[0], kind="memory", sha256=text, tokens_estimated=10, text=text)
        for text in texts
    ]
    left_out = {"decision": "excluded"}
    return Report(layers=[b.model_copy(update=left_out) if "-" in b.text else b for b in layers])


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("a1 b1 c1", None),
        ("a1 x- b1 c1", None),
        ("a1 b2 c2", ("b", 10)),
        ("a1 x1 b1 c1", ("x", 10)),
        ("a1 c1", ("b", 10)),
        ("a1 b1", ("c", 20)),
        ("a1 b1 c1 x1", ("x", 30)),
        ("b1 a1 c1", ("b", 0)),
    ],
)
def test_two_prompts_part_at_the_first_layer_that_is_sent_differently(second, expected):
    found = parting(layers("a1", "b1", "c1"), layers(*second.split()))
    assert (found and (found.id, found.shared_tokens_estimated)) == expected


def test_in_traces_of_the_first_release_a_lost_skill_does_not_change_its_neighbour():
    lines = fixture_lines()
    pace, weather = (layer for layer in lines[1]["blocks"] if layer["id"].startswith("skill."))
    lines[1]["blocks"].remove(weather)
    pace |= {"text": f"{pace['text']}\n</available_skills>", "sha256": "another"}
    before, after = parse_trace(TRACE_V1.read_bytes()), parse_trace(as_trace(lines))
    changes = compare(before.report(), after.report()).layers
    assert [(change.id, change.change) for change in changes] == [("skill.weather", "removed")]


def drawn_by(draw):
    with redirect_stdout(io.StringIO()) as drawn:
        draw(Screen({"COLUMNS": "200"}))
    return drawn.getvalue()


def test_a_newline_in_a_file_name_begins_no_line():
    name = "a.md\nFORGED"
    lines = fixture_lines()
    lines[1]["blocks"][0] |= {"id": name, "source": f"/{name}", "decision": "clipped"}
    lines[1]["notices"] = [f"{name} is odd."]
    lines[7]["arguments"] = lines[8]["arguments"] = {"path": name}
    lines[-1]["changed"] = [name]
    trace = parse_trace(as_trace(lines))
    comparison = compare(parse_trace(TRACE_V1.read_bytes()).report(), trace.report())
    for shown in (
        drawn_by(TraceReport.of(name, trace, with_layers=True).draw),
        drawn_by(lambda screen: draw_changes(screen, (name, name), comparison)),
        TraceReport.of(name, trace).page(),
    ):
        assert set(re.findall(r"a\.md(.*?)FORGED", shown, re.DOTALL)) <= {"\\u000a", "\\n"}
        assert "a.md\\u000aFORGED" in shown


def test_a_crowd_of_notices_buries_no_other():
    notices = [f"Episode {n}.md has no header. Begin it with a line of ---." for n in range(40)]
    notices.append("There is no sandbox.")
    crowd = list(map(Notice, notices))
    shown = drawn_by(lambda screen: screen.notices(crowd)).splitlines()[2:]
    assert [line.strip(" !") for line in shown] == [
        notices[-1],
        *notices[:2],
        "and 38 more, which --json lists",
    ]
    assert drawn_by(lambda screen: screen.notices(crowd, most=None)).count("!") == 41


def assert_every_view_copes(data):
    trace = parse_trace(data)
    report = TraceReport.of("name", trace, with_layers=True)
    with redirect_stdout(io.StringIO()) as drawn:
        report.draw(Screen({}))
        comparison = compare(parse_trace(TRACE_V1.read_bytes()).report(), trace.report())
        draw_changes(Screen({}), ("a", "b"), comparison)
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "mercury-1772712000001-1.jsonl"), data)
            for command in (["list"], ["stats", "--by", "model"]):
                print(call("traces", *command, "--dir", folder).stdout)
            assert call_json("traces", "list", "--dir", folder)
    assert "\x1b[2J" not in drawn.getvalue()
    assert widest(drawn.getvalue()) <= 80
    with redirect_stdout(io.StringIO()) as printed:
        print_json(report.dump())
    json.loads(printed.getvalue().encode(), parse_constant=pytest.fail)
    assert report.page().encode().endswith(b"</main>\n")
    exported = spans("name", trace)
    assert {span.parent for span in exported} <= {None, *(span.key for span in exported)}


@settings(max_examples=25)
@given(st.binary())
def test_any_bytes_can_be_shown(data):
    assert_every_view_copes(data)


@settings(max_examples=20)
@given(st.data())
def test_any_value_in_any_field_can_be_shown(data):
    lines = fixture_lines(data.draw(st.sampled_from([TRACE_V1, TRACE_V1_FULL])))
    parts = ("usage", "arguments", "digest", "replay")
    inner = [line.get(name) for line in lines for name in parts]
    records = [*lines, *filter(None, inner), *lines[0]["model_chain"], *lines[1]["blocks"][::4]]
    for _ in range(15):
        record = records[data.draw(st.integers(0, len(records) - 1))]
        record[data.draw(st.sampled_from(sorted(record)))] = data.draw(VALUES)
    assert_every_view_copes(as_trace(lines))
