"""`agent-entry memory forget`."""

import json
import os
import pty
import shlex
import shutil
import subprocess

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.cli.project import recall
from agent_entry.runtime.record.history_db import FOLDER
from agent_entry.runtime.record.history_store import DATABASE
from tests.support.bot import AGENT_ENTRY, FIXTURES, bash
from tests.support.history import Run, edit, opened, packed
from tests.support.people import HOSTILE, widest, words
from tests.support.project import MAIN, skill

CLEO, NOTE = "example:cleo", "knowledge/members/example:cleo.md"
COPY = ".mercury/agent-entry/history/main"


def forget(club, *arguments, code=0):
    return json.loads(club.command("memory", "forget", *arguments, "--json", code=code).stdout)


def paths(report, *kinds):
    return sorted(
        one["path"].removeprefix(f"{MAIN}/") for one in report["copies"] if one["kind"] in kinds
    )


def memory(club):
    return (club.root / MAIN / "MEMORY.md").read_bytes()


def say(club, text, role="user", at=1):
    club.sql("INSERT INTO messages VALUES (NULL, 'main', ?, ?, ?)", (role, text, at))


@pytest.fixture
def forgotten(monkeypatch):
    """The ids that recall is told to forget."""
    ids, real = [], recall.forget_messages
    monkeypatch.setattr(recall, "forget_messages", lambda at, new: (ids.extend(new), real(at, new)))
    return ids


@pytest.mark.parametrize("what", [["DIABETES"], ["--member", CLEO]], ids=["text", "member"])
def test_a_health_detail_leaves_the_files_both_histories_the_traces_and_the_prompt(club, bot, what):
    def holders():
        found = {p for p in club.root.rglob("*") if p.is_file() and b"iabetes" in p.read_bytes()}
        texts = opened(club.root / MAIN).contents
        in_history = any(b"iabetes" in texts.text(sha256) for sha256 in texts.hashes)
        return sorted(path.name for path in found), in_history

    club.write(f"{COPY}/secret", "5ec2e7" * 6)
    club.write(f"{MAIN}/inbox/letter.txt", "Cleo has diabetes.")
    club.lend_to(bot)
    bot.env |= {"TRACE_RUNS": "true", "TRACE_DIR": club.root / ".mercury/traces"}
    bot.payload |= {"callerId": CLEO, "authorName": "Cleo Placeholder", "callerRole": "member"}
    command = f"echo '- Cleo has diabetes.' | tee -a MEMORY.md knowledge/routes.md {NOTE}"
    assert bot.run(bash(command), Step("Noted."), HISTORY_SECRET="5ec2e7" * 6).reply
    bot.env["HISTORY_SECRET"], bot.payload["nonce"] = "5ec2e7" * 6, "0" * 16
    bot.payload |= {"callerId": "example:ben", "authorName": "Ben Example"}
    assert "diabetes" in bot.run(bash("echo '- Bring a lamp.' >>MEMORY.md"), Step("Yes.")).user
    say(club, "Cleo: I have diabetes", "ambient")
    stored = packed(club.root / MAIN, b"iabetes")
    before = club.files()

    listed = forget(club, *what, code=1)
    assert (club.files(), listed["erased"], len(holders()[0]), holders()[1]) == (
        before,
        False,
        7,
        True,
    )
    assert forget(club, *what, "--yes") == listed | {"erased": True}
    assert holders() == (["letter.txt", "state.db"], False)
    assert paths(listed, "file", "messages")[:2] == [".mercury/state.db", "inbox/letter.txt"]
    assert all(one["step"] for one in listed["copies"] if one["kind"] in ("file", "messages"))
    database = (club.root / MAIN / FOLDER / DATABASE).read_bytes()
    assert (club.root / COPY / DATABASE).read_bytes() == database
    assert {data[:40] in database for data in stored} == {False}
    assert "diabetes" not in bot.run().user
    (lamp,) = json.loads(club.command("memory", "log", "--json", "--grep", "a lamp").stdout)
    club.command("memory", "undo", lamp["version"], code=0)
    assert (b"lamp" in memory(club), b"iabetes" in memory(club)) == (False, False)
    assert (CLEO.encode() in database) == (what[0] != "--member")


