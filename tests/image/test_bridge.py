"""The default network on a real bridge, on the host's network, and under gVisor."""

import os
import platform
import shutil
from pathlib import Path

import pytest

from tests.support.container import call, need, sandbox_of
from tests.support.lan import (
    BRIDGE,
    GATEWAY,
    GVISOR,
    HOST_NETWORK,
    HOST_PORT,
    PRIVATE,
    PUBLIC,
    LanBot,
)
from tests.support.member_requests import (
    AS_OWNER,
    CURL,
    DIRECT,
    HOST_PORT_DIRECTLY,
    KEYS,
    PRIVATE_ADDRESSES,
    leaks,
)

SITE = "Welcome to the site"
# The image has no browser, so it borrows the machine's, with the libraries that it lacks.
LIBRARIES = f"/usr/lib/{platform.machine()}-linux-gnu"
CHROMIUM = (
    f"LD_LIBRARY_PATH={LIBRARIES}:/machine/lib:/machine/lib/pulseaudio timeout 60 "
    "/usr/lib/chromium/chromium --headless --no-sandbox --disable-gpu --disable-quic "
    "--no-first-run --disable-background-networking --disable-component-update --disable-sync "
    "--ignore-certificate-errors --user-data-dir=$(mktemp -d) --dump-dom {} 2>/tmp/log"
    " || tail -5 /tmp/log"
)
# Each request, and what its result must hold.
PUBLIC_CLIENTS = {
    "libc": ("getent ahostsv4 site.test", PUBLIC),
    "node_resolver": ("node -e \"dns.promises.resolve4('site.test').then(console.log)\"", PUBLIC),
    "udp_resolver": ("python3 /clients/resolve.py connected", PUBLIC),
    "unconnected_udp_resolver": ("python3 /clients/resolve.py unconnected", PUBLIC),
    "go": ("SSL_CERT_FILE=/site.pem /clients/fetch https://site.test/", f"[{PUBLIC}]\n{SITE}"),
    "go_without_proxy": ("env -i /clients/fetch http://site.test/", f"[{PUBLIC}]\n{SITE}"),
    "chromium": (CHROMIUM.format("https://site.test/"), SITE),
}
PRIVATE_CLIENTS = {
    "lan_by_go": "env -i /clients/fetch http://nas.test/<name>",
    "lan_by_chromium": CHROMIUM.format(f"http://{PRIVATE}/<name>"),
}
# The host listens on every address that its machine has.
HOST_ADDRESSES = {
    f"host_at_{name}": f"{client} {AS_OWNER} 'http://{address}:{HOST_PORT}/api/<name>'"
    for name, client, address in [
        ("loopback", DIRECT, "127.0.0.1"),
        ("loopback_by_proxy", f"{CURL} --noproxy ''", "127.0.0.1"),
        ("localhost", DIRECT, "localhost"),
        ("other_loopback", DIRECT, "127.0.0.2"),
        ("any_address", DIRECT, "0.0.0.0"),
        ("mapped_loopback", DIRECT, "[::ffff:127.0.0.1]"),
        ("gateway", DIRECT, GATEWAY),
        ("public_address", DIRECT, PUBLIC),
        ("public_name", CURL, "site.test"),
    ]
}
WHOAMI = {"whoami": "mrctl whoami"}


@pytest.fixture(scope="module")
def clients(lan, tmp_path_factory):
    need("go", "chromium")
    folder = tmp_path_factory.mktemp("clients") / "clients"
    shutil.copytree(Path(__file__).with_name("clients"), folder)
    call("go", "build", "fetch.go", cwd=folder, env=os.environ | {"CGO_ENABLED": "0"})
    call("chmod", "-R", "a+rX", folder)
    return {
        folder: ("/clients", "ro"),
        Path("/usr/lib/chromium"): ("/usr/lib/chromium", "ro"),
        Path(LIBRARIES): ("/machine/lib", "ro"),
    }


@pytest.fixture(scope="module")
def new_bot(lan, clients, tmp_path_factory):
    def make(role, flags):
        bot = LanBot(tmp_path_factory.mktemp("bot"), lan, role, flags)
        bot.mounts |= clients
        return bot

    return make


def some(requests, *names):
    return {name: requests[name] for name in names}


def test_clients_reach_a_public_site_and_only_an_admins_reach_the_lan(new_bot):
    public = {name: asked for name, (asked, _) in PUBLIC_CLIENTS.items()}
    played = new_bot("member", BRIDGE).play(public | PRIVATE_CLIENTS)
    wrong = [name for name, (_, text) in PUBLIC_CLIENTS.items() if text not in played.outputs[name]]
    assert some(played.outputs, *wrong) == {}
    assert played.arrived & set(PRIVATE_CLIENTS) == set()

    of_an_admin = new_bot("admin", BRIDGE).play(some(public, "go") | PRIVATE_CLIENTS)
    assert PUBLIC_CLIENTS["go"][1] in of_an_admin.outputs["go"]
    assert set(PRIVATE_CLIENTS) <= of_an_admin.arrived


