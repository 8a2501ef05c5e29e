import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_entry.cli.trials.copy import Copy, SharedFiles
from agent_entry.runtime.trial.hooks import Paths
from agent_entry.runtime.trial.worker import MOST_FILE_MB
from tests.support.bot import write

PATHS = Paths("/spaces/main", "/home/mercury/.pi/agent", "/docs/mercury", None)
LINKS = {
    "up": "../../../../../..",
    "root": "/",
    "loop": "loop",
    "deep/back": "..",
    "deep/skill": "/home/mercury/.pi/agent/skills/a.md",
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("places").resolve()
    space = write(folder / "space/deep/note.md", "Note.").parents[1]
    for name, target in (LINKS | {"secret": write(folder / "secret", "Secret.")}).items():
        (space / name).symlink_to(target)
    os.mkfifo(space / "pipe")
    write(space / ".memory-history/history.db", "Large, and no prompt is made from it.")
    os.truncate(write(space / "film.mp4", ""), MOST_FILE_MB * 1024 * 1024 + 1)
    skills = write(folder / "skills/a.md", "Skill.").parent
    mounts = {PATHS.workspace: space, f"{PATHS.global_dir}/skills": skills}
    return Copy(folder / "copy", mounts, SharedFiles(folder))


@pytest.mark.parametrize(
    ("path", "text", "writable"),
    [
        ("deep/note.md", "Note.", True),
        ("file:///spaces/main/deep/not%65.md", "Note.", True),
        ("../main/deep/back/deep/note.md", "Note.", True),
        ("root/spaces/main/deep/note.md", "Note.", True),
        ("deep/skill", "Skill.", False),
        ("~/.pi/agent/skills/a.md", "Skill.", False),
    ],
)
def test_a_path_leads_where_it_would_in_a_container(copy, path, text, writable):
    given_to_pi = PATHS.allow(str(copy.root), path, writing=False)
    assert (copy.at(PATHS.workspace) / given_to_pi).read_text() == text
    assert bool(PATHS.allow(str(copy.root), path, writing=True)) == writable


@pytest.mark.parametrize("path", ["secret", "up", "/spaces/main2/x", "/tmp/x", "a\0b", "file://["])
def test_any_other_path_is_refused(copy, path):
    assert PATHS.allow(str(copy.root), path, writing=False) is None


PIECES = ["..", "/", ".", "@", "~", "file://", "%2e", "\xa0", "spaces/main", "secret", *LINKS]


@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_no_spelling_leads_out_of_the_copy(copy, path):
    if allowed := PATHS.allow(str(copy.root), path, writing=False):
        # pi would read each of these in its own way.
        assert not allowed.startswith(("@", "~", "file://"))
        assert ".." not in allowed.split("/")
        assert os.path.realpath(copy.at(PATHS.workspace) / allowed).startswith(f"{copy.root}/")


def test_what_cannot_or_need_not_be_copied_is_left_out(copy):
    assert sorted(os.listdir(copy.at(PATHS.workspace))) == ["deep", "loop", "root", "secret", "up"]
    assert list(map(str, copy.notices)) == [
        "Files over 25 MB are not in the copy: /spaces/main/film.mp4."
    ]