@pytest.mark.parametrize(
    ("what", "before", "after"),
    [
        ("nut allergy", "a\r\nA NUT  allergy\r\nb", "a\r\nb"),
        ("nut allergy", "a\nhas a nut\nallergy\nb\n", "a\nb\n"),
        ("nut allergy", "a **nut** allergy\n**nut** bread\n", "**nut** bread\n"),
        ("Ann’s", "## Ben\n## Ann's\n- tea\n", "## Ben\n## (forgotten)\n- tea\n"),
        (
            "Ann",
            "- Ben\n- Ann\n  - tea\nAnn:\n- x\n",
            "- Ben\n- (forgotten)\n  - tea\n(forgotten):\n- x\n",
        ),
        ("סוכרת", "a\nיש לה סוכרת\n".encode("utf-16"), "a\n"),
        (
            CLEO,
            "- Cleo is ill.\n- Cleopatra is a cat.\n- example:cleo2\n",
            "- Cleopatra is a cat.\n- example:cleo2\n",
        ),
        (
            CLEO,
            "## Cleo\n- ill\n### Food\n- tea\n## Ben Example\n- fit\n",
            "## Ben Example\n- fit\n",
        ),
        (CLEO, "Cleo:\n- ill\n\nDues are 30.\n", "\nDues are 30.\n"),
    ],
)
def test_only_the_lines_in_question_go(club, what, before, after):
    (file := club.write(f"{MAIN}/MEMORY.md", before)).chmod(0o600)
    forget(club, *(["--member", what] if what == CLEO else [what]), "--yes")
    assert (memory(club).decode(), file.stat().st_mode & 0o777) == (after, 0o600)


@pytest.mark.parametrize(
    ("name", "other", "doubtful"),
    [
        ("Cleo Lee", "Cleo Other", "Cleo runs."),
        ("The Boss", "Ben", "The dues pay the rent and the tea."),
        ("Dr Lee", "Ben", "Dr Other is our doctor."),
    ],
)
def test_a_first_name_that_may_mean_another_is_left_to_the_operator(club, name, other, doubtful):
    rename = "UPDATE space_roles SET display_name = ? WHERE platform_user_id = ?"
    club.sql(rename, (f"🌸 {name}", CLEO), (other, "example:ben"))
    club.write(f"{MAIN}/MEMORY.md", f"{doubtful}\n{name} is ill.\n")
    report = forget(club, "--member", CLEO, "--yes")
    assert (report["names"], memory(club).decode()) == ([name], f"{doubtful}\n")
    assert [doubtful] in [one["lines"] for one in report["copies"] if one["kind"] == "doubtful"]


def test_a_members_own_files_and_messages_go_and_the_rest_is_named(club, forgotten):
    (club.root / MAIN / "knowledge/episodes/club-shirts.md").unlink()
    club.write(f"{MAIN}/knowledge/people/cleo-placeholder.md", "- Has asthma.\n")
    edit(club, "- Somebody has a bad knee.\n", CLEO, name="Cleo Placeholder")
    club.sql("DELETE FROM messages")
    calls = [{"at": 10, "id": CLEO}, {"at": 20, "id": "example:ben"}]
    club.write(".mercury/agent-entry/speakers/main.json", json.dumps({"calls": calls}))
    rows = [("I am ill.", "user", 11), ("Get well.", "assistant", 12), ("Ben: Hi", "ambient", 13)]
    for row in [*rows, ("When?", "user", 21), ("Is Cleo there?", "user", 22)]:
        say(club, *row)
    report = forget(club, "--member", CLEO, "--yes")
    assert paths(report, "memory") == [NOTE, "knowledge/people/cleo-placeholder.md"]
    assert not any((club.root / MAIN / path).exists() for path in paths(report, "memory"))
    assert forgotten == [1, 2, 5]
    assert paths(report, "doubtful", "record", "member") == [
        ".mercury/agent-entry/speakers",
        ".mercury/state.db",
        "MEMORY.md",
    ]


