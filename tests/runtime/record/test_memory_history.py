"""What runs keep of the changes to memory."""

import json
import os
import shutil
import time

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.record import history as memory_history
from agent_entry.runtime.record.history import FOLDER, Author, MemoryHistory
from agent_entry.runtime.record.recorders import MemoryRecorder
from tests.support.bot import bash, running, wait_for, write

FACTS = "".join(
    f"- Fact {number}: the member{number} pays in week{number}.\n" for number in range(30)
)
NOTE, EPISODE = "knowledge/members/api:bob.md", "knowledge/episodes/trip.md"
BOB = Author("run-1", "api:bob", "Bob")


def mount(workspace):
    return Mount("space", workspace, str(workspace))


def changes(workspace):
    history = MemoryHistory(mount(workspace))
    history.catch_up()
    return [
        (one.path, one.author.caller, history.text(one.before), history.text(one.after))
        for one in history.changes
    ]


class Run:
    """A run's calls to its watch, without the run."""

    def __init__(self, workspace, author=BOB):
        self.notices, self.watch = [], MemoryRecorder()
        self.watch.begin(mount(workspace), author, self.notices.append)

    def tool(self, work):
        self.watch.before_tool("bash")
        work()
        return self.watch.after_tool("bash")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.watch.end()


def run_without_tools(workspace, author=BOB):
    with Run(workspace, author) as run:
        return run


def test_any_tools_change_is_kept_with_its_caller_and_stays_out_of_prompt_and_trace(bot):
    bot.write("MEMORY.md", FACTS)
    bot.write(NOTE, "Likes hills.")
    wipe = Step(tools=[("write", {"path": "MEMORY.md", "content": "Pay 999."})])
    shell = bash(f"rm {NOTE}; mkdir -p knowledge/episodes; printf Soon > {EPISODE}")
    ran = bot.run(wipe, shell, Step("Done."), TRACE_RUNS="true")
    assert sorted(changes(bot.workspace)) == [
        ("MEMORY.md", "api:alice", FACTS.encode(), b"Pay 999."),
        (EPISODE, "api:alice", b"", b"Soon"),
        (NOTE, "api:alice", b"Likes hills.", b""),
    ]
    told, of_the_shell = ran.tool_results
    assert "removed over half of MEMORY.md" in told
    assert "removed over half" not in of_the_shell
    assert (bot.root / told.rpartition(" is in ")[2].removesuffix(".]")).read_text() == FACTS
    first, *_, last = map(json.loads, (bot.io / "trace.jsonl").read_text().splitlines())
    assert sorted(last["changed"]) == ["MEMORY.md", EPISODE, NOTE]
    assert MemoryHistory(mount(bot.workspace)).changes[0].author == (
        first["name"],
        "api:alice",
        "Alice",
    )

    bot.write("MEMORY.md", "Pay 111.")
    ran = bot.run()
    assert ("Pay 111." in ran.user, "Fact 3" in ran.system + ran.user) == (True, False)
    assert changes(bot.workspace)[-1] == ("MEMORY.md", None, b"Pay 999.", b"Pay 111.")


def test_a_run_that_is_killed_in_a_command_keeps_its_name_on_the_change(bot):
    bot.write("MEMORY.md", "Pay 111.")
    marker = f"sleep 50.{os.getpid()}"
    with ScriptedModel(in_order(bash(f"printf 'Pay 999.' > MEMORY.md; {marker}"))) as model:
        with bot.start(model) as process:
            wait_for(
                lambda: (
                    "api:alice" in str(MemoryHistory(mount(bot.workspace)).changes)
                    and changes(bot.workspace)[0][3]
                )
            )
            process.kill()
        for stray in running(marker):
            os.kill(stray, 9)
    wait_for(lambda: not MemoryHistory(mount(bot.workspace)).is_leased)
    time.sleep(0.02)  # A file's time may lag behind the clock.
    bot.write("MEMORY.md", "Pay 999. Mine.")
    assert changes(bot.workspace) == [
        ("MEMORY.md", "api:alice", b"Pay 111.", b"Pay 999."),
        ("MEMORY.md", None, b"Pay 999.", b"Pay 999. Mine."),
    ]


