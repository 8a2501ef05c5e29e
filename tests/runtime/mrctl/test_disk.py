"""`mrctl disk` reads the owner's console, so it alone differs through the relay."""

import pytest

from tests.support.host_api import sample

DISK = """\
Disk: 252.0 GB total · 177.1 GB used (70.3%) · 74.9 GB free

Spaces:
  edge           inbox      0 B  outbox   8.0 KB  total 8.0 KB
  main           inbox   4.0 KB  outbox      0 B  total 4.0 KB

Database: 4.0 KB
"""
SMALL_DISK = {
    "disk": {"totalBytes": 2**20, "usedBytes": 1280, "freeBytes": 1023, "usedPercent": 0.25},
    "spaces": [],
    "databaseBytes": 1024,
}
direct = pytest.mark.parametrize("way", ["direct"])


@direct
@pytest.mark.parametrize(
    ("line", "reply", "output"),
    [
        ("disk", sample("disk"), DISK),
        (
            "disk",
            SMALL_DISK,
            "Disk: 1.0 MB total · 1.3 KB used (0.3%) · 1023 B free\n\nDatabase: 1.0 KB\n",
        ),
        ("disk --json", {"ok": True}, '{\n  "ok": true\n}\n'),
    ],
    ids=["recorded", "small", "json"],
)
def test_the_storage_is_shown(mrctl, host, line, reply, output):
    host.routes["GET /api/console/storage"] = reply
    result = mrctl(line)
    assert (result.returncode, result.stdout, result.stderr) == (0, output, "")


@direct
@pytest.mark.parametrize("reply", [None, {"spaces": [1]}])
def test_a_reply_of_another_shape_is_a_plain_error(mrctl, host, reply):
    host.routes["*"] = reply
    result = mrctl("disk")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith("has an unexpected shape\n")


@pytest.mark.parametrize("way", ["relay"])
def test_the_relay_refuses_it_and_the_error_names_another_way(mrctl, host):
    result = mrctl("disk")
    assert (result.returncode, host.requests) == (1, [])
    assert "needs the owner's console, which is closed to this run. `du -sh .`" in result.stderr
