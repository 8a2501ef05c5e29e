"""The installed companion, under real Bun, in a stand-in for the host."""

import json
import os
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.cli.project import example
from agent_entry.runtime.early_settings import PASSED_BY_COMPANION, PASSED_BY_PREVIEW
from agent_entry.runtime.payload import ALL_PERMISSIONS
from agent_entry.runtime.record.trace import expire
from tests.support.bot import AGENT_ENTRY, bash
from tests.support.project import MAIN, Club

HOST = Path(__file__).with_name("stand_in_host.ts")
NAME = "mercury-1798188122469-7"
EXTENSION_TEXT = "Cite the note.\n\nGive its title."


@pytest.fixture
def club(tmp_path):
    # Bun takes a ? in a module's path for a query, so no host can live under such a name.
    return Club(tmp_path / "my club")


@pytest.fixture
def host(club, bun):
    def handle_message(
        container=None, permissions=("prompt",), broken=(), caller=example.CALLER, prompt="", **env
    ):
        scenario = {
            "caller": caller,
            "prompt": prompt,
            "permissions": permissions,
            "extensionText": EXTENSION_TEXT,
            "broken": broken,
            "container": container and {"name": NAME, "env": {}, "payload": {}} | container,
        }
        done = subprocess.run(
            [bun, "--no-install", HOST],
            input=json.dumps(scenario),
            cwd=club.root,
            env={
                "PATH": os.defpath,
                "HOME": club.root.parent,
                "DO_NOT_TRACK": "1",
                "BUN_BE_BUN": "1",
            }
            | env,
            capture_output=True,
            text=True,
            timeout=200,  # Less than the companion would watch for.
        )
        assert done.returncode == 0, done.stderr
        return SimpleNamespace(**json.loads(done.stdout))

    return handle_message


@pytest.fixture
def real_run(club, bot, host):
    """A member's message. The run learns of the project only what host and companion tell it."""

    def run(**env):
        club.lend_to(bot)
        with ScriptedModel(in_order(Step("Fine."))) as model:
            container = {"command": [AGENT_ENTRY], "env": bot.environ(model)}
            handled = host(container | {"payload": bot.payload}, **env)
        assert handled.result.get("reply") == "Fine.", handled.result
        return model.requests[0], handled.warnings

    return run


def kept_events(club):
    lines = (club.root / f".mercury/traces/{NAME}.jsonl").read_text().splitlines()
    return {line["event"]: line for line in map(json.loads, lines)}


def decisions(club):
    return {layer["id"]: layer["decision"] for layer in kept_events(club)["context"]["blocks"]}


def test_a_members_run_has_all_members_four_host_layers_and_a_lasting_trace(club, real_run):
    club.configure("system_prompt", "שלום 🏃\n\nA second paragraph.\n")
    request, warnings = real_run()
    assert warnings == []
    assert "<members>" in request.user
    assert request.user.count("<member id=") == 3
    layers = [name for name in decisions(club) if name.startswith("host.")]
    assert layers == ["host.extensions", "host.profile", "host.character", "host.space"]
    assert "Warm and brief" in request.system
    assert "House rules" in request.system
    assert list((club.root / ".mercury/io").iterdir()) == []
    assert kept_events(club)["run"]["permissions_source"] == "CALLER_PERMISSIONS"
    assert list(kept_events(club))[-1] == "result"


def test_an_exclusive_persona_removes_the_character_and_the_global_instructions(club, real_run):
    club.configure("persona.exclusive", "true")
    request, _ = real_run()
    assert "Warm and brief" not in request.system
    assert "House rules" not in request.system
    for kept in (EXTENSION_TEXT, "Example Harriers", "Many here are beginners", "After dark"):
        assert kept in request.system
    found = decisions(club)
    assert (found["host.character"], found["instructions.global"]) == ("excluded", "excluded")


def test_with_tracing_off_nothing_is_written(club, real_run):
    real_run(MERCURY_TRACE_RUNS="false")
    assert not (club.root / ".mercury/traces").exists()


