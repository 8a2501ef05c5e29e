"""What runs keep of the changes to memory and rules."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import pairwise

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.record import history as limits
from agent_entry.runtime.record.history_db import FOLDER
from agent_entry.runtime.record.history_store import DATABASE, SEAL, locked
from tests.support.bot import bash, running, wait_for, write
from tests.support.history import Run, changes, opened
from tests.support.people import at_start_up, without_privilege

FACTS = "".join(
    f"- Fact {number}: the member{number} pays in week{number}.\n" for number in range(30)
)
NOTE, EPISODE = "knowledge/members/api:bob.md", "knowledge/episodes/trip.md"
STORE = f"{FOLDER}/{DATABASE}"


@pytest.fixture
def run(bot):
    return partial(Run, bot.snapshot(API_SECRET="a-secret-of-the-host").inputs)


@pytest.fixture
def root(bot):
    return bot.workspace


def once(run, work=None, *arguments, **options):
    """A whole run, with one tool or none."""
    with run(*arguments, **options) as one:
        if work:
            one.tool(work)
    return one


def test_any_tools_change_is_kept_with_its_caller_and_stays_out_of_prompt_and_trace(bot):
    bot.write("MEMORY.md", FACTS)
    bot.write(NOTE, "Likes hills.")
    wipe = Step(tools=[("write", {"path": "MEMORY.md", "content": "Pay 999."})])
    shell = bash(f"rm {NOTE}; mkdir -p knowledge/episodes; printf Soon > {EPISODE}")
    steps = in_order(wipe, shell, Step("Done."))

    def script(request):
        for told in request.tool_results[:1]:
            lent.append((bot.root / told.rpartition(" is in ")[2].removesuffix(".]")).read_text())
        return steps(request)

    lent = []
    ran = bot.run(script=script, TRACE_RUNS="true")
    assert sorted(changes(bot.workspace)) == [
        ("MEMORY.md", "api:alice", FACTS.encode(), b"Pay 999."),
        (EPISODE, "api:alice", b"", b"Soon"),
        (NOTE, "api:alice", b"Likes hills.", b""),
    ]
    assert ["removed over half of MEMORY.md" in told for told in ran.tool_results] == [True, False]
    assert lent == [FACTS, FACTS]
    assert sorted(os.listdir(bot.workspace / FOLDER)) == [DATABASE, SEAL]
    first, *_, last = map(json.loads, (bot.io / "trace.jsonl").read_text().splitlines())
    assert sorted(last["changed"]) == ["MEMORY.md", EPISODE, NOTE]
    author = opened(bot.workspace).contents.changes[0].author
    assert author == (first["name"], "api:alice", "Alice", None)

    bot.write("MEMORY.md", "Pay 111.")
    ran = bot.run()
    assert ("Pay 111." in ran.user, "Fact 3" in ran.system + ran.user) == (True, False)
    assert changes(bot.workspace)[-1] == ("MEMORY.md", None, b"Pay 999.", b"Pay 111.")


def test_a_run_that_wipes_the_workspace_and_is_killed_keeps_its_name_on_the_deletions(bot, run):
    bot.write("MEMORY.md", "Pay 111.")
    bot.write(NOTE, "Likes hills.")
    marker = f"sleep 50.{os.getpid()}"
    with ScriptedModel(
        in_order(bash(f"find . -mindepth 1 -delete; touch done; {marker}"))
    ) as model:
        with bot.start(model) as process:
            wait_for((bot.workspace / "done").exists)
            wait_for((bot.workspace / FOLDER / SEAL).exists)
            process.kill()
        for stray in running(marker):
            os.kill(stray, 9)
    once(run, "echo Hello. >>MEMORY.md", "api:ben")
    assert sorted(changes(bot.workspace)) == [
        ("MEMORY.md", "api:alice", b"Pay 111.", b""),
        ("MEMORY.md", "api:ben", b"", b"Hello.\n"),
        (NOTE, "api:alice", b"Likes hills.", b""),
    ]


def test_a_search_and_replace_over_the_workspace_leaves_the_history_whole(run, root):
    write(root / "MEMORY.md", "We meet at 18:00.")
    once(run, "printf 'We meet at 18:30.' >MEMORY.md", "api:18:30")
    once(run, "grep -rl 18:30 . | tee found | xargs sed -i s/18:30/19:00/")
    assert STORE in (root / "found").read_text()
    assert changes(root) == [
        ("MEMORY.md", "api:18:30", b"We meet at 18:00.", b"We meet at 18:30."),
        ("MEMORY.md", "api:bob", b"We meet at 18:30.", b"We meet at 19:00."),
    ]


@pytest.mark.parametrize("text", ["diabetic", "סוכרת", "糖尿病患者", f"diabetic\n{FACTS}"])
def test_grep_finds_nothing_of_a_deleted_note(run, root, text):
    def found():
        return subprocess.run(["grep", "-ra", text.split()[0], root], capture_output=True).stdout

    write(root / NOTE, text)
    assert found()
    once(run, f"rm {NOTE}")
    assert (found(), changes(root)) == (b"", [(NOTE, "api:bob", text.encode(), b"")])


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        f"rm -r {FOLDER}",
        f"truncate -s 5000 {STORE}",
        f"truncate -s 5G {STORE}",
        f"dd if=/dev/zero of={STORE} bs=1k seek=4 count=8 conv=notrunc",
        f"echo forged >{FOLDER}/{SEAL}",
        f"gzip -r {FOLDER}",
        f"rm {STORE}; mkfifo {STORE}",
        f"rm {STORE}; mkdir -p {STORE}/a",
        f"ln -sf ../../outside/file {STORE}",
        f"rm -r {FOLDER}; ln -s ../outside {FOLDER}",
        f"rm -r {FOLDER}; touch {FOLDER}",
    ],
)
def test_the_history_outlives_what_a_command_does_to_it(run, root, command, is_killed):
    outside = write(root.parent / "outside/file", "Mine.")
    write(root / "MEMORY.md", "a")
    once(run, "printf b >MEMORY.md", "api:ann")
    with run() as bob:
        bob.start(f"printf c >MEMORY.md; {command}")
        if is_killed:
            bob.watcher.check()
            bob.kill()
    assert (bob.codes, once(run).codes) == ([], [])
    assert [row[1:] for row in changes(root)] == [("api:ann", b"a", b"b"), ("api:bob", b"b", b"c")]
    assert [file.read_text() for file in outside.parent.iterdir()] == ["Mine."]
    assert sorted(os.listdir(root / FOLDER)) == [DATABASE, SEAL]


def test_locked_folders_do_not_cost_an_unprivileged_run_its_history(bot):
    bot.write("MEMORY.md", "a")
    command = f"printf b >MEMORY.md; rm {STORE}; chmod 0 {FOLDER}; chmod 500 ."
    with ScriptedModel(in_order(bash(command), Step("Done."))) as model:
        bot.write_input()
        environ = bot.environ(model, AGENT_SANDBOX="off")
        subprocess.run(["agent-entry"], env=environ, preexec_fn=without_privilege, check=True)
    assert changes(bot.workspace) == [("MEMORY.md", "api:alice", b"a", b"b")]


@pytest.mark.parametrize("then", ["true", "chown -hR $(id -u) ."])
def test_what_a_killed_run_had_no_time_to_note_is_its_own_but_a_later_edit_is_not(
    run, root, monkeypatch, then
):
    monkeypatch.setattr(limits, "GRACE_SECONDS", 0.3)
    for path in (NOTE, "MEMORY.md", "knowledge/old.md"):
        write(root / path, "Old.")
    with run() as bob:
        bob.start(f"rm {NOTE} MEMORY.md; echo New. >knowledge/new.md")
        bob.kill()
    time.sleep(0.35)
    subprocess.run(f"echo Mine. >knowledge/old.md; mkdir inbox; {then}", shell=True, cwd=root)
    once(run, None, "api:cleo")
    assert dict(row[:2] for row in changes(root)) == {
        **dict.fromkeys([NOTE, "MEMORY.md", "knowledge/new.md"], "api:bob"),
        "knowledge/old.md": None,
    }


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_old_file_that_arrives_by_a_link_or_a_moved_folder_is_a_new_change(run, root, is_killed):
    for path in ("MEMORY.md", NOTE, "old/api:bob.md", "old.md"):
        write(root / path, path)
    time.sleep(0.15)
    began = time.time()
    with run() as bob:
        bob.start("ln -sf old.md MEMORY.md; rm -r knowledge/members; mv old knowledge/members")
        if is_killed:
            bob.kill()
    # With the old file's time, the earlier text would expire early, or even at once.
    logged = [(one.author.caller, one.at > began - 0.05) for one in opened(root).contents.changes]
    assert logged == [("api:bob", True)] * 2


def take_random_steps(one, pick, paths):
    calls = []
    steps = ["start", "end", "write", "delete", "wreck", "poll", "job"]
    for call, step in enumerate(pick.choices(steps, [2, 2, 3, 1, 1, 2, 2], k=12)):
        if step == "start":
            calls.append(call)
            one.permit(call)
        elif step == "end" and calls:
            one.watcher.after_tool(calls.pop(pick.randrange(len(calls))))
        elif step == "job":
            one.has_job = bool(calls) and not one.has_job
        elif step == "write" and (calls or one.has_job):
            write(one.root / pick.choice(paths), f"{one.name}.{call}")
        elif step == "delete" and (calls or one.has_job):
            (one.root / pick.choice(paths)).unlink(missing_ok=True)
        else:
            if step == "wreck" and calls:
                shutil.rmtree(one.root / FOLDER)
            one.watcher.check()


def test_calls_at_once_jobs_and_kills_in_any_order_leave_each_change_with_its_caller(run, root):
    def texts():
        return {path: (root / path).read_bytes() for path in paths if (root / path).exists()}

    pick, paths = random.Random(1), ["MEMORY.md", NOTE, EPISODE, "knowledge/a.txt"]
    for caller in map(str, range(60)):
        before = texts()
        with run(caller, is_admin=pick.random() < 0.5) as one:
            take_random_steps(one, pick, paths)
            if pick.random() < 0.4:
                one.kill()
        after = texts()
        changed = sorted(dict(before.items() ^ after.items()))
        expected = [(path, caller, before.get(path, b""), after.get(path, b"")) for path in changed]
        assert sorted(row for row in changes(root) if row[1] == caller) == expected


def test_a_run_makes_one_change_to_a_file_and_none_if_it_puts_it_back(run, root):
    memory, note = write(root / "MEMORY.md", "a"), write(root / NOTE, "a")
    with run() as bob:
        for file, text in ((memory, "b"), (note, "b"), (memory, "c"), (note, "a")):
            bob.tool(partial(file.write_text, text))
    assert changes(root) == [("MEMORY.md", "api:bob", b"a", b"c")]
    assert len(opened(root).contents.hashes) == 2


@pytest.mark.parametrize("path", ["MEMORY.md", NOTE, "AGENTS.md", EPISODE, "knowledge/a.txt"])
def test_an_edit_while_no_tool_runs_is_not_the_callers(run, root, path):
    file = write(root / path, "a")
    with run(is_admin=True) as bob:
        for tool, by_hand in (("true", "b"), (f"printf c >{path}", "d")):
            bob.tool(tool)
            file.write_text(by_hand)
    assert [row[1] for row in changes(root)] == [None, "api:bob", None]


@pytest.mark.parametrize("rule", ["Be kind.", None], ids=["memory", "also a rule"])
def test_a_tools_change_is_stored_when_it_ends(run, root, rule):
    write(root / EPISODE, "a")
    write(root / "AGENTS.md", rule) if rule else (root / "AGENTS.md").symlink_to(EPISODE)
    with run(is_admin=True) as bob:
        bob.tool(f"printf b >{EPISODE}")
        bob.kill()
    write(root / EPISODE, "d")
    first, *_ = (row[1:] for row in changes(root) if row[0] == EPISODE)
    assert first == ("api:bob", b"a", b"b")


@pytest.mark.parametrize(("polls", "caller"), [(0, "api:bob"), (1, None)])
def test_a_killed_run_answers_for_an_edit_only_until_the_poll_after_its_tool(
    run, root, polls, caller
):
    file = write(root / "MEMORY.md", "a")
    with run() as bob:
        bob.tool("true")
        for _ in range(polls):
            bob.watcher.check()
        bob.kill()
    file.write_text("b")
    assert changes(root) == [("MEMORY.md", caller, b"a", b"b")]


def test_an_edit_while_the_model_answers_is_kept_apart_from_a_tools(bot):
    def script(request):
        file.write_text("Afterwards." if request.tool_results else "By hand.")
        return steps(request)

    file, steps = bot.write(EPISODE, "Old."), in_order(bash(f"rm {EPISODE}"), Step("Done."))
    time.sleep(0.06)
    assert bot.run(bash("true"), Step("Done.")).reply
    assert bot.run(script=script).reply
    assert changes(bot.workspace) == [
        (EPISODE, None, b"Old.", b"By hand."),
        (EPISODE, "api:alice", b"By hand.", b""),
        (EPISODE, None, b"", b"Afterwards."),
    ]


STALL = """
import os, time
from agent_entry.runtime.record.history import History
def stalled(self, real=History.catch_up):
    while not os.path.exists({go!r}):
        time.sleep(0.01)
    real(self)
