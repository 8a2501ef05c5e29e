import os
import re
import shutil
import time

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.cli.project import example
from tests.support.bot import bash, wait_for, write
from tests.support.people import (
    HOSTILE,
    TRACE_V1,
    as_trace,
    call,
    call_json,
    fixture_lines,
    on_a_terminal,
    widest,
    without_privilege,
    words,
)


def name(number):
    return f"mercury-177271200000{number}-{number}"


@pytest.fixture
def folder(tmp_path):
    """An answered run, a later one that failed, a killed one, an empty one, and a stranger."""
    lines = fixture_lines()
    write(tmp_path / f"{name(1)}.jsonl", as_trace(lines))
    failure = {"v": 1, "ts": "2040-01-02T00:00:03+00:00", "event": "result", "ok": False}
    opening = lines[0] | {"ts": "2040-01-02T00:00:00+00:00", "space": HOSTILE, "caller": "長" * 40}
    write(
        tmp_path / f"{name(2)}.jsonl", as_trace([opening, failure | {"error": "No key. " * 2000}])
    )
    killed = [lines[0] | {"ts": "2001-01-01T00:00:00+00:00"}, *lines[1:3]]
    write(tmp_path / f"{name(3)}.jsonl", as_trace(killed)[:-9])
    os.utime(write(tmp_path / f"{name(4)}.jsonl", ""), (0, 0))
    write(tmp_path / "notes.jsonl", '{"mine": true}\n')
    return tmp_path


def traced(bot, run_name):
    bot.env |= {"TRACE_RUNS": "true", "TRACE_DIR": bot.traces, "CONTAINER_NAME": run_name}
    return bot.traces / f"{run_name}.jsonl"


def test_list_gives_each_trace_newest_first(folder):
    listed = call_json("traces", "list", "--dir", folder)
    assert [(row["name"], row["status"]) for row in listed] == [
        (name(2), "failed"),
        (name(1), "ok"),
        (name(3), "unfinished"),
        (name(4), "empty"),
    ]
    assert (listed[0]["seconds"], listed[1]["tokens_measured"]) == (3, 9376 + 66)
    assert call_json("traces", "list", "--dir", folder, "--limit", 1) == listed[:1]


def test_list_fits_and_is_inert(folder):
    shown = call("traces", "list", "--dir", folder).stdout
    assert "000001-1 main api:alice ok 8.6s" in words(shown)
    assert words(shown.splitlines()[0]) == "started, UTC run space caller result time cost"
    assert shown.splitlines()[1].startswith("Jan 02")
    assert "\x1b" not in shown
    for columns in (40, 60, 80, 120, 200):
        shown = call("traces", "list", "--dir", folder, env={"COLUMNS": columns}).stdout
        assert widest(shown) <= columns
    assert f"{name(1)} main" in words(shown)
    assert shown.splitlines()[0].endswith("cost  message")


def test_a_cost_that_is_unknown_does_not_look_like_zero(tmp_path):
    def priced(line, cost):
        return line | {"usage": line["usage"] | {"cost": cost}} if "usage" in line else line

    for number, cost in enumerate((0, 0.00001, 0.25)):
        lines = [priced(line, cost) for line in fixture_lines()]
        write(tmp_path / f"{name(number)}.jsonl", as_trace(lines))
    listed = call("traces", "list", "--dir", tmp_path).stdout
    assert re.findall(r"8\.6s +(\S+)", listed) == ["$0.2500", "<$0.0001", "unknown"]
    summed = words(call("traces", "stats", "--dir", tmp_path).stdout)
    assert "1 run used a model without prices" in summed
    assert "total 9,376 0% 66 unknown" in words(
        call("traces", "show", name(0), "--dir", tmp_path).stdout
    )


def test_a_cost_that_is_partly_unknown_is_marked(tmp_path):
    *lines, result = fixture_lines()
    next(line for line in reversed(lines) if "usage" in line).update(
        leg="priced/model", usage={"inputTokens": 1, "cost": 0.25}
    )
    result["usage"]["cost"] = 0.25
    write(tmp_path / f"{name(1)}.jsonl", as_trace([*lines, result]))
    for command in ("list", "show", "stats"):
        assert "$0.2500+" in call("traces", command, "--dir", tmp_path).stdout


def test_a_long_path_breaks_after_a_slash(tmp_path):
    path = (
        "/srv/mercury/running-club/.mercury/spaces/committee/knowledge/episodes/bridge-closure.md"
    )
    for name in ("before", "after"):
        run, context, *rest = fixture_lines()
        context["blocks"][-1] |= {"source": path, "text": name, "sha256": name}
        write(tmp_path / f"{name}.jsonl", as_trace([run, context, *rest[-1:]]))
    shown = call("traces", "diff", "before", "after", "--dir", tmp_path).stdout
    assert "knowledge/episodes/\n  bridge-closure.md\n" in shown