def test_a_list_too_long_to_pass_is_never_shown_as_whole(club, real_run):
    # Under the limit in characters, and over it in bytes.
    rows = [(f"example:{number}", "锅" * 100) for number in range(400)]
    club.sql("INSERT INTO space_roles VALUES ('main', ?, ?, 'member', 0)", *rows)
    request, warnings = real_run()
    assert '<members partial="true">' in request.user
    assert warnings == ["agent-entry could not pass SPACE_MEMBERS: it is over 96000 bytes"]


def test_a_trace_that_cannot_be_kept_does_not_fail_the_run(club, real_run):
    club.write(".mercury/traces", "in the way")
    _, warnings = real_run()
    assert any(f"could not keep the trace of {NAME}" in warning for warning in warnings)


def test_any_user_can_write_the_trace_but_only_the_host_can_reach_it(club, host):
    (traces := club.root / ".mercury/traces").mkdir(mode=0o755)
    club.write(".mercury/io/mercury-1700000000000-1/input.json", "left by an earlier host")
    script = (
        'cd "$IO_DIR"; for _ in $(seq 600); do [ -e trace.jsonl ] || sleep 0.1; done;'
        "echo line >> trace.jsonl; echo {} > result.json"
    )
    host({"command": ["/bin/sh", "-c", script], "env": {"PATH": os.defpath}})
    kept = {path.name: (path.stat().st_mode & 0o777, path.read_text()) for path in traces.iterdir()}
    assert kept == {f"{NAME}.jsonl": (0o666, "line\n")}
    assert traces.stat().st_mode & 0o777 == 0o700


def test_under_claimed_the_lines_that_allow_a_key_or_an_address_arrive(club, host):
    own = {"AGENT_NETWORK_NAS": "192.168.1.5:8123", "AGENT_SECRETS": "OPENAI_API_KEY"}
    lines = [f"MERCURY_{name}={value}" for name, value in own.items()]
    club.write(".env", "\n".join([*lines, "MERCURY_AGENT_NETWORKS=other"]))
    club.write("mercury.yaml", "agent: {env_passthrough: claimed}")
    for given in (host().env, club.launch().environ):
        assert {name: given[name] for name in given if name.startswith("AGENT_")} == own


def test_the_companion_and_a_preview_give_the_same_variables(club, host):
    own = {
        "AGENT_NETWORK": "public",
        "AGENT_SANDBOX": "landlock",
        "DISABLE_BUBBLEWRAP": "1",
        "CONTEXT_DRIFT": "refuse",
        "TRACE_DIR": "traces",
        "TRACE_TTL_DAYS": "2",
        "MODEL_PROVIDERS": "{}",
        "MODEL_STALL_MS": "9000",
        "TZ": "Asia/Tokyo",
        "AGENT_SECRETS": "private",
        "MAX_RUN_COST_USD": "0.5",
        "MAX_RUN_TURNS": "9",
        "MAX_DAY_COST_USD": "5",
        "ALERT_SPACE": "committee",
        "MEMBER_NOTES": "caller",
        "PI_CACHE_RETENTION": "long",
        "PROMPT_ORDER": "cache",
        "RECALL_TOKENS": "500",
        "TRACE_RUNS": "true",
    }
    assert set(own) == set(PASSED_BY_COMPANION) & set(PASSED_BY_PREVIEW)
    club.write(".mercury/active-profile.json", '{"systemPrompt": "An older profile."}')
    lines = [f"MERCURY_{name}={value}" for name, value in own.items()]
    club.write(".env", "\n".join([*lines, "MERCURY_API_SECRET=hunter2"]))  # Bun loads this file.
    club.configure("role.member.permissions", ",".join(ALL_PERMISSIONS))
    given = host(permissions=ALL_PERMISSIONS).env
    del given["HISTORY_SECRET"]  # A trial keeps no history.
    previewed = club.launch(caller=example.CALLER).environ
    from_the_host = {"BOT_USERNAME", "MODEL_CHAIN", "SPACE_ID", "CALLER_ID"}
    assert set(previewed) - set(given) == from_the_host | {"MERCURY_EXT_SYSTEM_PROMPT"}
    assert given.items() <= previewed.items()
    assert own.items() <= given.items()


