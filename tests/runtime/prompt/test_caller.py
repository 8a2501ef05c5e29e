import pytest

from tests.support.host_api import StandInHost, sample


@pytest.fixture
def host(bot):
    routes = {"GET /api/whoami": sample("whoami-member"), "GET /api/roles": sample("roles")}
    with StandInHost(routes) as host:
        bot.env["API_URL"] = host.url
        yield host


def permissions(bot, **env):
    caller = bot.snapshot(**env).inputs.caller
    return caller.permissions_source, list(caller.permissions)


def test_permissions_come_from_the_first_source_that_has_them(bot, host):
    assert permissions(bot) == ("GET /api/whoami", sample("whoami-member")["permissions"])
    assert permissions(bot, CALLER_PERMISSIONS="") == ("CALLER_PERMISSIONS", [])
    bot.payload["callerPermissions"] = ["stop"]
    assert permissions(bot, CALLER_PERMISSIONS="clear") == ("payload callerPermissions", ["stop"])


@pytest.mark.parametrize(
    ("role", "granted"),
    [
        ("admin", set(sample("whoami-admin")["permissions"]) - {"notes"}),
        ("system", set(sample("whoami-admin")["permissions"]) - {"notes"}),
        ("member", set(sample("whoami-member")["permissions"])),
        ("coach", set()),
    ],
)
def test_the_roles_defaults_equal_the_hosts(bot, role, granted):
    bot.payload["callerRole"] = role
    source, names = permissions(bot)
    assert (source, set(names)) == ("role defaults", granted)


@pytest.mark.parametrize(
    "answer", [(500, {"error": "down"}), {"permissions": "all"}, [], b"<html>"]
)
def test_a_host_that_does_not_answer_is_asked_once_and_noticed(bot, host, answer):
    host.routes["GET /api/whoami"] = answer
    snapshot = bot.snapshot()
    assert snapshot.inputs.caller.permissions_source == "role defaults"
    assert "GET /api/whoami failed" in str(snapshot.notices[0])
    assert len(host.requests) == 1


def test_a_caller_who_may_not_list_members_does_not_ask(bot, host):
    assert bot.layers()["members"].text.startswith('<members partial="true">')
    assert [request.path for request in host.requests] == ["/api/whoami"]


def test_members_come_from_the_first_source_that_has_them(bot, host):
    def ids(**env):
        roster = bot.snapshot(CALLER_PERMISSIONS="roles.list", **env).inputs.roster
        return [member.id for member in roster.members]

    assert ids() == ["api:alice", "api:bob"]
    assert ids(SPACE_MEMBERS=[{"id": "env"}]) == ["api:alice", "env"]
    bot.payload["members"] = [{"id": "payload"}, {"name": "No id"}]
    assert ids(SPACE_MEMBERS=[{"id": "env"}]) == ["api:alice", "payload"]
