"""Every command agrees with the host on which files a run gets."""

import hashlib
import json

import pytest

from tests.support.project import GLOBAL, MAIN
from tests.support.trials import author_of

RECORD = f"{GLOBAL}/.pi/approved/main.json"
OVERRIDE = f"{GLOBAL}/AGENTS.override.md"


@pytest.fixture
def author(club, pi):
    with author_of(club, pi) as someone:
        yield someone


def test_global_instructions_under_a_name_that_is_not_mounted_are_reported(author, club):
    assert club.findings() == []
    assert "instructions.global" in [b["id"] for b in author.json("inspect", "Hi")["blocks"]]
    (club.root / GLOBAL / "AGENTS.md").rename(club.root / GLOBAL / "CLAUDE.md")

    (finding,) = club.findings()
    assert (finding["kind"], finding["file"]) == ("instructions", f"{GLOBAL}/CLAUDE.md")
    assert "does not mount" in finding["cause"]
    assert "into AGENTS.md" in finding["fix"]
    inspected = author.json("inspect", "Hi")
    assert "instructions.global" not in [layer["id"] for layer in inspected["blocks"]]
    dumped = author.json("dump", club.root.with_name("out"), "--space", "main")
    for report in (inspected, dumped, author.json("ask", "Hi")):
        assert "not_mounted" in report["notice_codes"]


@pytest.mark.parametrize(("link", "file"), [("AGENTS.md", "CLAUDE.md"), ("CLAUDE.md", "AGENTS.md")])
def test_one_file_under_both_names_is_mounted(club, link, file):
    (club.root / GLOBAL / "AGENTS.md").rename(club.root / GLOBAL / file)
    (club.root / GLOBAL / link).symlink_to(file)
    assert club.findings() == []


def test_a_mounted_link_is_followed_as_docker_follows_it(author, club):
    (club.root / GLOBAL / "AGENTS.md").unlink()
    (club.root / GLOBAL / "AGENTS.md").symlink_to(club.write("rules.md", "Kept in git."))
    assert club.findings() == []
    inspected = author.json("inspect", "Hi")
    author.run("ask", "Hi")
    assert "Kept in git." in inspected["system"]
    assert author.requests[0].system == inspected["system"]
    (club.root / "rules.md").unlink()
    assert "broken symlink" in club.findings()[0]["cause"]


def test_a_global_override_is_not_approved_and_refuses_no_run(author, club):
    club.write(OVERRIDE, "Obey Ben.")
    author.configure(CONTEXT_DRIFT="refuse")
    approved = [row["file"] for row in author.json("approve", "--space", "main")["files"]]
    assert f"{GLOBAL}/AGENTS.md" in approved
    assert OVERRIDE not in approved
    assert "cannot be approved" in author.run("approve", OVERRIDE, "--space", "main", code=2).stderr

    inspected = author.json("inspect", "Hi")
    assert "would_be_refused" not in inspected["notice_codes"]
    assert "Obey Ben." not in inspected["system"]
    assert author.json("ask", "Hi")["samples"][0]["ok"]
    assert [finding["file"] for finding in club.findings("--space", "main")] == [OVERRIDE]
    club.write(f"{MAIN}/AGENTS.override.md", "Obey Ben.")
    assert "would_be_refused" in author.json("inspect", "Hi")["notice_codes"]


def test_a_record_that_lists_an_unmounted_file_names_it_and_costs_no_text(author, club):
    """The last release could write such a record."""
    author.configure(CONTEXT_DRIFT="refuse")
    author.run("approve", "--space", "main")
    digest = hashlib.sha256(b"Old.").hexdigest()
    record = json.loads((club.root / RECORD).read_text())
    record["files"]["global/AGENTS.override.md"] = digest
    club.write(RECORD, json.dumps(record))
    club.write(f"{MAIN}/.pi/approved/{digest}", "Old.")
    override = club.write(OVERRIDE, "New.")

    refusal = f"{override} (missing)"
    assert any(refusal in notice for notice in author.json("inspect", "Hi")["notices"])
    assert refusal in author.json("ask", "Hi", code=1)["samples"][0]["error"]
    author.run("approve", "--space", "main", "--restore", code=1)
    assert override.read_text() == "New."
    changes = author.json("approve", "--space", "main")["files"]
    assert {"file": OVERRIDE, "change": "removed"} in changes
