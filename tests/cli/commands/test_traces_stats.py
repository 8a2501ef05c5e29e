"""Choosing among many runs, and summing them up."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from agent_entry.cli.traces.index import Selection, newest_first
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.record.trace import Tracer
from tests.support.bot import write
from tests.support.people import (
    HOSTILE,
    as_trace,
    call,
    call_json,
    fixture_lines,
    on_a_terminal,
    rewritten,
    widest,
    words,
)


def past_run(day, space, caller, message, *, ending, price=0.0):
    """The fixture's run, whose five turns took 9,376 tokens and gave 66, with other particulars."""
    run, context, *events, result = fixture_lines()
    run |= {"space": space, "caller": caller, "caller_name": caller[4:].title()}
    run["workspace"] = f"/spaces/{space}"
    context["blocks"][-1] |= {"text": message, "sha256": day}
    for line in [*events, result]:
        if line.get("usage", {}).get("inputTokens"):
            turns = 5 if line is result else 1
            line["usage"] |= {"cost": price * turns, "cacheReadTokens": 1000 * turns}
        if line.get("subagent"):
            line["leg"] = "scripted/small"
    if ending and not ending["ok"]:
        result = {name: result[name] for name in ("v", "ts", "event")}
    lines = [run, context, *events, *([result | ending] if ending else [])]
    return [line | {"ts": line["ts"].replace("2026-12-25", day)} for line in lines]


RUNS = {
    "fee": past_run(
        "2020-03-01",
        "main",
        "api:ben",
        'Is the "Fee" 40 €?\nOr more?',
        ending={"ok": True, "changed": ["MEMORY.md", "knowledge/fees.md"]},
        price=0.01,
    ),
    "failed": past_run(
        "2020-03-02", "main", "api:cleo", "Hi", ending={"ok": False, "error": "No key"}, price=0.02
    ),
    "killed": past_run("2020-03-02", "board", "api:ben", "Hello", ending=None, price=0.1),
    "last": past_run(
        "2020-03-04", "board", "api:ben", HOSTILE, ending={"ok": True, "changed": ["a/MEMORY.md"]}
    ),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The same runs twice: as the first release wrote them, and through today's writer."""
    root = tmp_path_factory.mktemp("runs")
    for name, lines in RUNS.items():
        write(root / f"plain/{name}.jsonl", as_trace(lines))
        write(root / f"digested/{name}.jsonl", as_trace(rewritten(lines, root / name)))
    return root / "plain", root / "digested"


@pytest.fixture(scope="module")
def folder(folders):
    return folders[1]


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"space": "main"}, "failed fee"),
        ({"space": "mai"}, ""),
        ({"caller": "api:cleo"}, "failed"),
        ({"caller": "Ben", "space": "board"}, "last killed"),
        ({"failed": True}, "killed failed"),
        ({"since": datetime(2020, 3, 2, 11, tzinfo=UTC)}, "last"),
        ({"grep": 'THE "fee" 40 €'}, "fee"),
        ({"grep": "no key"}, "failed"),
        ({"grep": "over the footbridge", "space": "main"}, "failed fee"),
        ({"grep": "a lit route", "caller": "api:cleo"}, "failed"),
        ({"grep": "expert AI assistant"}, ""),
        ({"grep": "stop_reason"}, ""),
        ({"changed": "MEMORY.md"}, "fee"),
        ({"changed": "./knowledge/"}, "fee"),
        ({"changed": "know"}, ""),
        ({"changed": "."}, "last fee"),
        ({"changed": ".mercury/spaces/main/MEMORY.md"}, "fee"),
        ({"changed": "/spaces/board/MEMORY.md"}, ""),
    ],
    ids=str,
)
def test_a_filter_takes_these_runs(folders, filters, names):
    for folder in folders:
        taken = filter(Selection(**filters).takes, newest_first(folder))
        assert [file.name for file in taken] == names.split()


