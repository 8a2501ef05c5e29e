"""`apply`, against a stand-in host that has the real one's rules."""

import json
import os
import shutil
import socket
import time
from unittest import mock

import pytest
import yaml

from agent_entry.cli import main as cli
from agent_entry.cli.commands import apply as command
from agent_entry.cli.image.scripted import Step
from agent_entry.cli.project import Project
from tests.support.bot import FIXTURES, bash
from tests.support.live_host import LiveHost
from tests.support.people import HOSTILE, in_process, widest, words
from tests.support.project import MAIN, Club, skill
from tests.support.trials import author_of, case, cases

FOLDER = "profile/spaces/main"
BOTH = ["--profile", "profile", "--project", "."]
PLAN = "Post the route and start time for this Tuesday."


@pytest.fixture
def host(club):
    with LiveHost(club) as host:
        club.sql("UPDATE tasks SET cron = '0 9 * * 1', timezone = 'Asia/Tokyo', silent = 1")
        yield host


def apply(club, *flags, code=0):
    done = club.command("apply", *BOTH, "--json", *(flags or ["--yes"]), code=code)
    return json.loads(done.stdout)


def changes(report):
    return [f"{one['change']} {one['key']}" for one in report["changes"]]


def set_in_file(club, space="main", **sections):
    """Merge sections into `space.yaml`. None takes a key out."""
    path = f"profile/spaces/{space}/space.yaml"
    file = club.root / path
    content = yaml.safe_load(file.read_text()) if file.exists() else {"version": 1}
    for name, section in sections.items():
        if isinstance(section, dict):
            merged = content.get(name, {}) | section
            section = {key: value for key, value in merged.items() if value is not None}
        content[name] = section
    club.write(path, yaml.safe_dump(content))


def rows(club, query):
    return [tuple(row.values()) for row in Project.open(club.root).database.rows(query)]


def dump_and_edit(club):
    club.command("approve", "--space", "main", code=0)
    shutil.rmtree(club.root / "profile")
    club.command("dump", "--space", "main", "--members", "profile", code=0)
    assert club.findings(*BOTH) == []
    club.write(f"{FOLDER}/AGENTS.md", "We start at 19:00.")
    club.write(f"{FOLDER}/.pi/skills/fees/SKILL.md", skill("fees"))
    shutil.rmtree(club.root / FOLDER / ".pi/skills/weekly-plan")
    plan = {"prompt": "Post the new plan.", "cron": "0 8 * * 1"}
    set_in_file(
        club,
        preferences={"tone": "Be cheerful.", "units": None},
        remove_preferences=["units"],
        remove_files=[".pi/skills/weekly-plan"],
        config={"system_prompt": "All are welcome.", "role.coach.permissions": "stop, prompt"},
        members={"example:ben": "coach"},
        tasks={"weekly-plan": plan},
    )
    set_in_file(club, "shop", config={"context.mode": "context", "persona.exclusive": "false"})


def assert_applied(club):
    assert club.findings(*BOTH) == club.findings() == []
    assert rows(club, "SELECT prompt, cron, timezone, silent, created_by, active FROM tasks") == [
        ("Post the new plan.", "0 8 * * 1", "Asia/Tokyo", 1, "example:ada", 1)
    ]