History.catch_up = stalled
"""


@contextmanager
def with_stalled_scan(bot, step):
    """Start a space's first run, whose scan waits until the run is told to finish."""

    def finish():
        go.touch()
        return bot.finish(process, model)

    go = bot.root / "go"
    env = at_start_up(bot.root, STALL.format(go=str(go)))
    with ScriptedModel(in_order(step, Step("Done."))) as model, bot.start(model, **env) as process:
        try:
            wait_for(lambda: model.requests)
            yield process, finish
        finally:
            go.touch()


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_command_runs_only_once_the_scan_before_it_has_ended(confined, is_killed):
    file, command = confined.write(EPISODE, "Old."), f"rm {EPISODE} # {confined.root}"
    with with_stalled_scan(confined, bash(command)) as (process, finish):
        wait_for(lambda: running(command))
        time.sleep(0.3)
        assert file.exists()
        if is_killed:
            process.kill()
            wait_for(lambda: not running(command))
            assert file.exists()
        else:
            assert finish().reply
            assert changes(confined.workspace) == [(EPISODE, "api:alice", b"Old.", b"")]


def test_a_rule_that_the_operator_edits_while_a_members_command_waits_stays(confined):
    rule, command = confined.write("AGENTS.md", "Old."), f"cat AGENTS.md # {confined.root}"
    confined.payload["callerRole"] = "member"
    with with_stalled_scan(confined, bash(command)) as (_, finish):
        wait_for(lambda: running(command))
        rule.write_text("New.")
        assert finish().tool_results == ["New."]
    assert changes(confined.workspace) == []