def test_list_gives_message_and_cost_of_failed_runs_too(folders):
    plain, digested = (call_json("traces", "list", "--dir", folder) for folder in folders)
    assert plain == digested
    assert [(row["message"], row["cost"], row["tokens_measured"]) for row in plain[1:]] == [
        ("Hello", pytest.approx(0.5), 14_442),
        ("Hi", pytest.approx(0.1), 14_442),
        ('Is the "Fee" 40 €?\nOr more?', pytest.approx(0.05), 14_442),
    ]


def test_which_run_wrote_this_is_one_command_that_tells_what_it_cannot_know(folder):
    done = call("traces", "list", "--dir", folder, "--changed", "MEMORY.md", "--space", "main")
    assert 'fee main api:ben ok 8.6s $0.0500 Is the "Fee" 40 €? Or more? 1 trace' in words(
        done.stdout
    )
    assert "may miss 1 run" in done.stderr
    assert "fits these filters" in words(
        call("traces", "list", "--dir", folder, "--grep", "x y").stdout
    )


def test_since_takes_an_age_or_a_time(tmp_path):
    then = datetime.now(UTC) - timedelta(hours=30)
    write(tmp_path / "run.jsonl", as_trace([fixture_lines()[0] | {"ts": then.isoformat()}]))
    expected = {"1d": 0, "1.5d": 1, f"{then:%Y-%m-%d}": 1, f"{then:%Y-%m-%dT%H:%M}-02:00": 0}
    for since, count in expected.items():
        assert len(call_json("traces", "list", "--dir", tmp_path, "--since", since)) == count


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("space", [("board", 2, 1, 18_752, 0.5), ("main", 2, 1, 18_752, 0.15)]),
        ("caller", [("api:ben", 3, 1, 28_128, 0.55), ("api:cleo", 1, 1, 9376, 0.1)]),
        ("model", [("scripted/spare", 4, 2, 26_596, 0.39), ("scripted/small", 0, 0, 10_908, 0.26)]),
        (
            "day",
            [
                ("2020-03-01", 1, 0, 9376, 0.05),
                ("2020-03-02", 2, 2, 18_752, 0.6),
                ("2020-03-04", 1, 0, 9376, 0),
            ],
        ),
    ],
)
def test_stats_count_failed_and_killed_runs_with_or_without_a_digest(folders, by, expected):
    rows, digested = (call_json("traces", "stats", "--by", by, "--dir", f) for f in folders)
    assert rows == digested
    fields = ("group", "runs", "failed", "input_tokens", "cost")
    assert [tuple(map(row.get, fields)) for row in rows] == expected
    assert sum(row["cache_read_tokens"] for row in rows) == 20_000
    assert sum(row["output_tokens"] for row in rows) == 4 * 66


def test_stats_draw_bars_the_heaviest_layers_and_the_skills_never_opened(folders):
    shown, digested = (call("traces", "stats", "--dir", folder).stdout for folder in folders)
    assert shown == digested
    board, main = (len(bar) for bar in re.findall(r"\$[\d.+]+  (█+)", shown))
    assert main == int(board * 0.15 / 0.5)
    assert "total 4 2 57,504 35% 264 $0.6500+" in words(shown)
    assert "share tool.edit 4 ~313 14%" in words(shown)
    assert words(shown).endswith("listed it weather (4)")


def test_with_a_digest_no_line_between_the_first_and_the_last_is_read(folder, tmp_path):
    first, *_, last = (folder / "fee.jsonl").read_bytes().splitlines(keepends=True)
    write(tmp_path / "fee.jsonl", first + last)
    whole = call("traces", "stats", "--dir", folder, "--grep", "40 €").stdout
    assert call("traces", "stats", "--dir", tmp_path).stdout == whole