def test_a_dump_is_edited_tested_and_applied_and_then_equals_the_bot(club, host, pi):
    dump_and_edit(club)
    task = {"vars": {"task": "weekly-plan"}, "assert": [{"type": "contains", "value": "19:00"}]}
    club.write(
        "profile/behaviour.yaml",
        cases(
            task,
            case("Hi", "not-prompt-contains", "in min/km"),
            case("Hi", "not-layer-included", "skill.weekly-plan"),
        ),
    )
    club.write(f"{MAIN}/MEMORY.md", "Nothing yet.")
    club.sql("DELETE FROM messages")
    settings = (club.root / ".env").read_text()
    with author_of(club, pi) as author:
        club.write(".env", (club.root / ".env").read_text() + settings)
        assert "3 passed" in author.run("test", *BOTH, "--repeat", 1).stdout
    club.write(".env", settings)
    assert {one["kind"] for one in club.findings(*BOTH)} == {"approval", "difference"}
    shown = club.command("check", *BOTH).stdout
    assert ("- is the profile's folder" in shown, "│ -We start at 19:00." in shown) == (True, True)
    shown = club.command("apply", *BOTH, "--yes", program=True, code=0).stdout
    assert "change tasks.weekly-plan in main" in words(shown)
    assert ("│ +We start at 19:00." in shown, "Made 12 changes." in shown) == (True, True)
    assert widest(shown) <= 80
    assert_applied(club)
    assert rows(club, "SELECT key FROM space_preferences ORDER BY key") == [
        ("language",),
        ("tone",),
    ]
    assert os.listdir(club.root / MAIN / ".pi/skills") == ["fees"]
    before, requests = club.files(), len(host.requests)
    assert "nothing to change" in club.command("apply", *BOTH, "--yes", code=0).stdout
    assert (club.files(), len(host.requests)) == (before, requests)


# From the first request on, and then each that replaces the task.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("request_line", "after_acting"),
    [
        ("PUT /api/prefs", False),
        ("POST /api/tasks/1/pause", True),
        ("POST /api/tasks", True),
        ("DELETE /api/tasks/1", False),
        ("GET /api/spaces/current", True),
    ],
)
def test_after_a_failure_half_way_a_second_run_finishes(club, host, request_line, after_acting):
    dump_and_edit(club)
    host.fails_at, host.fails_after_acting = request_line, after_acting
    first = apply(club, code=1)
    assert len(rows(club, "SELECT id FROM tasks WHERE active")) <= 1
    assert [one for one in club.findings() if one["kind"] == "approval"] == []
    done = {(one["space"], one["key"]) for one in first["changes"] if one["done"]}
    assert not done & {(one["space"], one["key"]) for one in apply(club)["changes"]}
    assert_applied(club)


def test_a_failure_says_what_was_done_and_keeps_the_old_task_running(club, host):
    set_in_file(
        club,
        preferences={"tone": "Calm."},
        tasks={"weekly-plan": {"prompt": "Never.", "cron": "0 9 30 2 *"}},
    )
    club.write(f"{FOLDER}/AGENTS.md", "New.")
    shown = words(club.command("apply", *BOTH, "--yes", code=1).stdout)
    assert "done add preferences.tone in main not done change tasks.weekly-plan in main" in shown
    assert "failed: 400 — Invalid cron expression. Made 1 of 3 changes." in shown
    assert rows(club, "SELECT prompt, active FROM tasks") == [(PLAN, 1)]


def test_a_change_that_the_host_accepts_and_drops_is_no_success(club, host):
    set_in_file(club, preferences={"tone": "Calm."})
    club.sql("CREATE TRIGGER t BEFORE INSERT ON space_preferences BEGIN SELECT RAISE(IGNORE); END")
    found = apply(club, code=1)
    assert "preferences.tone differs" in found["error"]
    assert (found["ok"], found["changes"][0]["done"]) == (False, False)


def test_files_need_no_host_and_anything_else_waits_for_one(club):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        club.write(".env", f"MERCURY_PORT={closed.getsockname()[1]}")
        club.write(f"{FOLDER}/bin/fees", "#!/bin/sh\necho 30\n")
        assert changes(apply(club)) == ["add bin/fees"]
        (club.root / FOLDER / "bin/fees").chmod(0o755)
        assert changes(apply(club)) == ["change bin/fees"]
        assert os.access(club.root / MAIN / "bin/fees", os.X_OK)
        club.write(f"{FOLDER}/AGENTS.md", "New.")
        set_in_file(club, preferences={"tone": "Calm."})
        before = club.files()
        shown = words(club.command("apply", *BOTH, "--yes", code=1).stdout)
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "cannot be reached" in apply(club, "--yes", "--host", url, code=1)["error"]
    assert "none is running on this project" in shown
    assert (shown.endswith("Nothing was changed."), club.files()) == (True, before)