def test_the_records_of_a_members_runs_lose_their_caller_and_keep_the_rest(club):
    bens = (FIXTURES / "records-v1.jsonl").read_text()
    cleos = bens.replace("example:ben", CLEO).replace("Ben Sample", 'Cleo \\"🌸\\"')
    file = club.write(".mercury/agent-entry/runs/2026-01-01.jsonl", f"{bens}\n{cleos}")
    before = [json.loads(line) for line in file.read_text().split("\n") if line]
    report = forget(club, "--member", CLEO, "--yes")
    assert (paths(report, "runs"), paths(report, "record")) == ([".mercury/agent-entry/runs"], [])
    assert [json.loads(line) for line in file.read_text().split("\n") if line] == [
        one | {"caller": "", "caller_name": None} if one["caller"] == CLEO else one
        for one in before
    ]


def test_a_deleted_spaces_copy_goes_if_it_holds_the_text(club):
    for space, text in (("other", "tea"), ("gone", "asthma")):
        edit(club, text)
        shutil.copytree(club.root / MAIN / FOLDER, (club.root / COPY).with_name(space))
    assert COPY.replace("main", "gone") in paths(forget(club, "asthma", "--yes"), "history")
    assert os.listdir((club.root / COPY).parent) == ["other"]


def test_the_history_keeps_no_escaped_text_or_author_and_a_files_name_is_named(club):
    for path in ("knowledge/list.json", "knowledge/Zoë's knee.md"):
        edit(club, json.dumps(["Zoë"] if "json" in path else "Hurts."), name="Zoë", path=path)
        edit(club, None, path=path)
    (step,) = filter(None, (one["step"] for one in forget(club, "Zoë", "--yes")["copies"]))
    logged = club.command("memory", "log").stdout
    assert ("Zo\\u00eb" in logged, "Zoë (" in logged, "Zoë" in logged) == (False, False, True)
    club.command(*shlex.split(step.split("`")[1])[1:], code=0)
    assert "Zo" not in club.command("memory", "log").stdout


def test_what_it_cannot_erase_is_named_with_a_step_that_works(club):
    edit(club, "Ann has asthma.", "example:ada", "AGENTS.md")
    club.write(f"{MAIN}/knowledge/asthma.md", "Ann.")
    club.write(f"{MAIN}/knowledge/list.json", json.dumps(["Ann’s asthma"]))
    club.write(f"{MAIN}/inbox/scan.jpg", b"\xff\xd8\xff\x00")
    club.write("case.yaml", "message: asthma")
    club.sql("INSERT INTO space_preferences VALUES ('main', 'ann', 'asthma')")
    say(club, "I have asthma.")
    report = forget(club, "asthma", "--yes")
    assert paths(report, "file", "unsearched", "preference") == [
        *(".mercury/state.db", "AGENTS.md", "case.yaml", "inbox"),
        *("knowledge/asthma.md", "knowledge/list.json"),
    ]
    assert (club.root / MAIN / "AGENTS.md").read_text() == "Ann has asthma."
    (step,) = (one["step"] for one in report["copies"] if one["kind"] == "messages")
    club.sql(step.split("; ")[-1])
    club.write(f"{MAIN}/AGENTS.md", "Be kind.")
    assert paths(forget(club, "has asthma", "--yes"), "history") == [FOLDER]
    assert paths(forget(club, "has asthma"), "history", "file") == []
    assert paths(forget(club, "have asthma"), "messages") == []


