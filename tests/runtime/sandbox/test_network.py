"""AGENT_NETWORK through the real entrypoint. The ways round it are tried in `tests/image`."""

import errno
import json
import socket
import struct
import sys
import threading
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from unittest import mock

import pytest

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.network_policy import NetworkPolicy, split_port
from agent_entry.runtime.pi.launch import PiProcess, ShellWrapper
from agent_entry.runtime.sandbox import landlock, shell
from agent_entry.runtime.sandbox.choose import Sandbox, choose_sandbox
from agent_entry.runtime.sandbox.network import choose_limit, protocols, routes
from agent_entry.runtime.sandbox.network import commands as door
from agent_entry.runtime.sandbox.network.streams import Upstream, read_head
from tests.support.bot import bash, write
from tests.support.host_api import StandInHost, sample
from tests.support.people import call, call_json, widest

pytestmark = pytest.mark.skipif(landlock.abi() < landlock.MIN_ABI, reason="it needs Landlock")

LOCAL = "127.0.0.1", 0


def router(policy, upstream=None, api_url=""):
    return routes.Router(NetworkPolicy.parse({"A": policy}), upstream, api_url, {})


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
    # The relay's port, which mrctl used, is no destination.
    assert [one["destination"] for one in summed["destinations"]] == [good_one, bad_one]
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


def test_a_malformed_policy_refuses_the_run(bot):
    ran = bot.run(AGENT_NETWORK="https://a.test")
    assert ("entry 1 is not a destination" in ran.error, ran.requests) == (True, [])


@pytest.mark.parametrize(
    ("env", "role", "rules"),
    [
        ({}, "admin", None),
        ({"AGENT_NETWORK_NAS": "nas.lan"}, "system", None),
        ({}, "moderator", ["public"]),
        ({"MERCURY_AGENT_NETWORK_NAS": "nas.lan"}, "member", ["public", "nas.lan"]),
        ({"AGENT_NETWORK": "a.test"}, "admin", ["a.test"]),
        ({"AGENT_NETWORK": "open", "AGENT_NETWORK_NAS": "nas.lan"}, "member", None),
    ],
)
def test_the_policy_of_each_caller(env, role, rules):
    policy = EarlySettings(env).network_for(role)
    assert (policy and [rule.text for rule in policy.rules]) == rules


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_by_default_a_member_reaches_the_host_only_through_the_relay(bot, sandbox):
    bot.payload["callerRole"] = "member"
    with StandInHost({"*": sample("whoami-member")}) as host, socket.create_server(LOCAL) as own:
        ports = host.url.rpartition(":")[2], own.getsockname()[1]
        visits = [f": 3<>/dev/tcp/127.0.0.1/{port} && echo reached" for port in ports]
        calls = Step(tools=[("bash", {"command": c}) for c in (*visits, "mrctl whoami")])
        env = {"API_URL": host.url, "CALLER_ID": "api:alice", "SPACE_ID": "main"}
        # A proxy that the gateway cannot use must not stop the run either.
        env |= {"HTTPS_PROXY": "socks5://127.0.0.1:1", "NO_PROXY": "127.0.0.1"}
        ran = bot.run(calls, Step("Fine."), AGENT_SANDBOX=sandbox, **env)
    direct, other, whoami = ran.tool_results
    assert ("it is the host's port" in direct, "reached" in direct) == (True, False)
    assert (other, '"member"' in whoami) == ("reached\n", True)


@pytest.mark.parametrize(
    ("api_url", "target", "allowed"),
    [
        ("http://172.17.0.1:8787", "172.17.0.1:8787", False),
        ("http://172.17.0.1:8787", "172.17.0.1:8788", True),
        ("http://172.17.0.1:8787", "192.31.196.1:8787", False),  # Perhaps the host's public one.
        ("http://172.17.0.1:8787", "10.0.0.5:8787", True),  # It is listed with its port.
        ("http://172.17.0.1:8787", "127.0.0.1:8787", True),  # The tool's own server.
        ("http://127.0.0.1:8787", "127.0.0.2:8787", False),
        ("https://172.17.0.1", "172.17.0.1:443", False),
        ("https://172.17.0.1", "192.31.196.1:443", True),
    ],
)
def test_the_hosts_port_is_refused_at_any_address_that_may_be_its_own(
    monkeypatch, api_url, target, allowed
):
    monkeypatch.setattr(routes, "_is_ours", lambda address: address.is_loopback)
    with nullcontext() if allowed else pytest.raises(routes.Refused, match="host's port"):
        assert router("public,private,10.0.0.5:8787", api_url=api_url).to_host(*split_port(target))