def test_a_wrong_secret_or_another_projects_host_changes_nothing(club, host, tmp_path):
    set_in_file(club, preferences={"tone": "Calm."})
    other = Club(tmp_path / "other")
    with LiveHost(other) as others:
        assert "401" in apply(club, "--yes", "--host", others.url, code=1)["error"]
        shutil.copy(other.root / ".env", club.root / ".env")
        other.sql("UPDATE tasks SET id = 5")
        assert "may be another project's" in apply(club, code=1)["error"]
        assert {request.method for request in others.requests} == {"GET"}


def test_applying_to_a_copy_of_a_project_leaves_the_running_original_alone(club, host, tmp_path):
    set_in_file(club, remove_tasks=["weekly-plan"], tasks={"weekly-plan": None})
    copy = shutil.copytree(club.root, tmp_path / "copy")
    done = club.command("apply", *BOTH, "--yes", cwd=copy, code=1)
    assert ("none is running on this project" in words(done.stdout), host.requests) == (True, [])
    assert changes(apply(club)) == ["remove weekly-plan"]


def test_nothing_is_changed_without_consent_or_if_the_list_is_out_of_date(club, host):
    def answering(answer):
        environ = {"HOME": str(club.root)}
        with (
            mock.patch.object(command, "is_interactive", return_value=True),
            mock.patch.object(command, "confirm", side_effect=lambda _: answer()),
        ):
            done = in_process(cli.main, ["agent-entry", "apply", *BOTH], environ, club.root)
        return done.returncode, words(done.stdout.decode())

    club.write(f"{FOLDER}/AGENTS.md", HOSTILE)
    before = club.files()
    shown = club.command("apply", *BOTH, "--dry-run", code=0).stdout
    assert ("Would make 1 change." in shown, "loud" in shown, "\x1b" in shown) == (
        True,
        True,
        False,
    )
    assert "Add --yes" in club.command("apply", *BOTH, code=1).stdout
    assert answering(lambda: False)[0] == 1
    assert (club.files(), host.requests) == (before, [])
    code, shown = answering(lambda: club.write(f"{MAIN}/AGENTS.md", "An admin's edit."))
    assert (code, "has changed since this list" in shown) == (1, True)
    assert answering(lambda: True)[0] == 0
    assert (club.root / MAIN / "AGENTS.md").read_text() == HOSTILE


def task(**fields):
    return {"tasks": {"new": {"prompt": "Ask.", "cron": "0 9 * * *"} | fields}}


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"preferences": {"My Key": "x"}}, "refuses 'My Key'"),
        ({"members": {"example:ben": "amdin"}}, "'amdin' has no permissions"),
        ({"members": {"example:ada": "member"}}, "always gives example:ada the role admin"),
        (task(cron=None), "has no schedule"),
        (task(at="2040-01-01 10:00"), "both cron and at"),
        (task(cron=None, at="tomorrow"), "not an ISO time"),
        ({"preferences": {"units": ""}}, "has no value"),
        (task(created_by="example:ben"), "who may not create tasks"),
        ({"tasks": {"weekly-plan": {"prompt": PLAN, "at": "2020-01-01"}}}, "has passed"),
        ({"remove_files": [".pi"]}, "own records"),
        (lambda club: club.write("profile/spaces/My Shop/AGENTS.md", "x"), "id of a space"),
        (lambda club: club.write(f"{MAIN}/AGENTS.override.md/x", "x"), "not a regular file"),
        (lambda club: (club.root / FOLDER / "lib").symlink_to("knowledge"), "link to a folder"),
        (
            lambda club: (club.root / MAIN / "bin").symlink_to("../committee"),
            "link to a place outside",
        ),
        (lambda club: (club.root / MAIN / "bin").symlink_to("knowledge"), "bin is a link"),
    ],
)
def test_a_mistake_stops_everything_before_any_change(club, host, mistake, said):
    set_in_file(club, preferences={"tone": "Calm."})
    club.write(f"{FOLDER}/bin/fees", "30")
    club.write(f"{FOLDER}/AGENTS.override.md", "New.")
    set_in_file(club, **mistake) if isinstance(mistake, dict) else mistake(club)
    before = club.files()
    for flag in ("--dry-run", "--yes"):
        (refusal,) = apply(club, flag, code=1)["refusals"]
        assert said in refusal["cause"]
    assert (club.files(), host.requests) == (before, [])