@pytest.mark.parametrize(
    ("file", "text", "env", "switch"),
    [
        ("mercury.yaml", "server: {port: 1}", {}, "false"),
        ("mercury.yaml", "agent: {trace_runs: false}", {"MERCURY_TRACE_RUNS": "1"}, "true"),
        ("mercury.yaml", "\ufeffagent:\r\n  trace_runs: yes # for now\r\n", {}, "true"),
        ("mercury.yaml", "agent: {trace_runs: [", {}, None),
        ("mercury.yaml", "agent: {trace_runs: perhaps}", {}, None),
        ("mercury.yaml", "agent: {trace_runs: true}", {"MERCURY_TRACE_RUNS": ""}, "false"),
        ("mercury.yaml", "agent: {trace_runs: true}", {"MERCURY_CONFIG_FILE": ""}, "false"),
        ("mercury.yaml", "agent: {trace_runs: true}", {"MERCURY_CONFIG_FILE": "None"}, "false"),
        ("mercury.yaml", "agent: {trace_runs: true}", {"MERCURY_TRACE_RUNS": "true # on"}, None),
        ("mercury.yml", "agent: {trace_runs: true}", {}, "true"),
        ("bot.yaml", "agent: {trace_runs: true}", {"MERCURY_CONFIG_FILE": "bot.yaml"}, "true"),
    ],
)
def test_the_trace_switch_is_the_variable_or_else_the_yaml_key(club, host, file, text, env, switch):
    (club.root / "mercury.yaml").unlink()
    club.write(file, text)
    handled = host(**env)
    assert handled.env.get("TRACE_RUNS") == switch
    assert bool(handled.warnings) == (switch is None)


@pytest.mark.parametrize(
    ("broken", "lost", "kept"),
    [
        (["db"], "SPACE_MEMBERS", "CALLER_PERMISSIONS"),
        (["hasCallerPermission"], "CALLER_PERMISSIONS", "SPACE_MEMBERS"),
        (["config"], "CALLER_PERMISSIONS", "SPACE_MEMBERS"),
        (["db", "config", "log", "hasCallerPermission"], "HOST_PROMPT_PARTS", "TRACE_RUNS"),
    ],
)
def test_a_fault_in_the_host_costs_only_the_variables_that_need_it(host, broken, lost, kept):
    env = host(broken=broken).env
    assert lost not in env
    assert kept in env


def test_earlier_callers_are_named_across_restarts_and_a_preview_agrees(club, host):
    began, given = time.time() * 1000, []
    for caller in ("example:ada", "stranger", "example:ben"):
        previewed = club.launch().environ.get("HISTORY_SPEAKERS")
        given.append(host(caller=caller).env.get("HISTORY_SPEAKERS"))
        assert given[-1] == previewed
        club.sql("INSERT INTO messages VALUES (NULL, 'main', 'user', 'Hi', ?)", [time.time() * 1e3])
    assert given[0] is None
    ada, stranger = json.loads(given[2])
    assert (ada["name"], stranger["id"], stranger["name"]) == ("Ada Example", "stranger", None)
    assert began <= ada["at"] < stranger["at"] <= time.time() * 1000
    assert "HISTORY_SPEAKERS" not in club.launch("committee").environ


def test_the_record_of_callers_is_bounded_and_starts_afresh_if_damaged(club, host):
    calls = [{"at": number, "id": "example:ben"} for number in range(10_000)]
    record = club.write(".mercury/agent-entry/speakers/main.json", json.dumps({"calls": calls}))
    passed = host().env["HISTORY_SPEAKERS"]
    assert [call["at"] for call in json.loads(passed)] == list(range(9_900, 10_000))
    assert json.loads(record.read_text())["calls"][:-1] == calls[1:]
    record.write_text('{"calls": [nul')
    assert "HISTORY_SPEAKERS" not in club.launch().environ
    assert "could not recall the earlier callers" in host().warnings[0]
    assert len(json.loads(host().env["HISTORY_SPEAKERS"])) == 1


