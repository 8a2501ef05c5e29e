"""The tunnel from a trial's container to a model on loopback, without the container."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

import pytest

from agent_entry.cli.trials.container import _loopback_places
from agent_entry.runtime.trial.tunnel import Tunnel


class Reverse(StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read(int(self.rfile.readline()))[::-1])


@pytest.fixture
def ask():
    """Send bytes to the first place, a server, or to the second, where nothing listens."""

    def start(work, *arguments):
        def until_closed():
            with suppress(OSError):
                work(*arguments)

        Thread(target=until_closed, daemon=True).start()

    def exchange(place, data):
        with socket.create_connection(doors[place].getsockname(), 20) as connection:
            connection.sendall(b"%d\n%b" % (len(data), data))
            return b"".join(iter(partial(connection.recv, 9000), b""))

    with ExitStack() as opened:
        server = opened.enter_context(ThreadingTCPServer(("127.0.0.1", 0), Reverse))
        start(server.serve_forever, 0.01)
        opened.callback(server.shutdown)
        (unused := opened.enter_context(socket.socket())).bind(("127.0.0.1", 0))
        near, far = map(opened.enter_context, socket.socketpair())
        inside = Tunnel(near.sendall)
        outside = Tunnel(far.sendall, [server.server_address, unused.getsockname()])
        for tunnel, pipe in ((inside, near), (outside, far)):
            start(tunnel.receive, iter(partial(pipe.recv, 1001), b""))
        doors = [opened.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        for place, door in enumerate(doors):
            start(inside.listen, door, place)
        yield exchange


def test_connections_at_once_each_get_their_own_bytes_whole(ask):
    texts = [random.Random(size).randbytes(size) for size in (1, 65_535, 65_536, 400_000)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(partial(ask, 0), texts)) == [text[::-1] for text in texts]


@pytest.mark.parametrize("place", [1, 2], ids=["down", "not listed"])
def test_a_connection_that_leads_nowhere_ends_and_spares_the_next(ask, place):
    assert (ask(place, b"ab"), ask(0, b"ab")) == (b"", b"ba")


@pytest.mark.parametrize(
    ("url", "places"),
    [
        ("http://localhost:11434/v1", {"127.0.0.1:11434": ("localhost", 11434)}),
        ("https://127.0.0.2", {"127.0.0.2:443": ("127.0.0.2", 443)}),
        ("http://[::1]:8080", {"127.0.0.1:8080": ("::1", 8080)}),
        ("http://localhost.example.com/v1", {}),
        ("http://127.0.0.1.example.com:80", {}),
    ],
)
def test_only_a_loopback_address_is_tunnelled(url, places):
    environment = {"MODEL_PROVIDERS": f'{{"local": {{"baseUrl": "{url}"}}}}'}
    assert _loopback_places(environment) == places
    assert "::1" not in environment["MODEL_PROVIDERS"]