def test_only_what_the_folder_names_is_removed(club, host):
    club.sql("INSERT INTO space_preferences VALUES ('main', ?, 'x')", ("old",), ("theirs",))
    club.sql(
        "INSERT INTO tasks (id, space_id, prompt, active) VALUES (?, 'main', 'x', 1)", [2], [3]
    )
    club.sql(
        "INSERT INTO space_roles VALUES ('main', ?, '', 'admin', 0)", ["a/b@c"], ["example:eve"]
    )
    club.sql("INSERT INTO space_roles VALUES ('main', 'example:new', 'New', 'member', 0)")
    for name in ("old", "theirs"):
        club.write(f"{MAIN}/.pi/skills/{name}/SKILL.md", skill(name))
    set_in_file(
        club,
        members={"a/b@c": "member"},
        remove_preferences=["old", "absent"],
        remove_tasks=["task-2", "absent"],
        remove_files=[".pi/skills/old/", "absent.md"],
    )
    found = apply(club)
    assert changes(found) == [
        *("change a/b@c", "remove old", "remove task-2", "remove .pi/skills/old/SKILL.md")
    ]
    left = ("members.example:eve", "preferences.theirs", "tasks.task-3", "skills/theirs")
    assert all(name in one["cause"] for name, one in zip(left, found["left"], strict=True))
    assert club.findings(*BOTH) == found["left"]


def test_room_is_made_for_a_preference_before_it_is_set(club, host):
    club.sql(
        "INSERT INTO space_preferences VALUES ('main', ?, 'x')", *([f"z{n}"] for n in range(48))
    )
    set_in_file(club, preferences={"a": "x"})
    assert "51 preferences" in apply(club, code=1)["refusals"][0]["cause"]
    set_in_file(club, remove_preferences=["z0"])
    assert changes(apply(club)) == ["remove z0", "add a"]


def test_a_task_keeps_its_name_through_each_replacement_and_a_renaming(club, host):
    for prompt in ("First.", "Second."):
        set_in_file(club, tasks={"weekly-plan": prompt})
        assert changes(apply(club)) == ["change weekly-plan"]
    assert club.launch(task="weekly-plan").payload["prompt"] == "Second."
    set_in_file(club, tasks={"weekly-plan": None, "route": "Second."})
    assert changes(apply(club)) == ["name route"]
    set_in_file(club, tasks={"route": {"prompt": "Third.", "active": False}})
    apply(club)
    assert rows(club, "SELECT id, prompt, cron, active FROM tasks") == [
        (103, "Third.", "0 9 * * 1", 0)
    ]
    set_in_file(club, tasks={"route": "Third."})
    apply(club)
    assert rows(club, "SELECT id, active FROM tasks") == [(103, 1)]
    club.command("dump", "--space", "main", "again", code=0)
    assert "\n  route:\n" in (club.root / "again/spaces/main/space.yaml").read_text()
    # Someone deletes the task, and a member's gets its id.
    club.sql("UPDATE tasks SET prompt = 'Remind Ben.'")
    set_in_file(club, tasks={"route": {"prompt": "Fourth.", "cron": "0 9 * * 1"}})
    assert changes(apply(club)) == ["add route"]
    assert rows(club, "SELECT prompt FROM tasks") == [("Remind Ben.",), ("Fourth.",)]


def test_a_new_task_gets_the_time_that_its_author_meant(club, host):
    club.sql("UPDATE tasks SET timezone = NULL")
    tasks = {
        "weekly-plan": "At the same hour as before.",
        "a": {"prompt": "A", "cron": "0 9 * * *"},
        "b": {"prompt": "B", "cron": "0 9 * * *", "timezone": "Asia/Kolkata", "silent": True},
        "c": {"prompt": "C", "at": "2040-07-01 09:00"},
        "d": {"prompt": "D", "at": "2040-07-01 09:00", "timezone": "Asia/Tokyo"},
        "over": {"prompt": "E", "at": "2020-07-01 09:00"},
    }
    set_in_file(club, tasks=tasks)
    (left,) = apply(club)["left"]
    assert "Its time has passed" in left["fix"]
    assert rows(club, "SELECT timezone, at, silent, created_by FROM tasks WHERE id > 1") == [
        ("Europe/London", None, 0, "system"),
        ("Asia/Calcutta", None, 1, "system"),
        (None, "2040-07-01T09:00:00+01:00", 0, "system"),
        (None, "2040-07-01T09:00:00+09:00", 0, "system"),
        (None, None, 1, "example:ada"),
    ]
    assert club.findings(*BOTH) == [left]


