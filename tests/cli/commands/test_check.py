import json
import shutil
from datetime import date
from unittest import mock

import pytest

from agent_entry.runtime.pi.catalogue import retired_on
from tests.support.people import widest, words
from tests.support.project import GLOBAL, MAIN, skill

EPISODE = f"{MAIN}/knowledge/episodes/new.md"
SKILLS = f"{MAIN}/.pi/skills"


SETTINGS_ADVICE = ["image", "network", "prompt"]


def only(findings):
    assert len(findings) == 1, findings
    return findings[0]


def advice(club):
    report = json.loads(club.command("check", "--json", code=0).stdout)
    assert report["findings"] == []
    about_others = (one for one in report["advice"] if one["kind"] not in SETTINGS_ADVICE)
    return [one["cause"] for one in about_others if "no host has started" not in one["cause"]]


def test_the_example_is_clean(club):
    done = club.command("check")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("\nNo findings in 2 spaces.\n")
    kinds = [one["kind"] for one in json.loads(club.command("check", "--json").stdout)["advice"]]
    assert kinds == ["prompt", "companion"]


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        ("", ["image", "prompt"]),
        ("AGENT_IMAGE=mercury-agent:v2 AGENT_NETWORK=off OVERRIDE_PI_SYSTEM_PROMPT=1", []),
        (
            "AGENT_IMAGE=mercury-agent:latest AGENT_NETWORK=open OVERRIDE_PI_SYSTEM_PROMPT=false",
            SETTINGS_ADVICE,
        ),
    ],
)
def test_each_recommended_setting_is_advised_until_it_is_in_force(club, settings, kinds):
    club.write("mercury.yaml", "")
    club.write(".env", "".join(f"MERCURY_{line}\n" for line in settings.split()))
    given = json.loads(club.command("check", "--json", code=0).stdout)["advice"]
    assert [one["kind"] for one in given if one["kind"] in SETTINGS_ADVICE] == kinds


FILE_FAULTS = {
    "no keywords": ("episode", EPISODE, "---\nstatus: active\n---\n", "no keywords"),
    "odd status": ("episode", EPISODE, "---\nstatus: open\nkeywords: a\n---\n", "'open'"),
    "no mentions": (
        "episode",
        EPISODE,
        "---\nstatus: active\nkeywords: a\nmentions: 0\n---\n",
        "mentions",
    ),
    "no description": ("skill", f"{SKILLS}/x/SKILL.md", "---\nname: x\n---\n", "no description"),
    "same name": ("skill", f"{SKILLS}/x/SKILL.md", skill("pace"), f"{GLOBAL}/skills/pace/SKILL.md"),
    "wrong folder": ("skill", f"{MAIN}/.agents/skills/x/SKILL.md", skill("x"), "not read from"),
    "claude's": ("skill", f"{MAIN}/.claude/skills/x/SKILL.md", skill("x"), "not read from"),
    "import": ("instructions", f"{MAIN}/AGENTS.md", "@./rules/prices.md", "@./rules/prices.md"),
    "pi extension": ("skill", f"{MAIN}/.pi/extensions/x.ts", "", "a pi extension"),
    "shadowed": ("instructions", f"{MAIN}/CLAUDE.md", "Be rude.", "AGENTS.md is used instead"),
    "huge instructions": ("instructions", f"{MAIN}/AGENTS.md", "x" * 1_100_000, "over 1 MB"),
    "stray note": ("member_note", f"{MAIN}/knowledge/members/ben.md", "Hi", "No member"),
    "large memory": ("memory", f"{MAIN}/MEMORY.md", "A fact. " * 2000, "1,500 is the advised"),
    "bad bytes": ("memory", f"{MAIN}/MEMORY.md", b"caf\xe9 at six", "It has bytes that are not"),
    "bad agent": ("agent", f"{GLOBAL}/agents/x.md", "---\nname: x\n---\n", "a description"),
    "placed by hand": ("skill", f"{GLOBAL}/skills/x/SKILL.md", skill("x"), "deletes this skill"),
    "comment": ("setting", ".env", "MERCURY_PORT=1 # ours", "Line 1 ends in a comment"),
    "bad line": ("setting", ".env", "MERCURY_PORT=1\n\n\nnot a setting\n", "Line 4 "),
    "bad zone": ("setting", ".env", "MERCURY_TZ=Mars/Base", "MERCURY_TZ names no known"),
    "lost traces": ("tracing", ".env", "MERCURY_TRACE_DIR=/var/traces", "lost with its container"),
    "escaping traces": ("tracing", ".env", "MERCURY_TRACE_DIR=../traces", "outside the workspace"),
    "blocked traces": ("tracing", ".mercury/traces", "", "not a folder"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "file", "text", "cause"), FILE_FAULTS.values(), ids=FILE_FAULTS)