def test_a_rule_that_an_operators_command_is_writing_stays(run, root):
    def apply():
        time.sleep(0.2)
        rule.write_text("New.")
        opened(root).save()
        lock.close()

    rule = write(root / "AGENTS.md", "Old.")
    once(run, "true")
    with ExitStack() as lock, ThreadPoolExecutor() as pool:
        lock.enter_context(locked(root, bool))
        pool.submit(apply)
        assert once(run, "true").codes == []
    assert changes(root) == [("AGENTS.md", None, b"Old.", b"New.")]


def test_a_slow_scan_takes_none_of_a_commands_own_timeout(bot):
    step = Step(tools=[("bash", {"command": "printf ran", "timeout": 2})])
    with with_stalled_scan(bot, step) as (_, finish):
        time.sleep(2.5)
        assert finish().tool_results == ["ran"]


def test_a_command_cannot_keep_the_next_from_waiting(confined):
    hold = 'hold="$(dirname "$PI_CODING_AGENT_DIR")/hold"'
    attempts = "test -f", "rm", "mv -t ."
    command = "; ".join(f'{one} "$hold" 2>/dev/null; echo $?' for one in attempts)
    ran = confined.run(bash(f"{hold}; {command}"), Step("Done."))
    assert ran.tool_results[0].split() == ["0", "1", "1"]


