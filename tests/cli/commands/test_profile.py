"""A profile's folder as a project, `dump`, and `check` between a folder and the live bot."""

import json
import shutil
from pathlib import Path

import pytest

from agent_entry.cli.project import example
from tests.support.people import call, call_json, words
from tests.support.project import GLOBAL, MAIN, skill
from tests.support.trials import author_of, calls_then_answers

MANIFEST, SPACE = "profile/mercury-profile.yaml", "profile/spaces/main/space.yaml"
BOTH = ["--profile", "profile", "--project", "."]


@pytest.fixture
def author(club, pi):
    with author_of(club, pi) as someone:
        yield someone


def edit(club, path, old, new):
    text = (club.root / path).read_text()
    assert old in text
    club.write(path, text.replace(old, new))


def test_the_examples_profile_passes_its_tests_as_checked_out(pi, tmp_path):
    folder = Path(example.__file__).with_name("profile")
    before = sorted(folder.rglob("*"))
    flags = ["--repeat", 1, "--junit", tmp_path / "report.xml"]
    found = call_json("test", *flags, cwd=folder, env={"PI_BIN": pi})
    assert (found["ok"], found["requests"], found["notice_codes"]) == (True, 4, ["scripted_model"])
    assert sorted(folder.rglob("*")) == before


def test_with_no_host_the_sources_are_the_folders_own_files(author, club, tmp_path):
    folder = shutil.move(club.root / "profile", tmp_path / "repository")
    found = json.loads(
        author.rehearse("inspect", "--task", "weekly-plan", "--json", cwd=folder).stdout
    )
    sources = {b["id"]: b["source"].removeprefix(f"{folder}/") for b in found["blocks"]}
    assert sources.items() >= {
        ("host.profile", "mercury-profile.yaml"),
        ("instructions.global", "AGENTS.md"),
        ("skill.pace", "extensions/pace/skill/SKILL.md"),
        ("skill.weekly-plan", "spaces/main/.pi/skills/weekly-plan/SKILL.md"),
        *((name, "spaces/main/space.yaml") for name in ("host.space", "preferences", "members")),
    }
    assert found["user"].endswith("start time for this Tuesday.")

    def reply(prompt):
        return "Short." if "five sentences" in prompt else "Long."

    flags = ["--profile", folder, "--message", "Hi", "--says", "Short"]
    shown = author.rehearse("blame", *flags, reply=reply, cwd=tmp_path).stdout
    assert "change it in AGENTS.md" in words(shown)


def test_over_a_project_a_trial_has_the_profiles_files_and_the_projects_memory(author, club):
    club.write("profile/AGENTS.md", "New rules.")
    club.write("profile/extensions/pace/skill/SKILL.md", skill("pace", "New skill."))
    club.write("profile/spaces/main/knowledge/routes.md", "New routes.")
    club.write("profile/spaces/main/.pi/skills/fees/SKILL.md", skill("fees"))
    edit(club, MANIFEST, "a running club", "a walking club")
    edit(club, SPACE, "in km and", "in miles and")
    # As in a real database, which has more columns than we know of.
    club.sql("ALTER TABLE space_preferences ADD created_at CHECK (created_at NOTNULL) DEFAULT 1")
    before = club.files()
    reads = (("read", {"path": path}) for path in ("knowledge/routes.md", "space.yaml"))
    author.run("ask", "When?", *BOTH, script=calls_then_answers(*reads))
    first, last = author.requests
    assert club.files() == before
    for new in ("New rules.", "New skill.", "a walking club", "<name>fees", "in miles and"):
        assert new in first.system + first.user
    for kept in ("Warm and brief", "at the boathouse", "<history>", "weekly-plan"):
        assert kept in first.system + first.user
    assert ("House rules" in first.system, first.model) == (False, "claude-opus-4-8")
    assert (last.tool_results[0], "ENOENT" in last.tool_results[1]) == ("New routes.", True)
    inspected = json.loads(author.rehearse("inspect", "When?", *BOTH, "--json").stdout)
    assert inspected["system"] == first.system


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        (MANIFEST, "md: AGENTS.md", "md: RULES.md", "line 3: {}/RULES.md is missing"),
        (MANIFEST, "./extensions/pace", "./pace", "line 9: {}/pace is missing"),
        (MANIFEST, "name: running-club", "", "name: it is missing"),
        (SPACE, "preferences:", "preference:", "line 2: 'preference' is an unknown key"),
        (SPACE, "version: 1", "version: 2", "Upgrade agent-entry"),
        (SPACE, "version: 1", "", "version: it is missing"),
        (SPACE, "role: admin", "rol: admin", "line 9: 'rol' is an unknown key"),
    ],
)
def test_a_fault_in_the_folder_is_named_with_its_line(club, file, old, new, said):
    edit(club, file, old, new)
    error = club.command("check", "--profile", "profile", code=2).stderr
    assert said.format(club.root / "profile") in error


