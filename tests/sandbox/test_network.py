"""AGENT_NETWORK through the real entrypoint. The ways round it are tried in `tests/image`."""

import errno
import json
import socket
import sys
import threading
from contextlib import closing, suppress
from unittest import mock

import pytest

from agent_entry.errors import EntryError
from agent_entry.machine import Machine
from agent_entry.network_policy import NetworkPolicy
from agent_entry.pi.guard import Guard
from agent_entry.pi.launch import Started
from agent_entry.sandbox import landlock, shell
from agent_entry.sandbox.choose import Sandbox, choose_sandbox
from agent_entry.sandbox.network import door, listener, routes
from agent_entry.sandbox.network.streams import Upstream, read_head
from agent_entry.scripted import Step
from tests.support.bot import bash, write
from tests.support.host_api import StandInHost, sample
from tests.support.people import call, call_json, widest

pytestmark = pytest.mark.skipif(landlock.abi() < landlock.MIN_ABI, reason="it needs Landlock")


def test_a_refusal_reaches_the_model_the_log_the_trace_and_the_sum(confined):
    with (
        socket.create_server(("127.0.0.2", 0)) as good,
        socket.create_server(("127.0.0.3", 0)) as bad,
        StandInHost({"GET /api/whoami": sample("whoami-admin")}) as host,
    ):
        good_one, bad_one = (
            f"{address}:{port}" for address, port in map(socket.socket.getsockname, (good, bad))
        )
        visits = (
            f": 3<>/dev/tcp/{one.replace(':', '/')} && echo reached" for one in (good_one, bad_one)
        )
        calls = Step(tools=[("bash", {"command": c}) for c in (*visits, "mrctl whoami")])
        env = {"AGENT_NETWORK": "off", "AGENT_NETWORK_SHOP": good_one, "API_URL": host.url}
        env |= {"CALLER_ID": "api:alice", "SPACE_ID": "main"}
        ran = confined.run(calls, Step("Fine."), TRACE_RUNS="1", TRACE_DIR=confined.traces, **env)
    reached, refused, whoami = ran.tool_results
    assert (reached, '"admin"' in whoami, "reached" in refused) == ("reached\n", True, False)
    assert f"network policy refused {bad_one} (not listed)" in refused.splitlines()[-1]
    assert f"the host's API, and {good_one}." in ran.system

    (trace,) = confined.traces.iterdir()
    lines = list(map(json.loads, trace.read_text().splitlines()))
    commands = {one["id"]: one["arguments"]["command"] for one in lines if one["event"] == "tool"}
    for record in (lines, map(json.loads, ran.log.splitlines())):
        (refusal,) = (one for one in record if one.get("verdict") == "refused")
        assert (refusal["destination"], "127.0.0.3" in commands[refusal["call"]]) == (bad_one, True)
    summed = call_json("traces", "network", "--dir", confined.traces)
    assert summed["setting"] == f"MERCURY_AGENT_NETWORK={good_one}"
    assert {one["verdict"] for one in summed["destinations"]} == {"allowed", "refused"}
    shown = call("traces", "network", "--dir", confined.traces).stdout
    assert (summed["setting"] in shown, bad_one in shown, widest(shown) <= 80) == (True,) * 3
    assert f"{bad_one} refused" in call("traces", "show", trace).stdout


def test_runs_with_an_open_network_give_no_line_to_paste(tmp_path):
    write(tmp_path / "a.jsonl", '{"v": 1, "ts": "", "event": "run", "network": "open"}')
    done = call("traces", "network", "--dir", tmp_path)
    assert ("MERCURY_AGENT_NETWORK" in done.stdout, "public,private" in done.stderr) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (
            {"AGENT_NETWORK": "public", "AGENT_SANDBOX": "off"},
            "cannot be enforced here: it needs a",
        ),
        ({"AGENT_NETWORK": "https://a.test"}, "entry 1 is not a destination"),
        ({"AGENT_NETWORK": "off", "HTTPS_PROXY": "socks5://127.0.0.1:1"}, "must be an http://"),
    ],
    ids=["no sandbox", "malformed", "proxy"],
)
def test_a_policy_that_cannot_hold_refuses_the_run(bot, env, said):
    ran = bot.run(**env)
    assert (said in ran.error, ran.requests) == (True, [])


def test_a_kernel_without_a_free_listener_is_named(tmp_path):
    listener.require_support(sandbox := Sandbox("landlock", sealed=tmp_path))
    busy = OSError(errno.EBUSY, "Device or resource busy")
    with (
        mock.patch.object(shell, "load", side_effect=busy),
        pytest.raises(EntryError, match="WSL2"),
    ):
        listener.require_support(sandbox)
    with pytest.raises(EntryError, match="writable /var/tmp"):
        listener.require_support(Sandbox("landlock"))


@pytest.fixture
def lone_gateway():
    with closing(door.Door(NetworkPolicy.parse({"A": "a.test"}), {}, [], "")) as made:
        yield made


def test_the_gateway_takes_nothing_but_a_listener(lone_gateway):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(f"\0{lone_gateway.variables['GUARD_GATEWAY']}")
        socket.send_fds(line, [b"."], [sys.__stdout__.fileno()])
        assert line.recv(1) == b""