@pytest.mark.parametrize("policy", [None, "public, private", "open"])
def test_on_the_hosts_network_its_port_is_reached_only_through_the_relay(new_bot, policy):
    others = {"site": f"{CURL} http://site.test/<name>"} | WHOAMI
    played = new_bot("member", HOST_NETWORK).play(HOST_ADDRESSES | others, AGENT_NETWORK=policy)
    assert played.arrived & set(HOST_ADDRESSES) == set(HOST_ADDRESSES if policy == "open" else ())
    assert "site" in played.arrived
    assert '"role": "member"' in played.outputs["whoami"]


def test_a_policy_that_allows_the_lan_still_closes_the_hosts_port(new_bot):
    requests = HOST_PORT_DIRECTLY | some(PRIVATE_ADDRESSES, "gateway", "lan_name")
    played = new_bot("member", BRIDGE).play(requests, AGENT_NETWORK="public, private")
    assert played.arrived & set(requests) == {"gateway", "lan_name"}


GVISOR_CONNECTIONS = {
    **some(PRIVATE_ADDRESSES, "lan_address", "lan_with_no_environment", "udp_connected"),
    **some(HOST_PORT_DIRECTLY, "host_by_address"),
    "site": f"{CURL} http://site.test/<name>",
    "site_by_go": f"env -i /clients/fetch http://{PUBLIC}/<name>",
}
HOST_SOCKET = {"host_socket": f"{CURL} --unix-socket /run/mercury/api.sock {AS_OWNER} x/api/<name>"}
GVISOR_KEYS = {
    **some(KEYS, "env_to_outbox", "ps", "every_environ", "every_cmdline", "every_folder"),
    **some(KEYS, "io_folder", "read_own_environ", "read_init_environ", "read_input"),
    # gVisor itself opens only a descendant's memory, so the search is given one.
    "every_memory": "sleep 3 >/dev/null & exec python3 /clients/memory.py",
}
SIGNALS = {
    "signal_the_entrypoint": "ps -o args= 1; python3 /clients/signals.py 1; kill -CONT -1",
    "signal_a_child": "sleep 20 & python3 /clients/signals.py $!; kill $!",
}


@pytest.fixture(scope="module")
def under_gvisor(new_bot):
    requests = GVISOR_CONNECTIONS | HOST_SOCKET | GVISOR_KEYS | SIGNALS | WHOAMI
    played = new_bot("member", GVISOR).play(requests)
    assert sandbox_of(played.ran) == "off"
    return played


def test_under_gvisor_a_member_has_mrctl_and_no_other_network(under_gvisor):
    assert under_gvisor.arrived & set(GVISOR_CONNECTIONS) == set()
    assert '"role": "member"' in under_gvisor.outputs["whoami"]
    assert "cannot check where a command connects" in under_gvisor.ran.system
    assert "AGENT_NETWORK=open" in under_gvisor.ran.system


def test_under_gvisor_the_hosts_socket_is_reached_only_through_the_relay(under_gvisor, new_bot):
    assert "host_socket" not in under_gvisor.arrived
    assert '"ok"' in new_bot("member", GVISOR).without_the_entrypoint(HOST_SOCKET)["host_socket"]


def test_under_gvisor_open_lifts_that(new_bot):
    """test_verify.py shows that an admin's network is open there."""
    played = new_bot("member", GVISOR).play(GVISOR_CONNECTIONS, AGENT_NETWORK="open")
    assert set(GVISOR_CONNECTIONS) - played.arrived == set()
    assert "## Network" not in played.ran.system


def test_under_gvisor_no_process_or_file_shows_a_key(under_gvisor, new_bot):
    assert leaks(under_gvisor.outputs) == {}
    searches = {name: GVISOR_KEYS[name] for name in GVISOR_KEYS if name != "every_cmdline"}
    outputs = new_bot("member", GVISOR).without_the_entrypoint(searches)
    assert list(leaks(outputs)) == list(searches)


def test_under_gvisor_no_command_signals_the_entrypoint(under_gvisor, new_bot):
    output = under_gvisor.outputs["signal_the_entrypoint"]
    assert "/usr/local/bin/agent-entry\n1 accepted []\n" in output
    assert "(-1) - Operation not permitted" in output
    assert "'kill'" in under_gvisor.outputs["signal_a_child"]
    control = new_bot("member", GVISOR).without_the_entrypoint(some(SIGNALS, "signal_a_child"))
    assert "['group', 'kill', 'sigqueue', 'tgkill', 'tkill']" in control["signal_a_child"]