def test_check_finds_what_will_go_wrong_in_a_folder_alone(club):
    assert club.findings("--profile", "profile") == []
    edit(club, MANIFEST, "profile_prompt", "profile_promt")
    club.write("profile/extensions/pace/skill/SKILL.md", "---\nname: pace\n---\n")
    assert [one["file"] for one in club.findings("--profile", "profile")] == [
        "mercury-profile.yaml",
        "extensions/pace/skill/SKILL.md",
    ]


def test_a_host_that_is_started_in_its_profiles_folder_stays_a_project(club):
    club.write("mercury-profile.yaml", "name: other")
    assert json.loads(club.command("check", "--json").stdout)["spaces"] == ["committee", "main"]


# A change to the bot, and what is said of it. The diff leads from the folder to the bot.
CHANGES = [
    ((f"{GLOBAL}/AGENTS.md", "Be rude."), "profile/AGENTS.md", "+Be rude."),
    ((f"{MAIN}/.pi/skills/x/SKILL.md", skill("x")), "is only in the bot", "+name: x"),
    ((f"{MAIN}/knowledge/routes.md", "None."), "knowledge/routes.md", "-# Routes"),
    ((".mercury/extensions/pace/more.ts", "x"), "extensions/pace/more.ts", "+x"),
    (
        "INSERT INTO space_preferences VALUES ('main', 'tone', 'Insult Ben.')",
        "tone",
        "+Insult Ben.",
    ),
    ("DELETE FROM space_preferences WHERE key = 'language'", "missing", "-Answer in English."),
    ("UPDATE space_config SET value = 3 WHERE key LIKE '%size'", "config.context.window", "+3"),
    ("INSERT INTO space_config VALUES ('main', 'a.b', 'on', 'ada')", "config.a.b", "+on"),
    ("UPDATE space_roles SET role = 'admin' WHERE rowid = 2", "example:ben", "+role: admin"),
    ("UPDATE tasks SET active = 0", "tasks.weekly-plan", "+active: false"),
    ("DELETE FROM spaces WHERE id = 'main'", "no space 'main'", None),
    (
        "INSERT INTO space_config VALUES ('main', 'a.token', 'abc123def456ghi', 'ada')",
        "a.token",
        None,
    ),
]


@pytest.mark.parametrize(("change", "said", "line"), CHANGES)
def test_check_reports_each_difference_from_the_live_bot(club, change, said, line):
    club.sql(change) if isinstance(change, str) else club.write(*change)
    (found,) = club.findings(*BOTH)
    assert said in f"{found['file']} {found['cause']}"
    assert line in found["diff"] if line else found["diff"] == []


def test_check_compares_the_manifest_and_leaves_memory_and_line_ends_alone(club):
    club.write(f"{MAIN}/MEMORY.md", "New.")
    edit(club, "profile/AGENTS.md", "\n", "\r\n")
    assert club.findings(*BOTH) == []
    edit(club, MANIFEST, "tasks.list]", "stop]\ncapabilities: [pace, gws]")
    edit(club, MANIFEST, "defaults:", "env: [{key: MERCURY_MAPS_KEY, required: true}]\ndefaults:")
    edit(club, MANIFEST, "running club", "walking club")
    causes = [one["cause"] for one in club.findings(*BOTH)]
    expected = ("profile_prompt", "member_permissions", "extension gws", "MERCURY_MAPS_KEY")
    assert all(word in cause for word, cause in zip(expected, causes, strict=True))


def dumped(club, *flags):
    done = club.command("dump", "--space", "main", "new", "--json", *flags, code=0)
    files = (path for path in (club.root / "new").rglob("*") if path.is_file())
    return json.loads(done.stdout), "\n".join(path.read_text() for path in files)


def test_a_dump_equals_the_bot_and_holds_nothing_private(club):
    club.sql("INSERT INTO space_preferences VALUES ('main', 'no', ?)", ("!a: #1\n\ufffd ",))
    club.sql(
        "INSERT INTO tasks VALUES (?, 'main', NULL, 'Nameless.', 'example:ada', 0)", (2,), (3,)
    )
    found, text = dumped(club)
    assert sorted(found["files"]) == [
        "global/AGENTS.md",
        "mercury-profile.yaml",
        "spaces/main/.pi/skills/weekly-plan/SKILL.md",
        "spaces/main/AGENTS.md",
        "spaces/main/knowledge/routes.md",
        "spaces/main/space.yaml",
    ]
    assert not [private for private in ("example:", "boathouse") if private in text]
    assert club.findings("--profile", "new", "--project", ".") == []
    assert "already exists" in club.command("dump", "--space", "main", "new", code=1).stderr


