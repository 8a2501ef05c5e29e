import sqlite3
import threading
from contextlib import closing

import pytest

from agent_entry.cli.project.database import Database

NEW_SPACE = "INSERT INTO spaces VALUES (?, '')"


@pytest.fixture
def host(club):
    """A connection that stays open, as a running host's does."""
    with closing(sqlite3.connect(club.database, check_same_thread=False)) as connection:
        yield connection


def test_with_no_host_nothing_appears_beside_the_database(club):
    before = club.files()
    assert club.findings() == []
    assert club.files() == before
    assert list(club.database.parent.glob("state.db*")) == [club.database]


def test_beside_a_host_committed_rows_are_seen_and_no_file_changes(club, host):
    host.execute(NEW_SPACE, ["committed"])
    host.commit()
    host.execute(NEW_SPACE, ["uncommitted"])
    before = club.files()
    assert b"committed" not in club.database.read_bytes()  # It is in the log alone.
    assert [finding["spaces"] for finding in club.findings()] == [["committed"]]
    assert club.files() == before


def test_the_log_of_a_host_that_crashed_is_read_and_left(club, host):
    host.execute(NEW_SPACE, ["committed"])
    host.commit()
    left = {path: path.read_bytes() for path in club.database.parent.glob("state.db*")}
    host.close()
    for path, data in left.items():
        path.write_bytes(data)
    before = club.files()
    assert [finding["spaces"] for finding in club.findings()] == [["committed"]]
    assert club.files() == before


def test_each_reading_is_whole_while_the_host_writes_and_checkpoints(club, host):
    host.executescript(
        "PRAGMA wal_autocheckpoint = 40; PRAGMA synchronous = OFF;"
        "CREATE TABLE debit (pad); CREATE TABLE credit (pad);"
    )
    stop = threading.Event()

    def write():
        while not stop.wait(0.002):
            with host:
                host.execute("INSERT INTO debit VALUES (zeroblob(500))")
                host.execute("INSERT INTO credit VALUES (zeroblob(500))")

    writer = threading.Thread(target=write)
    writer.start()
    counts = set()
    try:
        while len(counts) < 100 and writer.is_alive():
            copy = Database(club.database)
            debits = copy.rows("SELECT rowid FROM debit")
            assert debits == copy.rows("SELECT rowid FROM credit")
            assert copy.rows("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
            counts.add(len(debits))
    finally:
        stop.set()
        writer.join()
    assert len(counts) == 100


def test_no_copy_of_the_chats_is_left_behind(club, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    assert club.command("check", env={"TMPDIR": str(scratch)}).returncode == 0
    assert list(scratch.iterdir()) == []


def test_no_deleted_file_is_queried(club):
    database = Database(club.database)
    assert [row["file"] for row in database.rows("PRAGMA database_list")] == [""]
    assert database.rows("SELECT count(*) AS n FROM spaces") == [{"n": 2}]


def test_a_missing_database_is_not_created(club):
    club.database.unlink()
    assert "Start the host once" in club.command("check").stderr
    assert not club.database.exists()


def test_it_may_be_collected_by_another_thread(club, monkeypatch):
    faults, held = [], [Database(club.database)]
    monkeypatch.setattr("sys.unraisablehook", faults.append)
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    assert (held, faults) == ([], [])
