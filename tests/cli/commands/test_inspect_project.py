"""`inspect` on a project: its search, its table, and its faults."""

import json
import shutil
import subprocess
import time

import pytest

from tests.support.bot import AGENT_ENTRY
from tests.support.people import as_trace, call, call_json, widest, words
from tests.support.project import GLOBAL, MAIN, skill


@pytest.fixture
def there(club, pi):
    return {"cwd": club.root, "env": {"PI_BIN": pi}}


def paragraphs(shown):
    return {part.split()[0]: words(part) for part in shown.split("\n\n") if "│" in part}


def test_grep_searches_skill_bodies_and_names_where_a_change_lasts(club, there):
    for folder, name in [
        (GLOBAL, "pace"),
        (GLOBAL, "tasks"),
        (GLOBAL, "stray"),
        (f"{MAIN}/.pi", "own"),
    ]:
        club.write(f"{folder}/skills/{name}/SKILL.md", f"{skill(name)}\nMind the zebras.\n")
    hidden = skill("off", "Zebras.\ndisable-model-invocation: true") + "Zebras."
    club.write(f"{MAIN}/.pi/skills/off/SKILL.md", hidden)

    found = paragraphs(call("inspect", "--grep", "zebra", **there).stdout)

    places = {
        "pace": ".mercury/extensions/pace/skill/SKILL.md takes effect host restart",
        "tasks": "tasks/SKILL.md takes effect next run, but a host restart undoes it",
        "stray": "takes effect next run, but a host restart deletes the skill",
        "own": f"{MAIN}/.pi/skills/own/SKILL.md takes effect next run",
    }
    for name, place in places.items():
        assert "read on demand │ Mind the zebras." in found[f"skill.{name}.body"]
        assert found[f"skill.{name}.body"].endswith(place)
    assert "NOT SENT" in found["skill.off.body"]
    layers = {b["id"]: b for b in call_json("inspect", "--grep", "zebra", **there)["blocks"]}
    assert layers["skill.own.body"]["on_demand"]
    assert [line["number"] for line in layers["skill.own.body"]["lines"]] == [7]
    assert [line["number"] for line in layers["skill.off.body"]["lines"]] == [7]


def test_grep_takes_extension_text_from_the_spaces_newest_trace_that_has_layers(club, there):
    runs = [("main", "Zebra old."), ("main", "Zebra new."), ("committee", "Zebra."), ("main", None)]
    for number, (space, text) in enumerate(runs):
        stamp = {"v": 1, "ts": f"2026-01-01T00:00:0{number}Z"}
        lines = [stamp | {"event": "run", "space": space}]
        if text:
            lines += [
                stamp | {"event": "context", "blocks": [{"id": "host.extensions", "text": text}]}
            ]
        club.write(f".mercury/traces/run-{number}.jsonl", as_trace(lines))
    shown = call("inspect", "--grep", "zebra", **there).stdout
    assert "│ Zebra new." in paragraphs(shown)["host.extensions"]
    assert "from the trace run-1" in words(shown)
    assert "was not searched" not in shown


def test_like_rows_are_folded_unless_all_are_asked_for_and_the_table_fits(club, there):
    names = [f"a-skill-with-quite-a-long-name-{number:02}" for number in range(12)]
    for name in names:
        club.write(f"{MAIN}/.pi/skills/{name}/SKILL.md", skill(name))
    there["env"]["COLUMNS"] = 60
    narrow = call("inspect", **there).stdout
    assert "skill.* (10)" in narrow
    assert "--all lists each of them" in words(narrow)
    assert widest(narrow) <= 60
    there["env"]["COLUMNS"] = 140
    wide = call("inspect", "--all", **there).stdout
    assert "skill.*" not in wide
    assert all(f"skill.{name} operator or agent" in words(wide) for name in names)
    assert 100 < widest(wide) <= 140


def test_the_host_version_chooses_the_history(club, there):
    club.sql("INSERT INTO messages VALUES (NULL, 'main', 'ambient', 'Ada: hm', 1)", *[()] * 50)
    early, late = (call_json("inspect", "--host-version", v, **there) for v in ("0.9.0", "0.16"))
    assert ["What time do we" in one["user"] for one in (early, late)] == [False, True]
    assert any("pushed 2 earlier turns out" in notice for notice in early["notices"])
    assert "such as 0.9.0" in call("inspect", "--host-version", "new", code=2, **there).stderr


def test_a_project_that_no_host_has_started_is_previewed(club, there):
    shutil.rmtree(club.root / ".mercury")
    club.write(f"{GLOBAL}/AGENTS.md", "Be kind.")
    report = call_json("inspect", "Hello", **there)
    assert "Be kind." in report["system"]
    assert any("no database yet" in notice for notice in report["notices"])
    assert not club.database.exists()


def test_a_malformed_setting_is_one_line_from_a_project_or_an_environment(club, bot, there):
    club.write(".env", "MERCURY_MODEL_STALL_MS=soon")
    bot.write_input()
    for where in (there, {"env": bot.environ(MODEL_STALL_MS="soon")}):
        said = call("inspect", code=1, **where).stderr
        assert (said.count("\n"), "MODEL_STALL_MS" in said) == (1, True)


def inspect_with_stdin_open(send, **where):
    env = {"PATH": "/usr/bin:/bin"} | {name: str(value) for name, value in where["env"].items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [AGENT_ENTRY, "inspect", "--json"]
    with subprocess.Popen(command, cwd=where["cwd"], env=env, **pipes) as process:
        send(process.stdin)
        return json.loads(process.stdout.read())


def test_an_idle_stdin_in_a_project_gives_the_projects_report(club, there):
    assert inspect_with_stdin_open(lambda _: None, **there)["run"]["project"] == str(club.root)


def test_outside_a_project_a_late_payload_is_waited_for(bot):
    def send_late(stdin):
        time.sleep(2.5)
        with stdin:
            stdin.write(json.dumps(bot.payload).encode())

    report = inspect_with_stdin_open(send_late, cwd=bot.io, env=bot.environ(IO_DIR=None))
    assert report["user"].endswith(bot.payload["prompt"])
