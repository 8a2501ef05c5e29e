"""Let a trial's container reach a model on the operator's loopback, and nothing else there.

In the container, this listens at the model's address. One pipe carries all its connections to the
command, which makes them anew.
"""

import os
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count

Place = tuple[str, int]

# The connection's number, the index of its place, and the size of the data. No data ends it.
_HEADER = struct.Struct("!IHH")
_MOST_BYTES = 2**16 - 1


class Tunnel:
    """One end of the pipe. Only the command's end has `places` to connect to."""

    def __init__(self, send: Callable[[bytes], object], places: Sequence[Place] = ()) -> None:
        self._send, self._places, self._sending = send, places, threading.Lock()
        self._connections: dict[int, socket.socket] = {}
        self._numbers = count()

    def listen(self, server: socket.socket, place: int) -> None:
        while True:
            self._attach(next(self._numbers), place, server.accept()[0])

    def receive(self, chunks: Iterable[bytes]) -> None:
        """Pass on what the other end sends, until the pipe closes."""
        unread = b""
        with suppress(OSError):
            for chunk in chunks:
                unread += chunk
                while len(unread) >= _HEADER.size:
                    number, place, size = _HEADER.unpack_from(unread)
                    if len(unread) < (end := _HEADER.size + size):
                        break
                    self._deliver(number, place, unread[_HEADER.size : end])
                    unread = unread[end:]
        for number in list(self._connections):
            self._deliver(number, 0, b"")

    def _deliver(self, number: int, place: int, data: bytes) -> None:
        try:
            if data and number not in self._connections:
                self._attach(number, place, socket.create_connection(self._places[place]))
            if data:
                self._connections[number].sendall(data)
            else:
                self._connections[number].shutdown(socket.SHUT_RDWR)
        except (OSError, LookupError):
            if data and number not in self._connections:
                self._frame(number, place, b"")

    def _attach(self, number: int, place: int, connection: socket.socket) -> None:
        def forward() -> None:
            with suppress(OSError), connection:
                while data := connection.recv(_MOST_BYTES):
                    self._frame(number, place, data)
            self._frame(number, place, b"")

        self._connections[number] = connection
        threading.Thread(target=forward, daemon=True).start()

    def _frame(self, number: int, place: int, data: bytes) -> None:
        with suppress(OSError), self._sending:
            self._send(_HEADER.pack(number, place, len(data)) + data)


def main() -> None:
    """Run the container's end. Each argument is an address and a port, as in 127.0.0.1:8080."""

    def send(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    places = (argument.split(":") for argument in sys.argv[1:])
    servers = [socket.create_server((address, int(port))) for address, port in places]
    tunnel = Tunnel(send)
    send(os.read(0, 1))  # The echo tells the command that we are listening.
    for place, server in enumerate(servers):
        threading.Thread(target=tunnel.listen, args=(server, place), daemon=True).start()
    tunnel.receive(iter(lambda: os.read(0, _MOST_BYTES), b""))