def test_a_registered_key_makes_the_persona_exclusive(club, host):
    handled = host()
    assert handled.keys == {"agent-entry.persona_exclusive": ["true", "false"]}
    assert handled.env["PERSONA_EXCLUSIVE"] == "false"
    club.configure(*handled.keys, "true")
    assert host().env["PERSONA_EXCLUSIVE"] == "true"


def test_the_registered_key_has_a_default_in_the_yaml_file(club, host):
    club.write("mercury.yaml", "extensions: {agent-entry: {persona_exclusive: true}}")
    assert host().env["PERSONA_EXCLUSIVE"] == "true"
    club.configure("agent-entry.persona_exclusive", "false")
    assert host().env["PERSONA_EXCLUSIVE"] == "false"


def test_the_permissions_include_the_extensions_that_the_caller_holds(club, host):
    club.write(".mercury/extensions/notes/index.ts", "")
    assert host(permissions=["prompt", "notes"]).env["CALLER_PERMISSIONS"] == "prompt,notes"


def fill_with_traces(folder):
    line = '{"v":1,"ts":"2026-01-01T00:00:00Z","event":"run"}\n'
    folder.mkdir()
    for name, text, days in [
        ("mercury-1700000000000-1.jsonl", "", 7.1),
        ("mercury-lab-1700000000000-2.jsonl", line, 6.9),
        ("run-1.jsonl", line, 7.1),
        ("dataset.jsonl", '{"v":1}\n{"ts":1,"event":1}\n', 30),
        ("notes.txt", line, 30),
    ]:
        (folder / name).write_text(text)
        os.utime(folder / name, (time.time() - days * 86_400,) * 2)
    (folder / "mercury-1700000000000-3.jsonl").symlink_to("notes.txt")
    os.utime(folder / "mercury-1700000000000-3.jsonl", (0, 0), follow_symlinks=False)
    return set(os.listdir(folder))


@pytest.mark.parametrize(("ttl", "removed"), [("", 2), ("0.5", 3), ("8", 0)])
def test_traces_expire_by_the_same_rule_as_in_a_run(club, host, tmp_path, ttl, removed):
    before = fill_with_traces(club.root / ".mercury/traces")
    fill_with_traces(tmp_path / "twin")
    host(MERCURY_TRACE_RUNS="false", MERCURY_TRACE_TTL_DAYS=ttl)
    gone = before - set(os.listdir(club.root / ".mercury/traces"))
    assert sorted(gone) == expire(tmp_path / "twin", float(ttl or 7), time.time())
    assert len(gone) == removed


@pytest.mark.parametrize("ttl", ["0", "-1", "a week"])
def test_a_malformed_lifetime_removes_nothing(club, host, ttl):
    before = fill_with_traces(club.root / ".mercury/traces")
    assert "MERCURY_TRACE_TTL_DAYS" in host(MERCURY_TRACE_TTL_DAYS=ttl).warnings[0]
    assert set(os.listdir(club.root / ".mercury/traces")) == before


def waiting(club):
    return [one["file"] for one in club.findings() if one["kind"] == "restart"]