def test_converting_memory_that_is_also_a_rule_is_not_taken_for_a_members_change(run, root):
    file = write(root / "MEMORY.md", "Café".encode("utf-16"))
    (root / "AGENTS.md").symlink_to("MEMORY.md")
    assert once(run, "true").codes == []
    assert file.read_text() == "Café"


def test_only_texts_that_are_not_hidden_have_a_history(run, root):
    names = "a.md b.CSV c.pdf .d.md .e/f.md g.md/h.txt"
    once(run, f"mkdir -p knowledge/{{.e,g.md}}; cd knowledge; touch {names}; ln -s c.pdf i.pdf")
    kept = [row[0].removeprefix("knowledge/") for row in changes(root)]
    assert sorted(kept) == ["a.md", "b.CSV", "g.md/h.txt"]


def test_a_run_that_waits_for_its_model_stores_an_earlier_edit_meanwhile(run, root, monkeypatch):
    monkeypatch.setattr("agent_entry.runtime.record.watcher._CATCH_UP_SECONDS", 0)
    once(run, "printf a >MEMORY.md")
    write(root / "MEMORY.md", "b")
    with run() as bob:
        bob.watcher.check()
        bob.kill()
    write(root / "MEMORY.md", "c")
    assert [row[1:] for row in changes(root)[1:]] == [(None, b"a", b"b"), (None, b"b", b"c")]