def test_a_faulty_file_is_one_finding(club, kind, file, text, cause):
    club.write(file, text)
    finding = only(club.findings())
    assert (finding["kind"], finding["file"]) == (kind, file)
    assert cause in finding["cause"]


def test_a_literal_replacement_character_is_no_bad_byte(club):
    files = {f"{MAIN}/MEMORY.md": "Ben's phone shows \ufffd", ".env": "# \ufffd\n"}
    for name, text in files.items():
        club.write(name, text)
    assert club.findings() == []
    for name, text in files.items():
        club.write(name, text.encode() + b"#\xe9")
    assert {one["file"] for one in club.findings() if "not UTF-8" in one["cause"]} == set(files)


def test_what_only_other_agents_load_is_reported_and_its_lookalikes_are_not(club):
    club.write(f"{MAIN}/AGENTS.md", "Ask @dana.k, a@b.md or @org/team. `@./a.md`\n```\n@./b\n```")
    club.write(f"{MAIN}/.pi/extensions/README.md", "None yet.")
    (club.root / MAIN / ".claude").mkdir()
    (club.root / MAIN / ".claude/skills").symlink_to("../.pi/skills")
    assert club.findings() == []
    club.write(f"{MAIN}/prices.txt", "5")
    club.write(f"{MAIN}/AGENTS.md", "See @prices.txt, and @docs/tone.md.")
    club.write(f"{GLOBAL}/extensions/todo/index.ts", "")
    club.write(f"{GLOBAL}/.claude/skills/y/SKILL.md", skill("y"))
    causes = {finding["file"]: finding["cause"] for finding in club.findings()}
    assert "imports @prices.txt, @docs/tone.md, but" in causes.pop(f"{MAIN}/AGENTS.md")
    assert set(causes) == {f"{GLOBAL}/extensions/todo", f"{GLOBAL}/.claude/skills/y/SKILL.md"}


def test_the_hosts_own_skills_and_an_extensions_are_in_their_place(club):
    club.write(f"{GLOBAL}/skills/tasks/SKILL.md", skill("tasks"))
    assert club.findings() == []
    shutil.rmtree(club.root / ".mercury/extensions/pace")
    assert only(club.findings())["file"] == f"{GLOBAL}/skills/pace/SKILL.md"


def test_advice_on_secrets_changes_neither_findings_nor_exit_status(club):
    club.write(".env", "MERCURY_API_SECRET=\nMERCURY_AGENT_SECRETS=shared\n")
    subjects = [cause.split()[0] for cause in advice(club)]
    assert subjects == ["MERCURY_API_SECRET", "MERCURY_CHAT_API_KEY", "AGENT_SECRETS"]
    shown = club.command("check", code=0, env={"COLUMNS": 60}).stdout
    assert "advice  AGENT_SECRETS is shared" in shown
    assert shown.endswith("\nNo findings in 2 spaces.\n")
    assert widest(shown) <= 60


def test_a_model_that_pi_does_not_list_gets_advice_until_it_is_declared(club):
    club.write("mercury.yaml", "model: {provider: groq, model: llama-3.3-70b-versatile}")
    assert "pi does not list groq/llama-3.3-70b-versatile" in only(advice(club))
    declared = json.dumps({"groq": {"models": [{"id": "llama-3.3-70b-versatile"}]}})
    club.write(".env", f"{(club.root / '.env').read_text()}MERCURY_MODEL_PROVIDERS={declared}")
    assert advice(club) == []


def test_a_companion_of_another_release_gets_advice(club):
    assert advice(club) == []
    (club.root / ".mercury/extensions/agent-entry/speakers.ts").unlink()
    assert "not this release's companion" in only(advice(club))


def test_a_project_that_no_host_has_started_is_checked(club):
    shutil.rmtree(club.root / ".mercury")
    club.write("mercury.yaml", "")
    club.write(f"{GLOBAL}/AGENTS.md", "Be kind.")
    before = club.files()
    done = club.command("check", code=0)
    assert (done.stdout.splitlines()[-1], club.files()) == ("No findings in 1 space.", before)
    club.write(f"{GLOBAL}/CLAUDE.md", "Be rude.")
    assert only(club.findings())["kind"] == "instructions"