def test_no_line_is_cut_out_of_a_script_or_a_quoted_cell_and_a_folders_name_is_named(club):
    club.write(f"{MAIN}/knowledge/plain.csv", 'Ann,"asthma, mild"\nBen,fit\n')
    cells = club.write(f"{MAIN}/knowledge/cells.csv", 'Ann,"mild\nasthma"\nBen,fit\n')
    club.write(f"{MAIN}/knowledge/asthma/ann.md", "Mild.")
    club.write(f"{MAIN}/.pi/skills/a/SKILL.md", skill("a"))
    for text in ("if ill:\n    print('asthma')\nrun()\n", "run()\n"):
        edit(club, text, path=".pi/skills/a/run.py")
    report = forget(club, "asthma", "--yes")
    assert paths(report, "file") == ["knowledge/asthma/ann.md", "knowledge/cells.csv"]
    assert cells.with_name("plain.csv").read_text() == "Ben,fit\n"
    log = json.loads(club.command("memory", "log", "--json").stdout)
    version = next(one["version"] for one in log if one["path"].endswith(".py"))
    assert "was erased" in club.command("memory", "undo", version, code=1).stderr


def test_no_link_leads_it_to_another_file(club, tmp_path):
    outside = club.write(tmp_path / "outside/notes.md", "asthma\n")
    (club.root / MAIN / "knowledge/link.md").symlink_to(outside)
    (club.root / MAIN / "knowledge/folder").symlink_to(outside.parent)
    os.link(outside, club.root / MAIN / "knowledge/hard.md")
    os.mkfifo(club.root / MAIN / "knowledge/pipe.md")
    assert paths(forget(club, "asthma", "--yes"), "memory") == ["knowledge/hard.md"]
    assert outside.read_text() == "asthma\n"


@pytest.mark.parametrize(("answer", "is_erased"), [(b"y\n", True), (b"\n", False)])
def test_on_a_terminal_it_asks_first(club, answer, is_erased):
    club.write(f"{MAIN}/MEMORY.md", "asthma\n")
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [AGENT_ENTRY, "memory", "forget", "asthma"]
    done = subprocess.run(command, cwd=club.root, stdin=theirs, stdout=theirs)
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert shown.index(b"-asthma") < shown.index(b"[y/N]")
    assert (done.returncode == 0, memory(club) == b"") == (is_erased, is_erased)


def test_chat_text_stays_text_and_without_a_terminal_nothing_is_erased(club):
    club.write(f"{MAIN}/MEMORY.md", f"asthma {HOSTILE * 5}\n")
    shown = club.command("memory", "forget", "asthma", code=1).stdout
    assert (set(shown) & set("\x1b\x07\x9b\u202e"), widest(shown) <= 80) == (set(), True)
    assert ("add --yes" in words(shown), b"asthma" in memory(club)) == (True, True)


def test_while_a_run_is_at_work_nothing_is_erased(club, bot, forgotten):
    club.lend_to(bot)
    say(club, "asthma")
    with Run(bot.snapshot().inputs) as bob:
        bob.tool("echo asthma >MEMORY.md")
        assert "in progress" in club.command("memory", "forget", "asthma", "--yes", code=1).stderr
    assert (memory(club), forgotten) == (b"asthma\n", [])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [([" "], "two characters"), (["e"], "two characters"), (["--member", "the"], "No space has")],
)
def test_what_would_match_by_accident_is_refused(club, arguments, said):
    assert said in club.command("memory", "forget", *arguments, "--yes", code=2).stderr


@pytest.mark.parametrize(
    "action", [["forget", "diabetic", "--yes"], ["purge", ".", "--space", "main"]]
)
def test_the_last_text_of_a_file_that_has_ceased_to_be_a_rule_is_erased(club, action):
    rules, link = club.write(f"{MAIN}/rules.md", "Ben is diabetic."), club.root / MAIN / "CLAUDE.md"
    link.symlink_to("rules.md")
    edit(club, "One.")
    link.unlink()
    edit(club, "Two.")
    rules.write_text("Be kind.")
    assert packed(club.root / MAIN, b"diabetic")
    club.command("memory", *action, code=0)
    assert not packed(club.root / MAIN, b"diabetic")