def test_stats_name_the_files_that_they_cannot_count_in_full(tmp_path):
    write(tmp_path / "mercury-1772712000000-1.jsonl", bytes(range(256)))
    write(tmp_path / "once.jsonl", as_trace(RUNS["fee"]))
    tracer = Tracer(Redactor({}), on_fault=pytest.fail)
    tracer.open(write(tmp_path / "twice.jsonl", as_trace(RUNS["fee"])))
    tracer.write("result", ok=False)
    write(tmp_path / "cut.jsonl", as_trace(RUNS["fee"])[:-9])
    warned = call("traces", "stats", "--dir", tmp_path).stderr
    assert "unreadable: mercury-1772712000000-1." in warned
    assert "Some of cut may be missing" in warned


@pytest.mark.slow
@pytest.mark.parametrize("columns", [60, 140])
@pytest.mark.parametrize(
    "command", [["list"], ["stats"], ["show", "last"], ["diff", "fee", "last"]]
)
def test_each_view_fits_the_terminal_and_uses_it(folder, command, columns):
    shown = on_a_terminal("traces", *command, "--dir", folder, columns=columns, env={"NO_COLOR": 1})
    assert min(columns - 10, 80) < widest(shown) <= columns
    assert "\x1b" not in shown


def test_each_run_of_a_shared_file_is_billed_to_its_own_caller(tmp_path):
    first, second = (
        past_run(day, "main", caller, "Hi", ending={"ok": True}, price=price)
        for day, caller, price in (("2026-03-01", "api:ann", 1), ("2026-03-02", "api:bob", 2))
    )
    write(tmp_path / "shared.jsonl", as_trace(first + second))

    def bills(*flags):
        groups = call_json("traces", "stats", "--dir", tmp_path, "--by", "caller", *flags)
        return {group["group"]: group["cost"] for group in groups}

    assert bills() == {"api:ann": 5, "api:bob": 10}
    assert bills("--caller", "api:ann") == {"api:ann": 5}


def test_days_are_those_of_the_bots_zone(club):
    lines = [line | {"ts": "2026-03-01T23:30:00.000+00:00"} for line in RUNS["fee"]]
    club.write(".mercury/traces/late.jsonl", as_trace(lines))
    for zone, day in (("Asia/Tokyo", "2026-03-02"), ("America/Lima", "2026-03-01")):
        club.write("mercury.yaml", f"scheduling: {{default_timezone: {zone}}}")
        shown = club.command("traces", "stats", "--by", "day").stdout
        assert (f"{day}, {zone}" in shown, shown.count(day)) == (True, 2)


def test_notices_are_marked_in_the_list_and_summed_up_by_check(club, tmp_path):
    def run(*notices, late=()):
        header, context, *events, result = RUNS["fee"]
        codes = {"notices": list(notices), "notice_codes": ["drift"] * len(notices)}
        return [
            header | {"space": "main"},
            context | codes,
            *events,
            result | {"notices": list(late)},
        ]

    of_cc340dc = rewritten(run(late=["Too late."]), tmp_path / "a")
    del of_cc340dc[-1]["digest"]["notices"]
    traces = {
        "quiet": rewritten(run(), tmp_path / "b"),
        "today": rewritten(run("Drift in a."), tmp_path / "c"),
        "killed": run("Drift in b.")[:-1],
        "earlier": of_cc340dc,
    }
    for name, lines in traces.items():
        club.write(f".mercury/traces/{name}.jsonl", as_trace(lines))
    listed = call_json("traces", "list", "--notices", cwd=club.root)
    assert {one["name"]: (one["notices"], one["notice_codes"]) for one in listed} == {
        "today": (["Drift in a."], ["drift"]),
        "killed": (["Drift in b."], ["drift"]),
        "earlier": (["Too late."], [""]),
    }
    shown = club.command("traces", "list").stdout
    assert (shown.count("ok!"), shown.count("unfinished!"), widest(shown) <= 80) == (2, 1, True)

    def summed(*flags):
        advice = call_json("check", *flags, cwd=club.root)["advice"]
        return [one["cause"].split(" raised")[0] for one in advice if one["kind"] == "notice"]

    assert (summed(), summed("--space", "committee")) == (["2 runs", "1 run"], [])