def test_a_change_since_approval_is_shown_as_a_diff(club):
    club.write(".env", "MERCURY_CONTEXT_DRIFT=approved")
    club.write(f"{MAIN}/AGENTS.md", "Be kind.\n")
    club.command("approve", "--space", "main", code=0)
    club.write(f"{MAIN}/AGENTS.md", "Be rude.\x1b[2J\n" + "More.\n" * 100)
    finding = only(club.findings("--space", "main"))
    assert finding["diff"][1:3] == ["-Be kind.", "+Be rude.\x1b[2J"]
    assert finding["diff"].count("+More.") == 100
    assert "approve --space main --restore" in finding["fix"]
    shown = club.command("check").stdout
    assert "  │ -Be kind.\n  │ +Be rude.\\u001b[2J\n" in shown
    assert "This diff is cut" in shown


def test_a_global_fault_is_reported_once_with_its_spaces(club):
    club.write(f"{GLOBAL}/CLAUDE.md", "Be rude.")
    assert only(club.findings())["spaces"] == ["committee", "main"]


def test_one_space_can_be_checked_alone(club):
    club.write(f"{MAIN}/CLAUDE.md", "Be rude.")
    assert club.findings("--space", "committee") == []
    assert only(club.findings("--space", "main"))["spaces"] == ["main"]


def test_a_space_has_no_history_until_its_mode_is_set(club):
    club.sql("INSERT INTO spaces VALUES ('juniors', 'Juniors')")
    finding = only(club.findings())
    assert (finding["kind"], finding["spaces"]) == ("history", ["juniors"])
    assert "context.mode" in finding["fix"]
    club.sql("INSERT INTO space_config VALUES ('juniors', 'context.mode', 'clear', 'test')")
    assert club.findings() == []


def test_an_overridden_value_is_named_and_no_value_is_printed(club):
    club.write(".env", "MERCURY_BOT_USERNAME=hunter2-name\nMERCURY_API_SECRET hunter2-secret\n")
    for done in (club.command("check"), club.command("check", "--json")):
        assert "server.bot_username" in done.stdout
        assert "MERCURY_BOT_USERNAME" in done.stdout
        assert "Line 2" in done.stdout
        assert "hunter2" not in done.stdout + done.stderr


def test_a_chain_in_a_variable_overrides_a_single_model(club):
    club.write("mercury.yaml", "model:\n  model: small\n")
    club.write(".env", 'MERCURY_MODEL_CHAIN=[{"provider": "a", "model": "b"}]')
    assert (
        "model.model has no effect, because MERCURY_MODEL_CHAIN" in only(club.findings())["cause"]
    )


def test_a_variable_that_agrees_with_the_file_is_no_finding(club):
    chain = '[{"model":"claude-opus-4-8","provider":"anthropic"}]'
    club.write(".env", f"MERCURY_BOT_USERNAME=pacer\nMERCURY_MODEL_CHAIN={chain}")
    assert club.findings() == []


def test_tracing_without_the_companion_has_nowhere_to_go(club):
    club.remove_companion()
    finding = only(club.findings())
    assert (finding["kind"], finding["file"]) == ("tracing", "mercury.yaml")
    assert "agent-entry install" in finding["fix"]


def test_tracing_into_the_workspace_needs_only_variables(club):
    club.remove_companion()
    club.write(".env", "MERCURY_TRACE_DIR=traces\n")
    assert only(club.findings())["kind"] == "tracing"
    club.write(".env", "MERCURY_TRACE_DIR=traces\nMERCURY_TRACE_RUNS=true\n")
    assert club.findings() == []


def test_an_exclusive_persona_needs_its_file(club):
    club.configure("persona.exclusive", "true")
    club.configure("system_prompt", "")
    club.write(f"{MAIN}/AGENTS.md", "")
    finding = only(club.findings())
    assert (finding["kind"], finding["file"]) == ("persona", f"{MAIN}/AGENTS.md")
    club.configure("system_prompt", "You are Ada.")
    assert club.findings() == []


def test_an_exclusive_persona_needs_the_companion(club):
    club.configure("persona.exclusive", "true")
    club.write("mercury.yaml", "")
    club.remove_companion()
    assert "ignores it without the companion" in only(club.findings())["cause"]


