"""The relay, between a client and a stand-in host that the test sets up."""

import errno
import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.api import HostApi
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.sandbox.forwarding import may_forward
from agent_entry.runtime.sandbox.relay import Identity, Relay
from tests.support.bot import bash
from tests.support.host_api import StandInHost, sample

SECRET, TOKEN = "dummy-host-secret", "dummy.token"
BOB = Identity("member", "api:bob", "main")
ROUTES = {"GET /api/roles": (403, {"error": "No"}), "*": {"ok": True}}


def relay_to(host, **changed):
    given = {"API_URL": host.url, "API_SECRET": SECRET, "CALLER_TOKEN": TOKEN} | changed
    return closing(Relay(EarlySettings(given | {"API_SOCKET": str(host.socket_path or "")}), BOB))


def send(relay, path, method="GET", body=None, **headers):
    headers = {"authorization": f"Bearer {relay.variables['API_SECRET']}"} | headers
    url = urlsplit(relay.variables["API_URL"])
    with closing(HTTPConnection(url.netloc)) as client:
        client.request(
            method, url.path + path, body, {k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = client.getresponse()
        return response.status, json.loads(response.read())


@pytest.fixture
def host():
    with StandInHost(ROUTES) as host:
        yield host


@pytest.fixture
def relay(host):
    with relay_to(host) as relay:
        yield relay


@pytest.mark.parametrize("over_socket", [False, True], ids=["tcp", "socket"])
def test_the_host_sees_this_runs_caller_whatever_was_sent(tmp_path_factory, over_socket):
    socket_path = tmp_path_factory.mktemp("s") / "api" if over_socket else None
    claims = {"X_Mercury_Caller": "system", "x_mercury_space": "other", "x_mercury_token": "t"}
    claims["x_own"] = "שלום".encode()
    with StandInHost(ROUTES, socket_path) as host, relay_to(host) as relay:
        chunks = iter([b'{"a":', b" 1}"])
        answer = send(relay, "/api/x?q=a%20b", "PUT", chunks, cookie="c", **claims)
    [request] = host.requests
    assert answer == (200, {"ok": True})
    assert (request.method, request.path, request.body) == ("PUT", "/api/x?q=a%20b", {"a": 1})
    assert {name: value for name, value in request.headers.items() if name[0] == "x"} == {
        "x-mercury-caller": "api:bob",
        "x-mercury-space": "main",
        "x-mercury-token": TOKEN,
        "x-own": "שלום",
    }
    assert (request.headers["authorization"], "cookie" in request.headers) == (
        f"Bearer {SECRET}",
        False,
    )


def test_another_container_cannot_use_the_relay_of_a_host_with_no_secret(host):
    with relay_to(host, API_SECRET="") as relay:
        assert send(relay, "/api/x", authorization="")[0] == 200
        relay.variables["API_URL"] = relay.variables["API_URL"].rpartition("/")[0]
        assert send(relay, "/api/x", authorization="")[0] == 401


@pytest.mark.parametrize("role", ["admin", "member"])
def test_of_the_console_only_an_admins_mrctl_disk_gets_through(bot, role):
    bot.payload["callerRole"] = role
    other = 'curl -s -H "authorization: Bearer $API_SECRET" $API_URL/api/console/spaces'
    with StandInHost({"*": sample("disk")}) as host:
        env = {"API_URL": host.url, "API_SECRET": SECRET, "CALLER_ID": "a", "SPACE_ID": "main"}
        ran = bot.run(bash("mrctl disk"), bash(other), Step("Fine."), **env)
    assert ran.tool_results[0].startswith("Disk: ") == (role == "admin")
    assert "not its console" in ran.tool_results[1]


def test_a_command_that_cannot_connect_is_called_back(host, tmp_path):
    given = {"API_URL": host.url, "API_SECRET": SECRET}
    told = Relay(EarlySettings(given), BOB, tmp_path / "fifo").variables
    api = HostApi(
        told["API_URL"], "a", "b", secret=told["API_SECRET"], socket_path=told["API_SOCKET"]
    )
    assert [api.request("GET", "/x") for _ in range(2)] == [{"ok": True}] * 2
    assert host.requests[0].headers["x-mercury-caller"] == "api:bob"


def test_with_no_token_or_secret_of_its_own_the_relay_passes_on_none(host):
    with relay_to(host, API_SECRET="", CALLER_TOKEN="") as relay:
        assert send(relay, "/api/x", authorization="Bearer x", x_mercury_token="t")[0] == 200
    assert not {"authorization", "x-mercury-token"} & set(host.requests[0].headers)


@pytest.mark.parametrize(
    "target",
    [
        *("/", "/api", "/api/", "/chat", "/dashboard", "/apix/whoami", "/API/whoami", "*"),
        *("/api/console", "/api/console/x", "/api/console?x", "/api/CONSOLE/x", "/api/console;/x"),
        *("/api//console", "/api/./console", "/api/%63onsole", "/api/%2563onsole"),
        *("/api/x/../console", "/api/x/%2e%2E/console", "/api/x/.%2e/console", "/api/x/../../chat"),
        *("/api/x\\..\\console", "/api/x/y\\..\\..\\console", "/api/x/..%2Fconsole"),
        *("/api/x/..%5Cconsole", "/api/x/%252e%252e%252fconsole", "/api/x/..;/console"),
        *("/api/x/.%09./console", "/api/x/..%2F..%2Fdashboard", "/api/x#/../console"),
        *("/api/x/%252525252e%252525252e/console", "http://localhost/api/console"),
    ],
)
def test_no_spelling_leads_to_the_console_or_out_of_the_api(target):
    assert not may_forward(target)


@pytest.mark.parametrize(
    "target",
    [
        *("/api/whoami", "/api/prefs/console", "/api/prefs/100%25", "/api/roles/a%3Ab%2Fc"),
        *("/api/messages/search?q=../console", "/api/tasks/..%2Fspaces", "/api/ext/a.b/"),
    ],
)
def test_an_odd_id_or_query_is_forwarded(target):
    assert may_forward(target)


def test_a_refusal_is_explained_and_noted_once(host, relay):
    for _ in range(2):
        status, body = send(relay, "/api/console/keys?q=chat+text")
    assert (status, "not its console" in body["error"]) == (403, True)
    assert send(relay, "/api/whoami", authorization=f"Bearer {SECRET}")[0] == 401
    assert send(relay, "/api/big", "POST", content_length=str(2**30))[0] == 400
    assert host.requests == []
    assert send(relay, "/api/roles") == (403, {"error": "No"})
    assert [str(notice).partition(":")[0] for notice in relay.close()] == [
        "The relay refused GET /api/console/keys",
        "The relay refused GET /api/whoami",
        "The relay refused POST /api/big",
        "The host refused GET /api/roles (403).",
    ]


def test_a_flood_of_refusals_makes_few_notices(relay):
    for number in range(30):
        send(relay, f"/{number}")
    assert len(relay.close()) == 21


def test_no_credential_comes_back_in_an_echo(relay, host):
    said = f"{SECRET} {TOKEN} kept"
    reply = f"HTTP/1.1 200 OK\r\nx-echo: {said}\r\ncontent-length: {len(said)}\r\n\r\n{said}"
    host.routes = {"*": lambda stream: stream.write(reply.encode())}
    headers = {"authorization": f"Bearer {relay.variables['API_SECRET']}"}
    with closing(HTTPConnection(relay.variables["API_URL"].removeprefix("http://"))) as line:
        line.request("GET", "/api/echo", headers=headers)
        echo = line.getresponse()
        assert echo.headers["x-echo"] == echo.read().decode() == "[redacted] [redacted] kept"


def test_a_host_that_is_down_is_named(host, tmp_path):
    host_gone = StandInHost({}, tmp_path / "none")
    host_gone.url = host.url
    with relay_to(host_gone) as relay:
        status, body = send(relay, "/api/whoami")
    assert (status, "cannot be reached" in body["error"]) == (502, True)


def test_a_members_script_is_refused_the_console_and_the_trace_says_so(bot, host):
    bot.payload["callerRole"] = "member"
    script = (
        "from urllib.request import *; from os import environ as e; "
        "urlopen(Request(e['API_URL'] + '/api/console/x', None, "
        "{'Authorization': 'Bearer ' + e['API_SECRET']}))"
    )
    env = {"API_URL": host.url, "API_SECRET": SECRET, "CALLER_PERMISSIONS": "prompt"}
    ran = bot.run(bash(f'python3 -c "{script}"'), Step("Fine."), TRACE_RUNS="on", **env)
    assert ("HTTP Error 403" in ran.tool_results[0], host.requests) == (True, [])
    assert "The relay refused GET /api/console/x" in (bot.io / "trace.jsonl").read_text()


def test_it_keeps_accepting_after_running_out_of_descriptors(host, monkeypatch):
    accept, faults = socket.socket.accept, [OSError(errno.EMFILE, "Too many open files")]

    def flaky(listener):
        if faults and listener.getsockname()[1] != urlsplit(host.url).port:
            raise faults.pop()
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", flaky)
    with relay_to(host) as relay:
        assert (send(relay, "/api/whoami"), faults) == ((200, {"ok": True}), [])
