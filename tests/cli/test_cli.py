"""What every command does with awkward arguments and outputs."""

import os
import pty
import re
import subprocess
import termios

import pytest

from agent_entry.cli.main import COMMANDS
from tests.support.bot import AGENT_ENTRY
from tests.support.people import at_start_up, call, widest
from tests.support.project import MAIN

SUBCOMMANDS = [f"memory {name}" for name in ("log", "undo", "purge")] + [
    f"traces {name}" for name in ("list", "show", "diff", "stats", "network", "export", "prune")
]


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


def test_on_windows_one_line_points_to_wsl(tmp_path):
    windows = """
import sys
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "pwd", "grp", "resource", "termios"]))
"""
    done = call("check", env=at_start_up(tmp_path, windows), code=1)
    assert ("WSL" in done.stderr, done.stderr.count("\n"), done.stdout) == (True, 1, "")


def test_run_has_help_of_its_own():
    shown = call("run", "--help").stdout
    assert shown.startswith("usage: agent-entry [run]\n")
    assert "$IO_DIR/result.json" in shown


@pytest.mark.parametrize("command", ["", "run", *COMMANDS, *SUBCOMMANDS])
def test_help_fits_80_columns_in_the_words_of_the_manual(command):
    shown = call(*command.split(), "--help", env={"COLUMNS": 80}).stdout
    assert widest(shown) <= 80
    assert not re.search(r"\b(block|leg)s?\b", shown)


def test_an_error_is_wrapped_on_a_terminal_and_one_line_in_a_log(tmp_path):
    logged = call("check", cwd=tmp_path, code=2).stderr
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        subprocess.run([AGENT_ENTRY, "check"], cwd=tmp_path, stderr=stderr)
        shown = terminal.read(4096).decode().replace("\r", "")
    assert (logged.count("\n"), shown.split()) == (1, logged.split())
    assert widest(shown) <= 100 < widest(logged)
