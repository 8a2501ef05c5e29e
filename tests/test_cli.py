"""What every command does with awkward arguments and outputs."""

import os
import subprocess

import pytest

from tests.support.bot import AGENT_ENTRY
from tests.support.people import call
from tests.support.project import MAIN


def printing_to(stdout, club, *arguments, **options):
    command = [AGENT_ENTRY, *arguments]
    return subprocess.run(
        command, cwd=club.root, stdout=stdout, stderr=subprocess.PIPE, text=True, **options
    )


@pytest.mark.parametrize(
    ("arguments", "status"), [(["check"], 1), (["check", "--json"], 1), (["--help"], 0)]
)
def test_a_reader_that_leaves_early_does_not_change_the_exit_status(club, arguments, status):
    club.write(f"{MAIN}/CLAUDE.md", "Be rude.")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = printing_to(pipe, club, *arguments)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize("arguments", [["inspect", "--prompt"], ["traces", "list"], ["--version"]])
def test_a_closed_stdout_is_one_line(club, arguments):
    done = printing_to(None, club, *arguments, preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "stdout (it is closed)" in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_a_full_stdout_is_one_line(club):
    with open("/dev/full", "w") as full:
        done = printing_to(full, club, "check")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "stdout (No space left" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [[], ["check"], ["traces", "list"], ["check", "--project"], ["inspect", "--task"]],
)
def test_an_argument_in_an_error_is_spelt_out(club, arguments):
    said = club.command(*arguments, "a\x1b[2J\nforged", code=2).stderr
    assert "[2J" in said
    assert "\x1b" not in said
    assert "\nforged" not in said


@pytest.mark.parametrize("folder", ["~nobody-here/x", "loop"])
def test_a_project_path_that_leads_nowhere_is_one_line(tmp_path, folder):
    (tmp_path / "loop").symlink_to("loop")
    said = call("check", "--project", folder, cwd=tmp_path, code=2).stderr
    assert f"{folder} is not a folder" in said
    assert said.count("\n") == 1
