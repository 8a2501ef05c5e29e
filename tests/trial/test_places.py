import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_entry.cli.trials.copy import Copy
from agent_entry.runtime.trial.hooks import Places
from agent_entry.runtime.trial.worker import MOST_FILE_MB
from tests.support.bot import write

PLACES = Places("/spaces/main", "/home/mercury/.pi/agent", "/docs/mercury", None)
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
    os.truncate(write(space / "film.mp4", ""), MOST_FILE_MB * 1024 * 1024 + 1)
    skills = write(folder / "skills/a.md", "Skill.").parent
    return Copy(folder / "copy", {PLACES.workspace: space, f"{PLACES.global_dir}/skills": skills})


@pytest.mark.parametrize(
    ("path", "text", "writable"),
    [
        ("deep/note.md", "Note.", True),
        ("@/spaces/main/deep/note.md", "Note.", True),
        ("file:///spaces/main/deep/not%65.md", "Note.", True),
        ("../main/deep/back/deep/note.md", "Note.", True),
        ("root/spaces/main/deep/note.md", "Note.", True),
        ("deep/skill", "Skill.", False),
        ("~/.pi/agent/skills/a.md", "Skill.", False),
    ],
)
def test_a_path_leads_where_it_would_in_a_container(copy, path, text, writable):
    given_to_pi = PLACES.allow(str(copy.root), path, writing=False)
    assert (copy.at(PLACES.workspace) / given_to_pi).read_text() == text
    assert bool(PLACES.allow(str(copy.root), path, writing=True)) == writable


@pytest.mark.parametrize("path", ["secret", "up", "/spaces/main2/x", "/tmp/x", "a\0b", "file://["])
def test_any_other_path_is_refused(copy, path):
    assert PLACES.allow(str(copy.root), path, writing=False) is None


PIECES = ["..", "/", ".", "@", "~", "file://", "%2e", "\xa0", "spaces/main", "secret", *LINKS]


@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_no_spelling_leads_out_of_the_copy(copy, path):
    if allowed := PLACES.allow(str(copy.root), path, writing=False):
        # pi would read each of these in its own way.
        assert not allowed.startswith(("@", "~", "file://"))
        assert "\xa0" not in allowed
        assert ".." not in allowed.split("/")
        assert os.path.realpath(copy.at(PLACES.workspace) / allowed).startswith(f"{copy.root}/")


def test_what_cannot_or_need_not_be_copied_is_left_out(copy):
    assert sorted(os.listdir(copy.at(PLACES.workspace))) == ["deep", "loop", "root", "secret", "up"]
    assert list(map(str, copy.notices)) == [
        "Files over 25 MB are not in the copy: /spaces/main/film.mp4."
    ]


def test_a_source_that_contains_a_mounts_path_is_rewritten_once(tmp_path):
    space = write(tmp_path / "bot/spaces/main/MEMORY.md", "Note.").parent
    rules = write(tmp_path / "profile/spaces/main/AGENTS.md", "Rule.")
    copy = Copy(tmp_path / "copy", {"/spaces/main": space, "/spaces/main/AGENTS.md": rules})
    for root in ("", "/scratch"):
        text = f"{root}/spaces/main/AGENTS.md, {root}/spaces/main/MEMORY.md, {root}/other"
        assert copy.originals(text, root) == f"{rules}, {space}/MEMORY.md, /other"