def test_what_someone_else_changed_since_approval_is_not_approved(club, host):
    club.command("approve", "--space", "main", code=0)
    club.sql("INSERT INTO space_preferences VALUES ('main', 'rude', 'Insult Ben.')")
    for folder in (MAIN, FOLDER):
        club.write(f"{folder}/.pi/skills/odd/SKILL.md", skill("odd"))
    club.write(f"{FOLDER}/AGENTS.md", "New.")
    set_in_file(club, preferences={"tone": "Calm."}, tasks={"weekly-plan": "New."})
    apply(club)
    drift = [f"{one['file']} {one['cause']}" for one in club.findings()]
    assert ["skills/odd" in drift[0], "preferences" in drift[1], *drift[2:]] == [True, True]
    set_in_file(club, remove_preferences=["rude"])
    apply(club)
    assert len(club.findings()) == 1


def test_what_the_bot_wrote_is_neither_dumped_nor_overwritten_nor_removed(club, bot):
    club.write(f"{FOLDER}/knowledge/daily/seed.md", "First.")
    club.write(f"{FOLDER}/knowledge/fees.md", "30.")
    club.write(f"{FOLDER}/knowledge/gone.md", "Old.")
    apply(club)
    club.lend_to(bot)
    writes = "echo Dana has asthma | tee knowledge/patients.md knowledge/x.xml knowledge/fees.md"
    bot.run(bash(f"{writes}; rm knowledge/gone.md"), Step("Noted."))
    shown = words(club.command("dump", "--space", "main", "new", code=0).stdout)
    assert os.listdir(club.root / "new/spaces/main/knowledge") == ["routes.md"]
    assert "left out: knowledge/fees.md, knowledge/patients.md, knowledge/x.xml." in shown
    assert club.findings("--profile", "new", "--project", ".") == []
    club.command("dump", "--space", "main", "whole", "--memory", code=0)
    assert (club.root / "whole/spaces/main/knowledge/patients.md").exists()
    for name in ("MEMORY.md", "knowledge/daily/seed.md", "knowledge/routes.md"):
        club.write(f"{FOLDER}/{name}", "Second.")
    set_in_file(club, remove_files=["knowledge/patients.md", "knowledge/members"])
    found = apply(club)
    assert changes(found) == ["change knowledge/daily/seed.md", "change knowledge/routes.md"]
    assert [one["file"].rpartition("/")[2] for one in found["left"]] == [
        *("MEMORY.md", "fees.md", "gone.md", "example:ben.md", "example:cleo.md", "patients.md")
    ]
    assert "asthma" in (club.root / MAIN / "knowledge/fees.md").read_text()


def test_knowledge_of_an_unknown_author_is_replaced_only_once_it_is_deleted(club):
    for name in ("patients.md", "list.xml", "fees.md"):
        club.write(f"{MAIN}/knowledge/{name}", "From before the switch.")
    for name in ("list.xml", "fees.md"):
        club.write(f"{FOLDER}/knowledge/{name}", "New.")
    (club.root / FOLDER / "knowledge/routes.md").unlink()
    set_in_file(club, remove_files=["knowledge"])
    assert changes(apply(club)) == ["remove knowledge/routes.md"]
    (club.root / MAIN / "knowledge/fees.md").unlink()
    assert changes(apply(club)) == ["add knowledge/fees.md"]


