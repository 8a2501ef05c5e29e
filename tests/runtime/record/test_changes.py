"""Which workspace files a run changed, and which layers a trace lists."""

import os

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.record import changes
from agent_entry.runtime.record.changes import ChangeTracker
from agent_entry.runtime.record.trace import layer_records
from tests.support.bot import wait_for, write


def rewrite(path, text):
    """With the old time of writing put back. A file system's clock moves in ticks."""
    before = path.stat()

    def ticked():
        path.write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return path.stat().st_ctime_ns > before.st_ctime_ns + 20_000_000

    wait_for(ticked)


def test_added_changed_and_removed_files_are_named_and_no_others(tmp_path):
    for name in ("MEMORY.md", "kept.md", "a/gone.md", "old/moved.md"):
        write(tmp_path / name, "40")
    watch = ChangeTracker(tmp_path, ignored=tmp_path / "traces/own.jsonl")
    assert watch.changed() == ([], True)
    rewrite(tmp_path / "MEMORY.md", "55")
    (tmp_path / "a/gone.md").unlink()
    (tmp_path / "old").rename(tmp_path / "new")
    write(tmp_path / "traces/own.jsonl", "")
    write(tmp_path / os.fsdecode(b"z\xff"), "")
    expected = ["MEMORY.md", "z\ufffd", "a/gone.md", "new/moved.md", "old/moved.md"]
    assert watch.changed() == (expected, True)


def test_a_link_is_a_file_and_is_not_followed(tmp_path):
    outside = write(tmp_path / "outside/secret.md", "")
    workspace = write(tmp_path / "space/MEMORY.md", "").parent
    watch = ChangeTracker(workspace, tmp_path / "trace.jsonl")
    (workspace / "out").symlink_to(outside.parent)
    (workspace / "loop").symlink_to(workspace)
    assert watch.changed() == (["loop", "out"], True)


def test_past_its_limit_it_says_so_and_still_sees_the_top(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "MOST_ENTRIES", 10)
    for number in range(30):
        write(tmp_path / f"a/{number}.md", "")
    memory, gone = write(tmp_path / "MEMORY.md", "40"), write(tmp_path / "gone.md", "")
    watch = ChangeTracker(tmp_path, tmp_path / "trace.jsonl")
    rewrite(memory, "55")
    gone.unlink()
    write(tmp_path / "new.md", "")
    write(tmp_path / "newer.md", "")
    assert watch.changed() == (["MEMORY.md", "gone.md", "new.md", "newer.md"], False)


def test_a_long_list_is_cut_at_its_deep_end(tmp_path):
    watch = ChangeTracker(tmp_path, tmp_path / "trace.jsonl")
    for name in [*(f"Deep/{number}" for number in range(250)), "MEMORY.md"]:
        write(tmp_path / name, "")
    names, complete = watch.changed()
    assert (names[0], len(names), complete) == ("MEMORY.md", 200, False)


def test_excluded_layers_past_200_of_a_kind_are_counted():
    def layer(kind, number):
        return Layer(f"{kind.name}.{number}", kind, "a file", "Private.")

    skills = [layer(kinds.SKILL, number).excluded(Notice("Broken.")) for number in range(230)]
    others = [layer(kinds.PLATFORM, 0).excluded(Notice("Not allowed.")), layer(kinds.SKILL, "sent")]
    listed, unlisted = layer_records(skills + others)
    assert unlisted == {"skill": 30}
    assert [one["id"] for one in listed] == [one.id for one in skills[:200] + others]
    assert [one["id"] for one in listed if one["text"]] == ["skill.sent"]