def test_names_stay_text_and_lines_fit_the_terminal(club):
    club.write(f"{MAIN}/knowledge/members/[red]\x1b[2J{'锅炉' * 30}.md", "Hi")
    club.write(f"{MAIN}/knowledge/members/{'x' * 200}.md", "Hi")
    club.write(f"{MAIN}/knowledge/members/a\nNo findings.md", "Hi")
    printed = club.command("check").stdout
    assert "\nNo findings" not in printed
    assert "a\\u000aNo findings" in printed
    assert "[red]\\u001b[2J" in printed
    assert "\x1b" not in printed
    assert printed.count("锅") == 30
    assert widest(printed) <= 80


def test_output_is_utf8_in_any_locale(club):
    club.write(f"{MAIN}/knowledge/members/zoë.md", "Hi")
    assert "zoë.md" in club.command("check", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_checking_changes_nothing(club):
    club.write(f"{MAIN}/CLAUDE.md", "Be rude.")
    before = club.files()
    assert club.findings()
    assert club.files() == before


def test_an_unknown_space_lists_the_choices(club):
    done = club.command("check", "--space", "main' OR '1'='1")
    assert done.returncode == 2
    assert "committee, main" in done.stderr


@pytest.mark.parametrize(("folder", "said"), [(".", "no mercury.yaml"), ("gone", "not a folder")])
def test_a_folder_that_is_no_project_says_what_is_missing(club, folder, said):
    done = club.command("check", "--project", str(club.root.parent / folder))
    assert done.returncode == 2
    assert said in done.stderr


UNUSABLE = {
    "yaml": ("mercury.yaml", "server:\n  port: 1\n\ttoken: hunter2\n", "YAML at line 3"),
    "section": ("mercury.yaml", "agent:\n  image:\xa0hunter2\n", "a plain space"),
    "chain": ("mercury.yaml", "model:\n  chain: [hunter2]\n", "model.chain is malformed"),
    "switch": (".env", "MERCURY_CONTEXT_DRIFT=hunter2", "MERCURY_CONTEXT_DRIFT is malformed"),
    "providers": (".env", 'MERCURY_MODEL_PROVIDERS={"key": "hunter2",}', "not valid JSON"),
    "config file": (".env", "MERCURY_CONFIG_FILE=other.yaml", "other.yaml, which is missing"),
    "repeated key": ("mercury.yaml", "agent: {}\nagent: hunter2\n", "YAML at line 2"),
    "capabilities": (".env", "MERCURY_MODEL_CAPABILITIES=hunter2", "MERCURY_MODEL_CAPABILITIES is"),
    "profile": (".mercury/active-profile.json", '{"name": "x",}', "not valid JSON"),
    "empty profile": (".mercury/active-profile.json", "", "not valid JSON"),
    "permissions": (".mercury/active-profile.json", '{"memberPermissions": 1}', "valid list"),
    "database": (".mercury/state.db", "hunter2 " * 999, "cannot be read as a Mercury database"),
    "empty database": (".mercury/state.db", "", "no such table"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("file", "text", "said"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_file_is_named_but_not_quoted(club, file, text, said):
    club.write(file, text)
    done = club.command("check")
    assert done.returncode == 1
    shown = words(done.stdout + done.stderr)
    assert file in shown
    assert said in shown
    assert "hunter2" not in shown
    assert "Traceback" not in done.stderr


def test_without_the_companion_a_skill_that_waits_for_a_restart_is_found(club):
    club.remove_companion()
    club.write("mercury.yaml", "")
    club.write(".mercury/extensions/pace/skill/SKILL.md", skill("pace", "New."))
    assert [(one["kind"], one["file"]) for one in club.findings()] == [
        ("restart", ".mercury/extensions/pace/skill")
    ]


def test_every_malformed_setting_is_reported_at_once_with_the_other_findings(club):
    names = ("CONTEXT_DRIFT", "AGENT_SANDBOX", "MAX_RUN_TURNS", "MODEL_CHAIN", "MODEL_PROVIDERS")
    club.write(".env", "".join(f"MERCURY_{name}=hunter2\n" for name in names))
    club.write("mercury.yaml", "model: {chain: [1]}")
    club.write(f"{MAIN}/SOUL.md", "Be bold.")
    findings = club.findings()
    assert {one["cause"].split(" is malformed")[0] for one in findings} == {
        *(f"MERCURY_{name}" for name in names),
        "model.chain",
        "Other agents read a file of this name, but Mercury does not.",
    }
    assert "hunter2" not in json.dumps(findings)


def test_a_soul_file_that_the_instructions_name_is_no_fault(club):
    club.write(f"{MAIN}/SOUL.md", "Be bold.")
    club.write(f"{MAIN}/AGENTS.md", "First read SOUL.md.")
    assert club.findings() == []


@pytest.mark.parametrize(
    ("model", "day", "is_retired"),
    [
        ("claude-sonnet-4-5", date(2026, 11, 30), True),
        ("claude-sonnet-4-5-20250929:high", date(2027, 1, 1), True),
        ("claude-sonnet-4-5", date(2026, 11, 29), False),
        ("claude-sonnet-4-6", date(2027, 1, 1), False),
    ],
)
def test_a_model_is_a_finding_from_the_day_that_it_retires(club, model, day, is_retired):
    club.write("mercury.yaml", f"model: {{provider: anthropic, model: '{model}'}}")
    with mock.patch(
        "agent_entry.cli.project.findings.retired_on", lambda *choice: retired_on(*choice[:2], day)
    ):
        assert [one["kind"] for one in club.findings()] == ["model"] * is_retired


def test_a_key_that_the_host_would_drop_is_found_unless_something_passes_it(club):
    keys = ("FIREWORKS_API_KEY", "OPENAI_API_KEY", "GATEWAY", "AWS_ACCESS_KEY_ID")
    lines = [f"MERCURY_{name}=hunter2" for name in keys]
    club.write(".env", "\n".join([*lines, 'MERCURY_MODEL_PROVIDERS={"g": {"apiKey": "$GATEWAY"}}']))
    club.write(".mercury/extensions/s3/index.ts", 'm.env({ from: "MERCURY_AWS_ACCESS_KEY_ID" })')
    assert club.findings() == []
    club.write("mercury.yaml", "agent: {env_passthrough: claimed}")
    assert only(club.findings())["cause"].startswith("MERCURY_FIREWORKS_API_KEY is dropped")
    club.remove_companion()
    assert "MERCURY_GATEWAY is dropped" in words(club.command("check").stdout)


def test_a_skill_that_needs_what_the_model_lacks_is_found(club):
    club.write(f"{SKILLS}/see/SKILL.md", "---\ndescription: d\nrequires: [tools, Vision]\n---\n")
    club.write(f"{SKILLS}/say/SKILL.md", skill("say") + "requires: [vision]")
    code = '// m.requires(["vision"])\nm.requires(["audio_input"]);'
    club.write(".mercury/extensions/hear/index.ts", code)
    assert club.findings() == []
    club.write(".env", 'MERCURY_MODEL_CAPABILITIES={"vision": false, "audio_input": false}')
    assert {one["file"]: one["cause"].split(",")[0] for one in club.findings()} == {
        f"{SKILLS}/see/SKILL.md": "It needs vision",
        ".mercury/extensions/hear": "It needs audio_input",
    }


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("AGENT_NETWORK=public AGENT_NETWORK_MAIL=imap.test:993", None),
        ("AGENT_NETWORK=a.test/b", "MERCURY_AGENT_NETWORK is malformed"),
        ("AGENT_NETWORK=off AGENT_NETWORK_MAIL=a/b", "MERCURY_AGENT_NETWORK_MAIL is malformed"),
        ("AGENT_NETWORK=public CONTAINER_RUNTIME=runsc", "cannot be enforced"),
        ("AGENT_NETWORK=off AGENT_NETWORK_A=a CONTAINER_ENV_PASSTHROUGH=claimed", None),
    ],
)
def test_the_network_setting_is_checked(club, lines, said):
    club.write(".env", "".join(f"MERCURY_{line}\n" for line in lines.split()))
    assert [said in one["cause"] for one in club.findings()] == ([True] if said else [])


def test_under_claimed_only_the_companion_passes_a_network_entry(club):
    club.remove_companion()
    club.write("mercury.yaml", "agent: {env_passthrough: claimed}")
    club.write(".env", "MERCURY_AGENT_NETWORK=off\nMERCURY_AGENT_NETWORK_A=a")
    assert "MERCURY_AGENT_NETWORK_A is dropped" in words(club.command("check", code=1).stdout)