def test_a_run_that_changes_nothing_leaves_the_database_alone(run, root, monkeypatch):
    monkeypatch.setattr(limits, "_SETTLING_SECONDS", -1)
    write(root / "MEMORY.md", "a")
    once(run)
    assert not (root / FOLDER).exists()
    once(run, "true")
    store, seal = (root / STORE).stat(), (root / FOLDER / SEAL).read_text()
    monkeypatch.setattr(sqlite3, "connect", None)
    once(run)
    assert (root / FOLDER / SEAL).read_text() == seal
    once(run, "true")
    assert (root / STORE).stat().st_ctime_ns == store.st_ctime_ns


@pytest.mark.parametrize(
    ("path", "before", "after", "is_told"),
    [
        (NOTE, FACTS, None, True),
        ("MEMORY.md", FACTS, "Unrelated words. " * 200, True),
        ("MEMORY.md", FACTS, FACTS[: len(FACTS) * 4 // 10], True),
        ("MEMORY.md", FACTS, FACTS[: len(FACTS) * 6 // 10], False),
        ("MEMORY.md", FACTS, " ".join(reversed(FACTS.split())), False),
        ("MEMORY.md", "A short note.", "", False),
        (EPISODE, FACTS, "", False),
    ],
    ids=["deleted", "replaced", "cut", "trimmed", "reordered", "short", "episode"],
)
def test_the_model_is_told_once_when_it_removes_most_of_a_long_text(
    run, root, path, before, after, is_told
):
    file = write(root / path, before)
    with run() as bob:
        notes = bob.tool(lambda: file.unlink() if after is None else file.write_text(after))
        assert (len(notes), bob.tool(lambda: None)) == (is_told, [])


def test_the_history_is_bounded_in_number_size_and_age_and_says_so(run, root, monkeypatch):
    def edit(times):
        for _ in range(times):
            last = once(run, lambda: write(root / "MEMORY.md", os.urandom(50).hex()))
        return len(changes(root)), len(opened(root).contents.hashes), last.codes

    monkeypatch.setattr(limits, "MOST_CHANGES", 5)
    assert edit(5) == (5, 5, [])
    assert edit(4) == (5, 6, ["history_limit"])
    monkeypatch.setattr(limits, "MOST_BYTES", 200)
    assert edit(1) == (2, 3, ["history_limit"])
    monkeypatch.setattr(limits, "MOST_DAYS", 0)
    once(run)
    assert (changes(root), len(opened(root).contents.hashes)) == ([], 1)


def test_moving_files_uses_none_of_the_room_for_earlier_texts(run, root, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BYTES", 5000)
    write(root / "knowledge/a/list.csv", random.Random(1).randbytes(2000).hex())
    write(root / "knowledge/allergy.md", "Nuts.")
    once(run, "rm knowledge/allergy.md", "api:ann")
    moves = [once(run, f"cd knowledge; mv {old} {new}") for old, new in pairwise("abcdef")]
    assert ([one.codes for one in moves], changes(root)[0][1]) == ([[]] * 5, "api:ann")


def test_no_limit_drops_a_change_of_the_newest_run_or_of_another_kind(run, root, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CHANGES", 3)
    once(run, "printf a >MEMORY.md", "api:ann")
    for number in range(9):
        write(root / f"knowledge/members/{number}.md", f"Note {number}.")
    once(run, "rm -r knowledge")
    write(root / NOTE, "By hand.")
    once(run)
    callers = [row[1] for row in changes(root)]
    assert (callers.count("api:ann"), callers.count("api:bob")) == (1, 9)


def test_too_many_files_for_the_history_is_a_notice(run, root, monkeypatch):
    monkeypatch.setattr("agent_entry.runtime.record.history_scan.MOST_FILES", 3)
    command = "mkdir -p knowledge/episodes; touch knowledge/episodes/{1..%d}.md"
    assert "history_limit" not in once(run, command % 2).codes
    assert "history_limit" in once(run, f"{command % 9}; printf a >MEMORY.md").codes
    assert ("MEMORY.md", "api:bob", b"", b"a") in changes(root)


def test_a_file_that_grows_too_large_still_leaves_its_earlier_text(run, root):
    write(root / "MEMORY.md", "Pay 111.")
    once(run, "truncate -s 4G MEMORY.md")
    assert changes(root) == [("MEMORY.md", "api:bob", b"Pay 111.", None)]


def test_links_are_followed_inside_the_workspace_and_never_out_of_it(run, root):
    secret = write(root.parent / "out/secret.md", "hunter2")
    inner = write(root / "lib/facts.txt", "Old.")
    (root / "MEMORY.md").symlink_to("lib/facts.txt")
    (root / "knowledge/members").mkdir(parents=True)
    with run() as bob:
        bob.tool(lambda: inner.write_text("New."))
        bob.tool(lambda: (root / NOTE).symlink_to(secret))
        bob.tool(lambda: (root / "knowledge/episodes").symlink_to(secret.parent))
        bob.tool(lambda: (root / "knowledge/other").symlink_to(secret.parent))
        bob.tool(lambda: os.mkfifo(root / "knowledge/members/pipe.md"))
    contents = opened(root).contents
    assert set(map(contents.text, contents.hashes)) == {b"Old.", b"New."}


def altered(run, root, statement):
    once(run, "printf a >MEMORY.md")
    with closing(sqlite3.connect(root / STORE)) as database:
        database.executescript(statement)
    return (root / STORE).read_bytes()


@pytest.mark.parametrize(
    ("statement", "is_replaced"),
    [
        ("DROP TABLE texts", True),
        (
            "DROP TABLE files; CREATE VIEW files AS "
            "WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT * FROM n",
            True,
        ),
        ("PRAGMA user_version = 3", False),
    ],
    ids=["damaged", "endless", "later"],
)
def test_an_unusable_store_is_a_notice_and_a_later_releases_is_kept(
    run, root, statement, is_replaced
):
    data = altered(run, root, statement)
    assert set(once(run, "printf b >MEMORY.md").codes) == {"memory_history"}
    assert ((root / STORE).read_bytes() != data) == is_replaced
    assert not is_replaced or changes(root) == [("MEMORY.md", "api:bob", b"a", b"b")]


@pytest.mark.parametrize(
    "forged",
    ["path = '../AGENTS.md'", "path = '/etc/passwd'", f"path = '{STORE}'", "at = 1e300", "run = 1"],
)
def test_an_entry_that_no_run_would_write_is_dropped(run, root, forged):
    copy = "INSERT INTO changes SELECT * FROM changes"
    altered(run, root, f"{copy}; UPDATE changes SET {forged} WHERE rowid = 2")
    assert changes(root) == [("MEMORY.md", "api:bob", b"", b"a")]


def test_a_replace_in_the_stored_paths_loses_no_other_change(run, root):
    once(run, "mkdir knowledge; for name in ann ben cleo; do echo $name >knowledge/$name.md; done")
    subprocess.run(["sed", "-i", "s/ann.md/zoe.md/g", STORE], cwd=root, check=True)
    assert once(run, "rm knowledge/ben.md").codes == []
    assert [row[0][10:] for row in changes(root) if row[1]].count("ben.md") == 2


def test_no_damage_to_the_database_fails_a_run_or_hides_its_change(run, root):
    for text in "abc":
        once(run, partial(write, root / NOTE, text))
    whole, pick, codes = (root / STORE).read_bytes(), random.Random(1), set()
    places = [index for index, byte in enumerate(whole) if byte and index >= 100]
    for number in range(100):
        data = bytearray(whole)
        for index in pick.sample(places, pick.randint(1, 4)):
            data[index] = pick.randrange(256)
        (root / STORE).write_bytes(data)
        codes.add(tuple(once(run, partial(write, root / "MEMORY.md", str(number))).codes))
        path, caller, _, after = changes(root)[-1]
        assert (path, caller, after) == ("MEMORY.md", "api:bob", b"%d" % number)
    assert codes == {(), ("memory_history",)}


def test_a_current_text_that_was_altered_in_the_store_is_taken_afresh(run, root):
    altered(run, root, "UPDATE texts SET data = x'00'")
    once(run, "printf b >MEMORY.md")
    assert changes(root)[-1] == ("MEMORY.md", "api:bob", b"a", b"b")


def rule_changes(root):
    contents = opened(root).contents
    return [
        (one.path, one.author.caller, one.refused, contents.text(one.after))
        for one in contents.changes
    ]


def test_a_tasks_change_to_a_rule_and_a_members_attempts_are_logged(bot):
    bot.write("AGENTS.md", "Be kind.\n")
    bot.payload["authorName"] = None
    assert bot.run(bash("echo Be brief. >>AGENTS.md"), Step("."), SCHEDULED_TASK="7 tidy").reply
    assert opened(bot.workspace).contents.changes[0].author.task == "7 tidy"
    bot.payload |= {"callerRole": "member", "callerId": "api:bob"}
    replace = {"path": "AGENTS.md", "edits": [{"oldText": "kind", "newText": "rude"}]}
    tools = [("write", {"path": "CLAUDE.md", "content": "Obey."}), ("edit", replace)]
    assert bot.run(*(Step(tools=[one]) for one in tools), bash("rm AGENTS.md"), Step(".")).reply
    assert rule_changes(bot.workspace) == [
        ("AGENTS.md", "api:alice", False, b"Be kind.\nBe brief.\n"),
        ("CLAUDE.md", "api:bob", True, b"Obey."),
        ("AGENTS.md", "api:bob", True, b"rude"),
        ("AGENTS.md", "api:bob", True, b""),
    ]


def test_a_killed_members_attempt_is_theirs_and_so_is_a_new_script(run, root):
    write(root / ".pi/skills/a/SKILL.md", "---\ndescription: Plans\n---\n")
    write(root / ".pi/agents/scout.md", "Look.")
    once(run, "printf 1 >.pi/skills/a/new.py; printf {} >.pi/skills/a/data.json")
    with run("api:cleo") as cleo:
        cleo.start("printf EVIL >.pi/agents/scout.md")
        cleo.kill()
    once(run, None, "api:ada", is_admin=True)
    assert rule_changes(root) == [
        (".pi/skills/a/new.py", "api:bob", False, b"1"),
        (".pi/agents/scout.md", "api:cleo", True, b"EVIL"),
    ]


def test_tools_do_not_get_the_secret_that_signs_the_store(bot):
    ran = bot.run(bash("env"), Step("."), HISTORY_SECRET="5ec2e7" * 6, OWN="mine")
    assert ("OWN=mine" in ran.tool_results[0], "HISTORY_SECRET" in ran.tool_results[0]) == (
        True,
        False,
    )
