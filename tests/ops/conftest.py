import pytest

from tests.support.project import Club


@pytest.fixture
def club(tmp_path):
    # These characters would each mean something in an SQLite URI.
    return Club(tmp_path / "my club?mode=rw#100%25")
