import pytest

from tests.support.trials import author_of


@pytest.fixture
def author(request, club, pi):
    with author_of(club, pi) as someone:
        someone.program = bool(request.node.get_closest_marker("program"))
        yield someone