def test_check_lists_what_has_changed_since_the_host_started(club, host):
    pace = ".mercury/extensions/pace"
    for name in ("lib/é.ts", "node_modules/a/b.js", ".cache/c.json", "run.log"):
        club.write(f"{pace}/{name}", "1")
    assert "no host has started" in club.command("check").stdout
    host()
    shown = club.command("check").stdout
    assert ("companion" in shown, shown.splitlines()[-1]) == (False, "No findings in 2 spaces.")
    for name in ("node_modules/a/b.js", ".cache/c.json", "run.log"):
        club.write(f"{pace}/{name}", "2")
    club.write(f"{MAIN}/AGENTS.md", "This is live at once.")
    (club.root / ".env").touch()
    assert club.findings() == []

    edited = [".env", "mercury.yaml", ".mercury/active-profile.json", f"{pace}/skill/SKILL.md"]
    for name in (*edited, ".mercury/extensions/agent-entry/index.ts"):
        club.write(name, (club.root / name).read_text() + "\n")
    club.write(".env.local", "A=1")
    club.write(".mercury/extensions/new/index.ts", "")
    extensions = [f".mercury/extensions/{name}" for name in ("agent-entry", "new", "pace")]
    assert sorted(waiting(club)) == sorted([*edited[:3], ".env.local", *extensions])
    assert "restart_needed" in [notice.code for notice in club.launch().notices]
    host()
    assert waiting(club) == [f"{pace}/skill"]  # The stand-in copies no skills.


def test_a_task_is_told_that_it_is_one_as_inspect_shows_and_stats_bill_it(club, bot, host):
    launch = club.launch(task=1)
    as_the_task = {"caller": launch.payload["callerId"], "prompt": launch.payload["prompt"]}
    club.lend_to(bot)
    payload = launch.payload | {"spaceWorkspace": bot.payload["spaceWorkspace"]}
    with ScriptedModel(in_order(Step("Fine."))) as model:
        container = {"command": [AGENT_ENTRY], "env": bot.environ(model), "payload": payload}
        assert host(container, **as_the_task).result["ok"]
    shown = club.command("inspect", "--task", 1, "--json", env={"PI_BIN": bot.env["PI_BIN"]})
    (told,) = (b["text"] for b in json.loads(shown.stdout)["blocks"] if b["id"] == "scheduled_task")
    assert "posted to the chat" in told
    assert told in model.requests[0].user
    (group,) = json.loads(club.command("traces", "stats", "--by", "task", "--json").stdout)
    assert (group["group"], group["cost"] > 0) == ("1 weekly-plan", True)
    replay = "replay", "--save-test", "t.yaml", "--expect", "Fine"
    club.command(*replay, code=0, env={"PI_BIN": bot.env["PI_BIN"]})
    assert "scheduled: 1 weekly-plan" in (club.root / "t.yaml").read_text()

    for other in ({"caller": example.CALLER}, {"prompt": "Post the route."}):
        assert "SCHEDULED_TASK" not in host(**as_the_task | other).env
    bot.payload["authorName"] = "Ada, who typed the same words"
    assert "scheduled_task" not in bot.layers(SCHEDULED_TASK="1")


def test_under_claimed_a_providers_variable_reaches_pi_and_no_tool(club, bot, host):
    club.lend_to(bot)
    with ScriptedModel(in_order(bash("env"), Step("Fine."))) as model:
        providers = model.providers("first")
        providers["anthropic"] |= {"apiKey": "${GATEWAY_KEY}", "headers": {"x": "$$LITERAL"}}
        providers["scripted"]["apiKey"] = "$API_SECRET $ANTHROPIC_OAUTH_TOKEN"
        settings = dict.fromkeys(("API_SECRET", "ANTHROPIC_OAUTH_TOKEN", "LITERAL"), "not-this") | {
            "GATEWAY_KEY": "the-gateways-key",
            "MODEL_PROVIDERS": json.dumps(providers),
            "AGENT_SECRETS": "private",
        }
        env = {f"MERCURY_{name}": value for name, value in settings.items()}
        assert "GATEWAY_KEY" not in host(**env).env
        club.write("mercury.yaml", "agent: {env_passthrough: claimed}")
        container = {"command": [AGENT_ENTRY], "env": bot.environ(), "payload": bot.payload}
        handled = host(container, **env)
    assert (handled.result["ok"], "not-this" in handled.env.values()) == (True, False)
    assert "the-gateways-key" in str(dict(model.requests[0].headers))
    (printed,) = model.requests[1].tool_results
    assert ("AGENT_SECRETS=private" in printed, "GATEWAY_KEY" in printed) == (True, False)
