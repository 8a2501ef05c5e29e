"""A profile's folder as a project, `dump`, and `check` between a folder and the live bot."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from agent_entry.cli.project import Project, example, memory_log
from tests.support.bot import FIXTURES
from tests.support.live_host import add_task_columns
from tests.support.people import call, call_json, words
from tests.support.project import GLOBAL, MAIN, skill
from tests.support.trials import author_of, calls_then_answers, cases

MANIFEST, SPACE = "profile/mercury-profile.yaml", "profile/spaces/main/space.yaml"
BOTH = ["--profile", "profile", "--project", "."]


@pytest.fixture
def author(club, pi):
    with author_of(club, pi) as someone:
        yield someone


def start_history(club):
    """A file that a test writes after this is an operator's edit between runs."""
    memory_log.write_files(Project.open(club.root), "main", {})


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


def left_out(report):
    return [notice.partition(" was")[0] for notice in report["notices"] if "left out" in notice]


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
    start_history(club)
    club.configure("maps.api_key", "abc123def456ghi")
    club.configure("maps.keywords", "park, river, hill")
    (club.root / MAIN / "knowledge/env.md").symlink_to(club.root / ".env")
    (club.root / MAIN / ".pi/agents").symlink_to(club.root)
    club.write("new/mercury-profile.yaml", "name: mine")
    found, text = dumped(club)
    assert ("abc123" in text, "MERCURY_" in text, "name: mine" in text) == (False, False, True)
    assert "park, river, hill" in text
    assert left_out(found) == [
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


def test_no_secret_reaches_a_diff_or_a_dump(club):
    key = "sk-live-4f9a8b7c6d5e4f3a"
    start_history(club)
    club.write(f"{MAIN}/.pi/skills/weekly-plan/prod.env", f"X={key}")
    club.write(f"{MAIN}/knowledge/config.json", json.dumps({"apiKey": key, "town": "Exampleton"}))
    club.sql(f"INSERT INTO space_preferences VALUES ('main', 'strava_api_key', '{key}')")
    shown = club.command("check", "--profile", "profile", "--project", ".", "--json").stdout
    assert (key in shown, "Exampleton" in shown) == (False, True)
    shown = words(club.command("dump", "--space", "main", "out", code=0).stdout)
    assert not [p for p in (club.root / "out").rglob("*") if p.is_file() and key in p.read_text()]
    assert "knowledge/config.json was left out. It seems to hold a secret" in shown
    assert "spaces/main/knowledge/routes.md" in shown
    assert "model: claude-opus-4-8" in (club.root / "out/mercury-profile.yaml").read_text()


def test_the_projects_own_secrets_are_found_wherever_they_stand(club):
    key, login = "rk_9f8e7d6c5b4a3f2e", "oat01-0a1b2c3d4e5f6a7b"
    club.write(".env", f"STRIPE_SECRET_KEY={key}")
    club.write(f"{GLOBAL}/auth.json", json.dumps({"a": {"type": "oauth", "refresh": login}}))
    club.write(f"{GLOBAL}/AGENTS.md", f"Pay with {key}.")
    club.write(f"{MAIN}/MEMORY.md", f"Ada pasted {login}".encode("utf-16"))
    club.configure("system_prompt", f"Pay with {key}.")
    club.sql("UPDATE tasks SET prompt = ?", (f"Charge {key}.",))
    club.sql("UPDATE messages SET content = ? WHERE id = 1", (f"Here: {key}",))
    found, text = dumped(club, "--memory", "--history")
    assert (key in text, "Here: [redacted]" in text) == (False, True)
    assert left_out(found) == [
        *("The setting system_prompt", "The task weekly-plan", "MEMORY.md", "global/AGENTS.md")
    ]
    assert key not in club.command("check", *BOTH, "--json", code=1).stdout


def test_a_dump_tells_a_secret_from_the_code_and_prose_that_name_one(club):
    secrets = [
        "export MAPS_TOKEN=a1b2c3d4e5f6a7b8",
        "- **Password:** correct-horse-battery",
        'curl -H "Authorization: Bearer a1b2c3d4e5f6a7b8" example.com',
        "Connect to postgres://club:s3cr3t-w0rd@db/club.",
        "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXk=\n",
        "curl 'https://example.com/?town=a&api_key=a1b2c3d4e5f6a7b8'",
        "maps --token a1b2c3d4e5f6a7b8",
        "The wifi password: Hunter2!x",
        *(f"Use {prefix}{'a1B2' * 8} for it." for prefix in ("sk-ant-api03-", "ghp_", "AIza")),
    ]
    harmless = [
        "export MAPS_TOKEN=$MAPS_API_TOKEN",
        'curl -H "Authorization: Bearer ${MAPS_API_TOKEN}" https://me:$MAPS_TOKEN@example.com',
        "const apiKey = process.env.MAPS_API_KEY;",
        'token = os.environ["MAPS_TOKEN"]\nsecret = read_secret_file(path)',
        "api_key: <your-api-key-here>\ntoken: YOUR_TOKEN_GOES_HERE",
        "A key begins with -----BEGIN PRIVATE KEY----- and is long.",
        "See postgres://user:password@localhost/db. Key: responsibilities",
        "curl 'https://example.com/?key=$MAPS_KEY&sort_key=distance'; maps --token <token>",
        "Pass --api-key explicitly. Use sk-learn-with-version-2, or hf_hub_download.",
        "See https://docs.example.com/d/1aB2c3D4e5F6g7H8i9J0kLmNoPqRsTuV/edit",
    ]
    for index, text in enumerate([*secrets, *harmless]):
        club.write(f"{MAIN}/.pi/skills/weekly-plan/{index}.txt", text)
    _, text = dumped(club)
    assert [one for one in (*secrets, *harmless) if one in text] == harmless


def test_what_napkin_wrote_needs_the_memory_flag(club):
    start_history(club)
    for folder in ("people", "projects", "references", "daily"):
        club.write(f"{MAIN}/knowledge/{folder}/dana.md", "Dana has asthma.")
    club.write(f"{MAIN}/knowledge/people.md", "Ask the committee.")
    (club.root / MAIN / "knowledge/notes.md").symlink_to("../MEMORY.md")
    _, text = dumped(club)
    assert [one in text for one in ("asthma", "boathouse", "Ask the")] == [False, False, True]
    assert club.findings("--profile", "new", "--project", ".") == []
    shutil.rmtree(club.root / "new")
    assert dumped(club, "--memory")[1].count("asthma") == 4


def test_only_main_gets_history_without_being_told_to(author, club):
    def turns(space):
        asked = [{"message": "I am Zed.", "space": space}, {"message": "Who am I?"}]
        return {"turns": asked, "assert": [{"type": "prompt-contains", "value": "I am Zed."}]}

    def statuses(*flags):
        done = author.rehearse("test", "--repeat", 1, "--json", *flags, code=1)
        assert "The live bot gets no history in shop" in done.stdout
        return [one["status"] for one in json.loads(done.stdout)["tests"]]

    club.write("profile/spaces/shop/AGENTS.md", "Sell shirts.")
    club.write("profile/spaces/desk/space.yaml", "version: 1\nconfig: {context.mode: context}")
    club.write("profile/behaviour.yaml", cases(*map(turns, ("main", "shop", "desk"))))
    assert statuses("--profile", "profile") == statuses(*BOTH) == ["passed", "failed", "passed"]
    assert [(one["kind"], one["spaces"]) for one in club.findings("--profile", "profile")] == [
        ("history", ["shop"])
    ]


MANY = "".join(f"  key{index}: x\n" for index in range(49))


@pytest.mark.parametrize(
    ("file", "old", "refused", "accepted", "said"),
    [
        (MANIFEST, "defaults:", "version: 1.0\n{}", "version: '1.0'\n{}", "version is not text"),
        (MANIFEST, "defaults:", "version: 2\n{}", "version: 1.0.0\n{}", "version is not text"),
        (MANIFEST, "md: AGENTS.md", "md:", "md: ./AGENTS.md", "agents_md is not text"),
        (
            MANIFEST,
            "defaults:",
            "env: [{{key: A, default: true}}]\n{}",
            "env: [{{key: A, default: yes}}]\n{}",
            "default is not text",
        ),
        (SPACE, "language:", "My Key:", "my_key.2-b:", "refuses 'My Key'"),
        (SPACE, "language:", "k" * 65 + ":", "k" * 64 + ":", "as the key of a preference"),
        (SPACE, "Answer in English.", "x" * 900, "א" * 500, "900 characters"),
        (SPACE, "Answer in English.", "🏃" * 251, "🏃" * 250, "502 characters"),
        (SPACE, "  language:", MANY + "{}", MANY[10:] + "{}", "51 preferences"),
        (SPACE, "window_size: 10", "mode: history", "mode: clear", "refuses 'history'"),
        *(
            (SPACE, "tasks:", *(f"tasks:\n  a: {{{{prompt: A, {x}}}}}" for x in pair), said)
            for *pair, said in [
                ("cron: 0 25 * * *", "cron: '0 */15 9-17 L jan-MAR 1#2'", "is not a schedule"),
                ("cron: every day at 9 am", "cron: '@daily'", "is not a schedule"),
                ("timezone: Europe/Lundon", "timezone: Asia/Calcutta", "is unknown"),
            ]
        ),
    ],
    ids=lambda value: value[:20],
)
def test_check_reports_what_the_host_would_refuse(club, file, old, refused, accepted, said):
    text = (club.root / file).read_text()
    club.write(file, text.replace(old, refused.format(old)))
    (found,) = club.findings("--profile", "profile")
    assert (said in found["cause"], file.endswith(found["file"])) == (True, True)
    club.write(file, text.replace(old, accepted.format(old)))
    assert club.findings("--profile", "profile") == []


def test_a_tasks_zone_and_silence_are_dumped_and_compared_if_the_file_has_them(club):
    add_task_columns(club)
    club.sql("UPDATE tasks SET cron = '0 9 * * 1', timezone = 'Asia/Tokyo', silent = 1")
    _, text = dumped(club)
    assert "timezone: Asia/Tokyo\n    silent: true" in text
    # The released format's task has neither, and leaves both to the bot.
    shutil.copy(FIXTURES / "space-v1.yaml", club.root / SPACE)
    assert club.findings(*BOTH) == club.findings("--profile", "new", "--project", ".") == []
    club.sql("UPDATE tasks SET timezone = 'UTC', silent = 0")
    assert club.findings(*BOTH) == []
    (found,) = club.findings("--profile", "new", "--project", ".")
    assert {"+timezone: UTC", "+silent: false"} <= {*found["diff"]}


def test_a_misnamed_space_file_and_an_unknown_role_are_reported(club):
    file = club.write("profile/spaces/main/space.yaml", "version: 1\nmembers: {a: amdin, b: admin}")
    causes = [one["cause"] for one in club.findings("--profile", "profile")]
    assert [cause for cause in causes if "role" in cause] == [
        "The role 'amdin' has no permissions."
    ]
    file.rename(file.with_suffix(".yml"))
    assert "Rename it space.yaml" in club.command("check", "--profile", "profile", code=2).stderr


def test_a_profile_that_equals_the_bot_leaves_its_approved_tasks_unchanged(club):
    club.sql("INSERT INTO tasks VALUES (2, 'main', NULL, 'Ask.', 'example:ada', 1)")
    add_task_columns(club)
    club.sql("UPDATE tasks SET cron = '0 9 * * *' WHERE id = 2")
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
    *_, dumped_as = yaml.safe_load((club.root / "new/spaces/main/space.yaml").read_text())["tasks"]
    for task in (dumped_as, "task-2"):
        flags = ["--profile", "new", "--project", ".", "--task", task, "--prompt"]
        assert author.rehearse("inspect", *flags).stdout.endswith("Ask who comes.\n")