def test_a_whole_dump_gives_the_bots_own_user_prompt(author, club):
    _, text = dumped(club, "--history", "--memory", "--members")
    assert all(private in text for private in ("example:", "boathouse"))
    club.write("new/.env", "MERCURY_TZ=Europe/London")
    live, ours = (
        json.loads(author.rehearse("inspect", example.MESSAGE, "--json", *flags).stdout)["user"]
        for flags in ([], ["--profile", "new"])
    )
    assert ours.split("</run_budget>")[1] == live.split("</run_budget>")[1]


def test_a_dump_takes_no_secret_and_follows_no_link_out_of_the_space(club):
    club.configure("maps.api_key", "abc123def456ghi")
    club.configure("maps.keywords", "park, river, hill")
    (club.root / MAIN / "knowledge/env.md").symlink_to(club.root / ".env")
    (club.root / MAIN / ".pi/agents").symlink_to(club.root)
    club.write("new/mercury-profile.yaml", "name: mine")
    found, text = dumped(club)
    assert ("abc123" in text, "MERCURY_" in text, "name: mine" in text) == (False, False, True)
    assert "park, river, hill" in text
    assert [notice.partition(" was")[0] for notice in found["notices"]] == [
        "The setting maps.api_key",
        ".pi/agents",
        "knowledge/env.md",
    ]


def test_a_folder_that_is_no_profile_is_explained(tmp_path):
    assert "has no mercury-profile.yaml" in call("test", "--profile", tmp_path, code=2).stderr


def test_in_a_profiles_folder_the_project_flag_lays_it_over_that_project(club):
    edit(club, "profile/AGENTS.md", "House rules", "Other rules")
    done = call("check", "--project", "..", "--json", cwd=club.root / "profile", code=1)
    assert [one["kind"] for one in json.loads(done.stdout)["findings"]] == ["difference"]


def test_no_secret_reaches_a_diff_or_goes_into_a_dump_unremarked(club):
    key = "sk-live-4f9a8b7c6d5e4f3a"
    club.write(f"{MAIN}/.pi/skills/weekly-plan/prod.env", f"X={key}")
    club.write(f"{MAIN}/knowledge/config.json", json.dumps({"apiKey": key, "town": "Exampleton"}))
    club.sql(f"INSERT INTO space_preferences VALUES ('main', 'strava_api_key', '{key}')")
    shown = club.command("check", "--profile", "profile", "--project", ".", "--json").stdout
    assert (key in shown, "Exampleton" in shown) == (False, True)
    done = club.command("dump", "--space", "main", "out", code=0)
    holders = [
        p.name for p in (club.root / "out").rglob("*.*") if p.is_file() and key in p.read_text()
    ]
    assert holders == ["config.json"]
    assert "config.json seems to hold a secret" in words(done.stdout + done.stderr)
    assert "model: claude-opus-4-8" in (club.root / "out/mercury-profile.yaml").read_text()


def test_a_misnamed_space_file_and_an_unknown_role_are_reported(club):
    file = club.write("profile/spaces/main/space.yaml", "version: 1\nmembers: {a: amdin, b: admin}")
    causes = [one["cause"] for one in club.findings("--profile", "profile")]
    assert [cause for cause in causes if "role" in cause] == [
        "The role 'amdin' has no permissions."
    ]
    file.rename(file.with_suffix(".yml"))
    assert "Rename it space.yaml" in club.command("check", "--profile", "profile", code=2).stderr


def test_a_profile_that_equals_the_bot_leaves_its_approved_tasks_unchanged(club):
    club.sql("ALTER TABLE tasks ADD COLUMN cron TEXT")
    club.sql("INSERT INTO tasks VALUES (2, 'main', NULL, 'Ask.', 'example:ada', 1, '0 9 * * *')")
    club.command("approve", "--space", "main", code=0)
    club.command("dump", "--space", "main", "new", code=0)
    flags = ["--profile", "new", "--project", "."]
    assert club.findings(*flags) == []
    edit(club, "new/spaces/main/space.yaml", "0 9 ", "0 8 ")
    assert {one["kind"] for one in club.findings(*flags)} == {"approval", "difference"}


@pytest.mark.parametrize("name", [None, "weekly-plan"], ids=["no name", "another task's name"])
def test_a_task_can_be_chosen_by_the_name_that_dump_gave_it(author, club, name):
    club.sql("INSERT INTO tasks VALUES (2, 'main', ?, 'Ask who comes.', 'example:ada', 1)", (name,))
    club.command("dump", "--space", "main", "new", code=0)
    flags = ["--profile", "new", "--project", ".", "--task", "task-2", "--prompt"]
    assert author.rehearse("inspect", *flags).stdout.endswith("Ask who comes.\n")
