import pytest

from tests.support.trials import author_of


@pytest.fixture
def author(club, pi):
    with author_of(club, pi) as someone:
        yield someone