def test_list_tells_of_a_later_version_and_of_junk(tmp_path):
    write(tmp_path / f"{name(1)}.jsonl", as_trace(line | {"v": 2} for line in fixture_lines()))
    write(tmp_path / f"{name(2)}.jsonl", bytes(range(256)) * 50)
    shown = words(call("traces", "list", "--dir", tmp_path).stdout)
    assert "1 in a format version later than 1" in shown
    assert f"{name(2)} unreadable" in shown


def test_list_shows_a_trace_that_is_not_ours_to_read_and_one_with_a_huge_reply(tmp_path):
    *lines, result = fixture_lines()
    write(tmp_path / "long.jsonl", as_trace([*lines, result | {"reply": "word " * 1_000_000}]))
    shutil.copyfile(TRACE_V1, tmp_path / "theirs.jsonl").chmod(0)
    options = {"cwd": tmp_path, "preexec_fn": without_privilege}
    listed = call_json("traces", "list", "--dir", ".", **options)
    assert {row["name"]: row["status"] for row in listed} == {"long": "ok", "theirs": "unreadable"}
    error = call("traces", "show", "theirs", "--dir", ".", code=1, **options).stderr
    assert "Permission denied" in error


def test_the_prompt_of_a_later_version_comes_with_a_warning(tmp_path):
    later = write(tmp_path / "later.jsonl", as_trace(line | {"v": 2} for line in fixture_lines()))
    warned, plain = (call("traces", "show", file, "--prompt") for file in (later, TRACE_V1))
    assert "format version 2" in warned.stderr
    assert (warned.stdout, "") == (plain.stdout, plain.stderr)


def test_a_page_replaces_only_a_page(tmp_path):
    trace = shutil.copyfile(TRACE_V1, tmp_path / "run.jsonl")
    config = write(tmp_path / "mercury.yaml", "model: x\n")
    (tmp_path / "link.html").symlink_to(config)
    for target in (trace, config, tmp_path / "link.html"):
        assert "is not a page" in call("traces", "show", trace, "--html", target, code=1).stderr
    assert (trace.read_bytes(), config.read_text()) == (TRACE_V1.read_bytes(), "model: x\n")
    earlier = write(tmp_path / "report", "<!DOCTYPE html>")
    call("traces", "show", trace, "--html", earlier)
    assert "Park Loop" in earlier.read_text()


def test_show_tells_of_retries_subagents_files_and_tokens():
    shown = call("traces", "show", TRACE_V1, "--layers").stdout
    expected = [
        "3 attempts · 1 subagent",
        "skill.weather extension author",
        "request 1 anthropic/claude-opus-4-8",
        "failure outage (529), will retry: Overloaded",
        "request 2 anthropic/claude-opus-4-8, attempt 2",
        "on to the next model",
        "request 3 scripted/spare, attempt 3",
        "subagent scout: Find a lit route.",
        "│ read scout#1 knowledge/routes.md",
        "reply We take the Park Loop",
        "knowledge/routes.md (read) skills pace (of 2 on offer)",
        "turn ~tokens in tokens in cached tokens out cost - anthropic/claude-opus-4… ~2,202 -",
        "1 scripted/spare ~2,055 2,136",
        "Heaviest tool results call ~tokens read: /tmp/example/global/skills/pace/SKILL.md ~18",
    ]
    assert re.search(".*".join(map(re.escape, expected)), words(shown)), shown
    assert words(shown).count("subagent scout") == 1
    assert widest(shown) <= 80


def test_show_takes_the_newest_or_part_of_a_name(folder):
    assert call_json("traces", "show", "--dir", folder)["name"] == name(2)
    assert call_json("traces", "show", "03-3", "--dir", folder)["name"] == name(3)
    assert "The file is empty" in call("traces", "show", name(4), "--dir", folder).stdout


def test_show_prints_the_prompts_of_any_request():
    requests = [line for line in fixture_lines() if line["event"] == "request"]
    show = ("traces", "show", TRACE_V1, "--prompt", "--only")
    assert call(*show, "system").stdout == requests[0]["system"]
    assert call(*show, "user", "--request", 4).stdout == requests[3]["user"]


def test_show_reads_the_trace_of_a_killed_run(bot):
    trace = traced(bot, name(1))
    with ScriptedModel(in_order(bash("sleep 5", "One moment."))) as model:
        process = bot.start(model)
        try:
            wait_for(lambda: trace.exists() and b'"phase":"start"' in trace.read_bytes())
        finally:
            process.kill()
            process.communicate()
    shown = words(call("traces", "show", "--dir", bot.traces).stdout)
    assert process.returncode == -9
    assert "One moment." in shown
    assert "bash (never ended) sleep 5 no result The run was killed" in shown
    assert call_json("traces", "show", trace)["system"] == model.requests[0].system