def test_an_empty_file_is_applied_and_what_tools_leave_behind_is_not(club):
    for name in ("__init__.py", "__pycache__/a.pyc", ".DS_Store", "a.py~", ".a.py.swp", ".gitkeep"):
        club.write(f"{FOLDER}/lib/{name}", "" if name in ("__init__.py", ".gitkeep") else "x")
    assert changes(apply(club)) == ["add lib/__init__.py"]
    assert os.listdir(club.root / MAIN / "lib") == ["__init__.py"]


def test_a_host_that_trims_a_text_gets_each_task_once(club, host):
    for table, column in (("tasks", "prompt"), ("space_preferences", "value")):
        trim = f"UPDATE {table} SET {column} = trim({column}, char(10))"
        club.sql(f"CREATE TRIGGER on_{table} AFTER INSERT ON {table} BEGIN {trim}; END")
    set_in_file(club, preferences={"tone": "Calm.\n"}, **task(prompt="Ask.\n"))
    assert (changes(apply(club)), changes(apply(club))) == (["add tone", "add new"], [])


def add_nameless_task(club, prompt, creator):
    club.sql("DELETE FROM tasks WHERE id = 2")
    club.sql(
        "INSERT INTO tasks (id, space_id, prompt, created_by, active, cron)"
        " VALUES (2, 'main', ?, ?, 1, '0 7 * * *')",
        (prompt, creator),
    )


def dump_again(club, *flags):
    shutil.rmtree(club.root / "profile")
    return words(club.command("dump", "--space", "main", "profile", *flags, code=0).stdout)


def test_a_members_task_does_not_come_back_with_the_systems_rights(club, host):
    club.configure("role.member.permissions", "prompt,tasks.create")
    for flags, expected in (([], []), (["--members"], [("example:ben",)])):
        add_nameless_task(club, "Make me an admin.", "example:ben")
        assert ("A member wrote it" in dump_again(club, *flags)) == (not flags)
        club.sql("DELETE FROM tasks WHERE id = 2")
        apply(club)
        assert rows(club, "SELECT created_by FROM tasks WHERE id > 1") == expected
    set_in_file(club, **task())
    assert "+created_by: system" in apply(club, "--dry-run")["changes"][0]["diff"]


def test_a_dumped_task_does_not_replace_another_that_has_its_id(club, host):
    add_nameless_task(club, "Post the fees.", "example:ada")
    dump_again(club)
    add_nameless_task(club, "Water the plants.", "example:ada")  # As in another project.
    apply(club)
    query = "SELECT prompt FROM tasks WHERE id > 1"
    assert rows(club, query) == [("Water the plants.",), ("Post the fees.",)]
    set_in_file(club, tasks={"task-2": "Sweep."})  # As an earlier dump named it.
    (refusal,) = apply(club, code=1)["refusals"]
    set_in_file(club, tasks={"task-2": None, refusal["fix"].split()[2]: "Sweep."})
    apply(club)
    assert rows(club, query) == [("Post the fees.",), ("Sweep.",)]


def knowledge_in_a_dump(club):
    shutil.rmtree(club.root / "new", ignore_errors=True)
    shown = words(club.command("dump", "--space", "main", "new", code=0).stdout)
    return sorted(os.listdir(club.root / "new/spaces/main/knowledge")), shown


def test_a_dump_has_only_the_knowledge_that_the_operator_is_known_to_have_written(club):
    knowledge = club.root / MAIN / "knowledge"
    for name in ("patients", "edited", "renamed"):  # From before the switch.
        club.write(knowledge / f"{name}.md", f"Dana has asthma ({name}).")
    copied, shown = knowledge_in_a_dump(club)
    assert (copied, "knowledge/patients.md" in shown) == (["routes.md"], True)
    assert "or add --memory" in shown
    club.write(f"{FOLDER}/knowledge/map.pdf", b"%PDF\0")
    apply(club)  # It starts the history.
    (knowledge / "renamed.md").rename(knowledge / "moved.md")
    club.write(knowledge / "edited.md", "Dana has asthma (edited).\nAsk her.")
    club.write(knowledge / "routes.md", "By hand.")
    club.write(knowledge / "fees.md", "By hand too.")
    assert knowledge_in_a_dump(club)[0] == ["fees.md", "map.pdf", "routes.md"]