def test_a_flood_of_refusals_is_capped_and_hides_no_allowed_connection(lone_gateway):
    for port in range(2 * door.MOST_RECORDS):
        lone_gateway._record("", routes.Outcome(f"a:{port}", "refused", ""))
    lone_gateway._record("", allowed := routes.Outcome("a:1", "allowed", ""))
    assert lone_gateway.records()[door.MOST_RECORDS :] == [(*allowed, "")]
    assert lone_gateway.has_dropped_records


def test_the_operators_proxy_carries_https_but_not_its_exceptions():
    def answer():
        with suppress(OSError), proxy.accept()[0] as peer:
            heads.append(read_head(peer))
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\nhello")

    heads = []
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://me:p%40ss@127.0.0.1:{proxy.getsockname()[1]}"
        upstream = Upstream.of({"HTTPS_PROXY": url, "NO_PROXY": "localhost, .lan, b.test:443"})
        threading.Thread(target=answer).start()
        with upstream.tunnel("a.test", 443) as tunnel:
            assert tunnel.recv(5) == b"hello"
    assert heads[0].startswith(b"CONNECT a.test:443 ")
    assert b"Basic bWU6cEBzcw==" in heads[0]
    asked = [("a.test", 443), ("plan", 443), ("nas.lan", 443), ("a.test", 993), ("b.test", 443)]
    assert [upstream.serves(*one) for one in asked] == [True, True, False, False, False]


def test_under_private_a_command_can_end_an_earlier_job_but_not_pi(confined):
    start = bash("sleep 50 >/dev/null 2>&1 & echo $! > job")
    others = "for id in $PPID $(ls /proc/$PPID/task); do kill -0 $id 2>/dev/null && echo pi; done"
    ending = bash(f"kill $(cat job) && echo ended; {others}; true")
    ran = confined.run(start, ending, Step("Fine."), AGENT_SECRETS="private")
    assert ran.tool_results[-1] == "ended\n"


def test_an_old_landlock_gets_a_notice_and_a_truncated_setting_ends_the_run(tmp_path, monkeypatch):
    def codes(abi):
        monkeypatch.setattr(landlock, "abi", lambda: abi)
        monkeypatch.setattr(landlock, "prepare", lambda _: None)
        (scratch := tmp_path / str(abi)).mkdir()
        sandbox = choose_sandbox(Machine.read({"AGENT_SANDBOX": "landlock"}), tmp_path, scratch)
        return [notice.code for notice in sandbox.notices]

    assert ["truncation_unconfined" in codes(abi) for abi in (2, 3)] == [True, False]
    file = write(tmp_path / "settings.json", "{}")
    started = Started(None, None, None, None, {}, {file: b"{}"})
    started.require_settings_whole()
    file.write_text("")
    with pytest.raises(EntryError, match="damaged pi's settings"):
        started.require_settings_whole()


def test_a_pi_that_a_tool_kept_from_its_settings_runs_nothing(bot):
    bot.write(".pi/agents/a.md", "---\nname: a\ndescription: d\n---\n")
    lock = (
        'while :; do for d in "$PI_CODING_AGENT_DIR"/../pi-*; do [ -d "$d/settings.json.lock" ] '
        '|| mkdir "$d/settings.json.lock"; done; sleep 0.02; done &>/dev/null &'
    )
    delegate = Step(tools=[("subagent", {"agent": "a", "task": "Look"})])
    steps = bash(lock), delegate, bash("echo unconfined"), Step("Fine.")
    ran = bot.run(*steps, AGENT_NETWORK="off", AGENT_SANDBOX="landlock")
    assert "could not read its settings" in str(ran.result) + str(ran.tool_results)
    assert not any("unconfined\n" in one.tool_results for one in ran.requests)


def test_pi_has_no_folder_on_its_path_that_tools_can_write(tmp_path):
    (tmp_path / "link").symlink_to("/usr/bin")
    path = f"{tmp_path}/bin:/usr/bin:.:{tmp_path}/link::/bin"
    guard = Guard(
        Machine.read({}), Sandbox("landlock", writable=[tmp_path]), {"GUARD_GATEWAY": "a"}
    )
    given = guard.environment({"PATH": path, "PI_CODING_AGENT_DIR": "/pi"})
    assert (given["PATH"], given["GUARD_SET_PATH"]) == ("/usr/bin:/bin", f"/pi/bin:{path}")


def test_the_operators_proxy_gets_no_local_destination(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", mock.Mock(side_effect=OSError))
    upstream = Upstream.of({"https_proxy": "127.0.0.1:1"})
    router = routes.Router(NetworkPolicy.parse({"A": "public"}), upstream)
    hosts = ("127.0.0.1", "localhost", "a.test")
    assert [bool(router.to_host(host, 443).addresses) for host in hosts] == [True, True, False]


def test_a_connection_that_the_tool_has_left_ends_though_its_server_never_closes(monkeypatch):
    monkeypatch.setattr(routes, "SECONDS", 0.05)
    router, outcomes = routes.Router(NetworkPolicy.parse({"A": "off"}), None), []
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
        with server.accept()[0] as tool:
            router.carry(tool, router.to_host(*server.getsockname()), outcomes.append)
    assert [one.verdict for one in outcomes] == ["allowed"]