def test_diff_says_which_layers_differ_and_how(bot):
    bot.write("AGENTS.md", "Be brief.\nAnswer in French.")
    memory = bot.write("MEMORY.md", "The bridge is closed.")
    first = traced(bot, "first")
    assert bot.run().reply
    bot.write("AGENTS.md", "Be brief.\nAnswer in Dutch.")
    memory.unlink()
    bot.payload |= {"callerRole": "member", "preferences": [{"key": "units", "value": "km"}]}
    second = traced(bot, "second")
    assert bot.run().reply

    found = call_json("traces", "diff", "first", "second", "--dir", bot.traces)
    layers = {layer["id"]: layer for layer in found["layers"]}
    assert layers["instructions.space"]["lines"] == ["-Answer in French.", "+Answer in Dutch."]
    assert (layers["memory"]["change"], layers["preferences"]["change"]) == ("removed", "added")
    assert "platform.identity" not in layers
    assert found["run"]["role"] == ["admin", "member"]
    shown = call("traces", "diff", first, second).stdout
    assert "platform.moderation included → excluded" in words(shown)
    assert "The caller lacks mutes.mute" in shown
    assert widest(shown) <= 80
    assert call_json("traces", "diff", first, first)["layers"] == []
    assert f"The prompts part at {found['parts_at']['id']}, after about" in words(shown)


def test_chat_text_does_not_drive_the_terminal(bot):
    trace = traced(bot, name(1))
    bot.payload |= {"prompt": HOSTILE, "authorName": HOSTILE}
    assert bot.run(bash(f"echo '{HOSTILE}'"), Step(HOSTILE)).reply
    for arguments in (["show", trace], ["show", trace, "--prompt"], ["diff", TRACE_V1, trace]):
        shown = on_a_terminal("traces", *arguments, env={"NO_COLOR": "1"})
        assert not set(shown) & set("\x1b\x07\x9b\u202e")
        assert "red]loud[/nothing]" in shown
        assert ":smile:" in shown
    assert "\x1b[32mreply" in on_a_terminal("traces", "show", trace)


def test_prune_removes_only_old_traces(folder):
    for file, days in ((f"{name(1)}.jsonl", 7.1), (f"{name(2)}.jsonl", 6.9), ("notes.jsonl", 30)):
        os.utime(folder / file, (time.time() - days * 86_400,) * 2)
    pruned = call_json("traces", "prune", "--dir", folder)
    assert pruned["removed"] == [f"{name(1)}.jsonl", f"{name(4)}.jsonl"]
    shown = call("traces", "prune", "--dir", folder, "--days", 1).stdout
    assert shown == "Removed 1 trace older than 1 day.\n"
    assert sorted(os.listdir(folder)) == [f"{name(3)}.jsonl", "notes.jsonl"]


def test_a_project_gives_the_folder_and_the_days(tmp_path):
    project = example.create(tmp_path)
    assert "There are no traces" in call("traces", "list", cwd=tmp_path).stdout
    assert "trace_runs" in call("traces", "show", cwd=tmp_path, code=1).stderr
    project.traces_dir.mkdir()
    trace = shutil.copyfile(TRACE_V1, project.traces_dir / f"{name(1)}.jsonl")
    os.utime(trace, (time.time() - 3 * 86_400,) * 2)
    assert call_json("traces", "prune", "--project", tmp_path)["removed"] == []
    write(tmp_path / ".env", "MERCURY_TRACE_TTL_DAYS=2\n")
    assert call_json("traces", "prune", "--project", tmp_path)["removed"] == [trace.name]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["list"], 2, "Or give --dir"),
        (["list", "--dir", "absent"], 2, "absent is not a folder"),
        (["list", "--dir", ".", "--limit", "0"], 2, "1 or more"),
        (["show", "nobody", "--dir", "."], 2, "See `agent-entry traces list`"),
        (["show", "mercury", "--dir", "."], 2, "matches 4 traces"),
        (["show", "01-1", "--dir", ".", "--prompt", "--request", "9"], 2, "Choose 1 to 4"),
        (["show", "02-2", "--dir", ".", "--prompt"], 1, "holds no request"),
        (["show", "--dir", ".", "--html", "absent/page.html"], 1, "Cannot write absent/page.html"),
        (["diff", "01-1", "04-4", "--dir", "."], 1, "holds no layers"),
        (["show", "notes.jsonl"], 1, "notes.jsonl is not a trace"),
        (["list", "--dir", ".", "--since", "01/02/2026"], 2, "such as 2026-03-01"),
        (["stats", "--dir", ".", "--grep", ""], 2, "--grep is empty"),
        (["export", "--dir", "."], 2, "Give --otlp the collector's address"),
        (["prune", "--dir", ".", "--days", "nan"], 2, "0 or more"),
    ],
)
def test_bad_input_gets_a_cause_and_a_fix(folder, arguments, code, message):
    assert message in call("traces", *arguments, cwd=folder, code=code).stderr