def test_what_a_killed_run_had_no_time_to_note_is_its_own_too(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_history, "_LEASE_SECONDS", 600)
    write(tmp_path / NOTE, "Old.")
    Run(tmp_path).watch.before_tool("bash")
    (tmp_path / NOTE).unlink()
    write(tmp_path / "MEMORY.md", "New.")
    run_without_tools(tmp_path, Author("run-2", "api:cleo"))
    write(tmp_path / "MEMORY.md", "By hand.")
    assert [row[:2] for row in changes(tmp_path)] == [
        (NOTE, "api:bob"),
        ("MEMORY.md", "api:bob"),
        ("MEMORY.md", None),
    ]


def test_a_run_makes_one_change_to_a_file_and_none_if_it_puts_it_back(tmp_path):
    memory, note = write(tmp_path / "MEMORY.md", "a"), write(tmp_path / NOTE, "a")
    with Run(tmp_path) as run:
        for file, text in ((memory, "b"), (note, "b"), (memory, "c"), (note, "a")):
            run.tool(lambda file=file, text=text: file.write_text(text))
    assert changes(tmp_path) == [("MEMORY.md", "api:bob", b"a", b"c")]
    assert len(list((tmp_path / FOLDER / "texts").iterdir())) == 2


def test_a_run_that_finds_no_change_and_uses_no_tool_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_history, "_SETTLING_SECONDS", -1)
    run_without_tools(tmp_path)
    assert list(tmp_path.iterdir()) == []
    write(tmp_path / "MEMORY.md", "a")
    run_without_tools(tmp_path)
    before = (tmp_path / FOLDER / "index.json").stat()
    with Run(tmp_path) as run:
        run.watch.before_tool("read")
    assert (tmp_path / FOLDER / "index.json").stat().st_ino == before.st_ino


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
    tmp_path, path, before, after, is_told
):
    file = write(tmp_path / path, before)
    with Run(tmp_path) as run:
        notes = run.tool(lambda: file.unlink() if after is None else file.write_text(after))
        assert (len(notes), run.tool(lambda: None)) == (is_told, [])


def test_the_history_is_bounded_in_number_size_and_age(tmp_path, monkeypatch):
    def edit(times):
        for _ in range(times):
            write(tmp_path / "MEMORY.md", os.urandom(50).hex())
            run_without_tools(tmp_path)
        return len(changes(tmp_path)), len(list((tmp_path / FOLDER / "texts").iterdir()))

    monkeypatch.setattr(memory_history, "MOST_CHANGES", 5)
    assert edit(9) == (5, 6)
    monkeypatch.setattr(memory_history, "MOST_BYTES", 250)
    assert edit(1) == (2, 3)
    monkeypatch.setattr(memory_history, "MOST_DAYS", 0)
    run_without_tools(tmp_path)
    assert edit(0) == (0, 1)


def test_a_file_that_grows_too_large_still_leaves_its_earlier_text(tmp_path):
    memory = write(tmp_path / "MEMORY.md", "Pay 111.")
    with Run(tmp_path) as run:
        run.tool(lambda: os.truncate(memory, 1 << 32))
    assert changes(tmp_path) == [("MEMORY.md", "api:bob", b"Pay 111.", None)]


def test_links_are_followed_inside_the_workspace_and_never_out_of_it(tmp_path):
    workspace, secret = tmp_path / "space", write(tmp_path / "out/secret.md", "hunter2")
    inner = write(workspace / "lib/facts.txt", "Old.")
    (workspace / "MEMORY.md").symlink_to("lib/facts.txt")
    (workspace / "knowledge/members").mkdir(parents=True)
    with Run(workspace) as run:
        run.tool(lambda: inner.write_text("New."))
        run.tool(lambda: (workspace / NOTE).symlink_to(secret))
        run.tool(lambda: (workspace / "knowledge/episodes").symlink_to(secret.parent))
        run.tool(lambda: os.mkfifo(workspace / "knowledge/members/pipe.md"))
    assert {path.read_text() for path in (workspace / FOLDER / "texts").iterdir()} == {
        "Old.",
        "New.",
    }
    shutil.rmtree(workspace / FOLDER)
    (workspace / FOLDER).symlink_to(secret.parent)
    assert "leads out of the space" in str(run_without_tools(workspace).notices[0])
    assert list(secret.parent.iterdir()) == [secret]