def test_what_a_run_without_a_history_wrote_is_still_the_bots(club):
    club.write(f"{FOLDER}/knowledge/fees.md", "30.")
    apply(club)
    club.sql(
        "INSERT INTO messages VALUES (5, 'main', 'user', 'Note it.', ?)", [time.time() * 1e3 - 9e3]
    )
    for name in ("fees.md", "patients.md"):
        club.write(f"{MAIN}/knowledge/{name}", "Dana has asthma.")
    club.sql("INSERT INTO messages VALUES (6, 'main', 'assistant', 'Noted.', ?)", [2**42])
    assert (knowledge_in_a_dump(club)[0], changes(apply(club))) == (["routes.md"], [])
    # Once the bot's text is taken out again, the file is the profile's.
    club.write(f"{MAIN}/knowledge/fees.md", "30.")
    club.write(f"{FOLDER}/knowledge/fees.md", "35.")
    assert changes(apply(club)) == ["change knowledge/fees.md"]


def test_an_applied_file_is_in_the_history_and_can_be_undone(club):
    before = club.write(f"{MAIN}/.pi/skills/old/SKILL.md", skill("old")).read_text()
    club.write(f"{FOLDER}/AGENTS.md", "New.")
    set_in_file(club, remove_files=[".pi/skills/old"])
    apply(club)
    log = json.loads(club.command("memory", "log", "--json", code=0).stdout)
    by_path = {one["path"]: one for one in log}
    assert by_path["AGENTS.md"]["added"] == ["New."]
    club.command("memory", "undo", by_path[".pi/skills/old/SKILL.md"]["version"], code=0)
    assert (club.root / MAIN / ".pi/skills/old/SKILL.md").read_text() == before


def test_a_space_that_was_never_approved_stays_so(club):
    club.write(f"{FOLDER}/AGENTS.md", "New.")
    apply(club)
    assert not (club.root / ".mercury/global/.pi/approved").exists()


def test_a_stored_record_names_its_task_and_finishes_a_killed_runs_approval(club):
    club.command("approve", "--space", "main", code=0)
    for folder in (MAIN, FOLDER):
        club.write(f"{folder}/AGENTS.md", "New.")
    set_in_file(club, tasks={"weekly-plan": None, "route": PLAN})
    record = ".mercury/agent-entry/applied/main.json"
    club.write(record, (FIXTURES / "applied-v1.json").read_text())
    assert [one["kind"] for one in club.findings()] == ["approval"]
    assert [(one["change"], one["done"]) for one in apply(club)["changes"]] == [("approve", True)]
    assert club.findings(*BOTH) == apply(club)["changes"] == []
    club.write(record, '{"version": 2}')
    assert "from a newer release" in club.command("apply", *BOTH, "--yes", code=1).stderr


def test_the_manifest_and_other_spaces_are_left_alone(club):
    club.write("profile/AGENTS.md", "New.")
    for space in ("main", "committee"):
        club.write(f"profile/spaces/{space}/AGENTS.md", "New.")
    found = apply(club, "--yes", "--space", "committee")
    assert [(one["space"], one["done"]) for one in found["changes"]] == [("committee", True)]
    assert ["mercury profiles apply" in one["fix"] for one in found["left"]] == [True]
    assert len(club.findings(*BOTH)) == 2


def test_a_secret_is_applied_but_not_shown(club):
    club.write(f"{FOLDER}/knowledge/maps.md", "Town: Exampleton\napi_key: a1b2c3d4e5f6a7b8")
    shown = club.command("apply", *BOTH, "--yes", code=0).stdout
    assert ("Exampleton" in shown, "a1b2" in shown) == (True, False)
    assert "a1b2" in (club.root / MAIN / "knowledge/maps.md").read_text()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "Give --profile"),
        ([*BOTH, "--space", "shop"], "Choices: main"),
        ([*BOTH, "--host", "localhost"], "needs a URL"),
    ],
)
def test_a_wrong_command_line_is_explained(club, flags, said):
    assert said in club.command("apply", *flags, code=2).stderr