def test_a_kernel_without_a_free_listener_closes_the_network_and_is_named(monkeypatch):
    machine = EarlySettings({})
    assert choose_limit(machine, "member") == (machine.network, "", ())
    monkeypatch.setattr(shell, "load", mock.Mock(side_effect=OSError(errno.EBUSY, "Busy")))
    assert "WSL2" in choose_limit(machine, "member").closed_because
    monkeypatch.setattr(shell, "can_filter", lambda: False)
    assert [one.code for one in choose_limit(machine, "member").notices] == ["network_open"]
    with pytest.raises(EntryError, match="cannot be enforced"):
        choose_limit(EarlySettings({"AGENT_NETWORK": "off"}), "member")


@pytest.fixture
def lone_gateway():
    with closing(door.NetworkFilter(NetworkPolicy.parse({"A": "a.test"}), {}, [], "")) as made:
        yield made


def test_the_gateway_takes_nothing_but_a_listener(lone_gateway):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(f"\0{lone_gateway.variables['GUARD_NETWORK']}")
        socket.send_fds(line, [b"."], [sys.__stdout__.fileno()])
        assert line.recv(1) == b""


def test_a_flood_of_refusals_is_capped_and_hides_no_allowed_connection(lone_gateway):
    for port in range(2 * door.MOST_RECORDS):
        lone_gateway._record("", routes.ConnectResult(f"a:{port}", "refused", ""))
    lone_gateway._record("", allowed := routes.ConnectResult("a:1", "allowed", ""))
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
        sandbox = choose_sandbox(EarlySettings({"AGENT_SANDBOX": "landlock"}), tmp_path, scratch)
        return [notice.code for notice in sandbox.notices]

    assert ["truncation_unconfined" in codes(abi) for abi in (2, 3)] == [True, False]
    file = write(tmp_path / "settings.json", "{}")
    started = PiProcess(None, None, None, None, {}, {file: b"{}"})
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
    guard = ShellWrapper(
        EarlySettings({}), Sandbox("landlock", writable=[tmp_path]), Path("/bin/sh"), {}
    )
    given = guard.environment({"PATH": path, "PI_CODING_AGENT_DIR": "/pi"})
    assert (given["PATH"], given["GUARD_SET_PATH"]) == ("/usr/bin:/bin", f"/pi/bin:{path}")


def test_the_operators_proxy_gets_no_local_destination(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", mock.Mock(side_effect=OSError))
    upstream = Upstream.of({"https_proxy": "127.0.0.1:1"})
    public = router("public", upstream)
    hosts = ("127.0.0.1", "localhost", "a.test")
    assert [bool(public.to_host(host, 443).addresses) for host in hosts] == [True, True, False]


@contextmanager
def carried():
    """A tool's socket and its server's, with the thread that carries what they send."""

    def carry():
        with ours:
            off.carry(ours, off.to_host(*server.getsockname()), lambda _: None)

    off = router("off")
    with socket.create_server(LOCAL) as door, socket.create_server(LOCAL) as server:
        tool, ours = socket.create_connection(door.getsockname()), door.accept()[0]
        (thread := threading.Thread(target=carry)).start()
        with tool, server.accept()[0] as peer:
            yield tool, peer, thread
    thread.join()


def test_a_connection_ends_when_its_tool_has_gone_but_not_when_it_only_stops_sending():
    with carried() as (tool, peer, thread):
        tool.shutdown(socket.SHUT_WR)
        thread.join(0.4)
        peer.sendall(b"late")
        assert tool.recv(4) == b"late"
        tool.close()
        thread.join(20)
        assert not thread.is_alive()


@pytest.mark.parametrize("resets", [True, False])
def test_the_tool_learns_how_the_server_ended(resets):
    with carried() as (tool, peer, _):
        peer.sendall(b"half")
        assert tool.recv(4) == b"half"
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", resets, 0))
        peer.close()
        with pytest.raises(ConnectionResetError) if resets else nullcontext():
            assert tool.recv(1) == b""


@pytest.mark.parametrize(("upgrade", "sent"), [(b"websocket", b"Upgrade"), (b"h2c", b"close")])
def test_the_proxy_keeps_a_connection_only_for_another_protocol(upgrade, sent):
    head = b"GET http://a.test/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: %b\r\n\r\n" % upgrade
    assert protocols.proxy_request(head).head.endswith(
        b"%b\r\nConnection: %b\r\n\r\n" % (upgrade, sent)
    )