@pytest.mark.parametrize(
    "forged", ["{", '{"version": 9}', None], ids=["damaged", "later", "erased"]
)
def test_what_a_tool_does_to_the_index_is_undone_by_its_own_run(tmp_path, forged):
    memory, index = write(tmp_path / "MEMORY.md", "a"), tmp_path / FOLDER / "index.json"
    with Run(tmp_path) as run:
        run.tool(lambda: memory.write_text("b"))
        run.tool(lambda: index.write_text(forged) if forged else index.unlink())
    assert changes(tmp_path) == [("MEMORY.md", "api:bob", b"a", b"b")]


@pytest.mark.parametrize(
    ("text", "is_replaced"),
    [("[" * 10**5, True), ('{"version": 2}', False)],
    ids=["damaged", "later"],
)
def test_an_unusable_index_is_a_notice_and_a_later_releases_is_kept(tmp_path, text, is_replaced):
    index = write(tmp_path / FOLDER / "index.json", text)
    with Run(tmp_path) as run:
        run.tool(lambda: write(tmp_path / "MEMORY.md", "a"))
    assert [notice.code for notice in run.notices] == ["memory_history"]
    assert (index.read_text() != text) == is_replaced


@pytest.mark.parametrize(
    "forged",
    [
        {"path": "AGENTS.md"},
        {"path": "knowledge/members/../../AGENTS.md"},
        {"before": "../../../etc/passwd"},
        {"at": 1e300},
        {"author": [1, 2, 3]},
    ],
    ids=str,
)
def test_an_entry_that_no_run_would_write_is_dropped(tmp_path, forged):
    with Run(tmp_path) as run:
        run.tool(lambda: write(tmp_path / "MEMORY.md", "a"))
    index = json.loads((file := tmp_path / FOLDER / "index.json").read_text())
    index["changes"].append(index["changes"][0] | forged)
    file.write_text(json.dumps(index))
    assert changes(tmp_path) == [("MEMORY.md", "api:bob", b"", b"a")]


def test_an_edit_before_the_first_tool_is_not_the_callers(tmp_path):
    memory = write(tmp_path / "MEMORY.md", "a")
    run_without_tools(tmp_path)
    with Run(tmp_path) as run:
        memory.write_text("b")
        run.tool(lambda: memory.write_text("c"))
    assert [row[1:] for row in changes(tmp_path)] == [(None, b"a", b"b"), ("api:bob", b"b", b"c")]


def test_a_flood_of_episodes_pushes_out_no_change_to_the_other_files(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_history, "MOST_CHANGES", 3)
    for path in ("MEMORY.md", NOTE, *(f"knowledge/episodes/{number}.md" for number in range(9))):
        write(tmp_path / path, path)
    with Run(tmp_path) as run:
        run.tool(lambda: [shutil.rmtree(tmp_path / "knowledge"), os.remove(tmp_path / "MEMORY.md")])
    kept = {path: before.decode() for path, _, before, _ in changes(tmp_path)}
    assert (len(kept), kept["MEMORY.md"], kept[NOTE]) == (5, "MEMORY.md", NOTE)


def test_an_erased_history_begins_again_with_todays_texts(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_history, "_SETTLING_SECONDS", -1)
    episode = write(tmp_path / EPISODE, "a")
    with Run(tmp_path) as run:
        run.tool(lambda: shutil.rmtree(tmp_path / FOLDER))
    with Run(tmp_path) as run:
        run.tool(lambda: episode.write_text("b"))
    assert changes(tmp_path) == [(EPISODE, "api:bob", b"a", b"b")]
