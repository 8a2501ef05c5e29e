"""Give commands a stand-in for a UDP socket, which is good only for DNS.

A real one could send anywhere, as a filter cannot read the address in a `sendmsg`. The stand-in is
a Unix socket that keeps the bounds of messages, and all that is sent on it reaches our resolver.
Resolvers check where an answer comes from, so the calls that handle addresses are imitated.
"""

import errno
import os
import select
import socket
import struct
import threading
from contextlib import suppress

from agent_entry.runtime.sandbox import shell
from agent_entry.runtime.sandbox.network.dns import Resolver
from agent_entry.runtime.sandbox.network.listener import HeldCall, ip_and_port, start
from agent_entry.runtime.sandbox.network.streams import POLL_SECONDS, SECONDS

_MOST_SOCKETS, _MOST_BYTES = 512, 65_535
# The fields of `struct msghdr`, and where the kernel reports the size of the address.
_HEADER, _SIZE_AT = struct.Struct("QI4xQQQQi"), 8


class StandIn:
    def __init__(self, resolver: Resolver, family: int) -> None:
        self._resolver = resolver
        # The command's end is kept too, so that we can receive for it.
        self._ours, self.theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.inode = os.fstat(self.theirs.fileno()).st_ino
        size = 16 if family == socket.AF_INET else 28
        self._own_address = self._peer = struct.pack("H", family).ljust(size, b"\0")

    def serve(self, link: str) -> None:
        """Answer queries until the command closes the socket. `link` is its entry in /proc."""
        with self._ours, self.theirs:
            self._ours.settimeout(POLL_SECONDS)
            while True:
                try:
                    if not (query := self._ours.recv(_MOST_BYTES)):
                        return
                except TimeoutError:
                    if not self._is_at(link):  # Then the end comes with the command's last copy.
                        self.theirs.close()
                        self._ours.settimeout(None)
                else:
                    self._ours.send(self._resolver.answer(query, whole=False))

    def _is_at(self, link: str) -> bool:
        with suppress(OSError):
            return os.stat(link).st_ino == self.inode
        return False

    def imitate(self, held: HeldCall) -> None:
        if held.name in ("connect", "sendto"):
            self._address(held)
        elif held.name in ("recvfrom", "recvmsg") and self.theirs.fileno() >= 0:
            self._receive(held)
        elif held.name == "getsockname":
            _give_address(held, self._own_address, *held.arguments[1:3])
            held.succeed(0)
        elif held.name == "bind" or (
            held.name == "setsockopt" and held.arguments[1] != socket.SOL_SOCKET
        ):
            held.succeed(0)
        else:
            held.resume()

    def _address(self, held: HeldCall) -> None:
        if raw := held.read_address():
            # This goes unrecorded, because resolvers connect to each answer only to sort them.
            if not self._resolver.stands_in_for(*ip_and_port(raw)):
                raise OSError(errno.EACCES, "UDP is only for DNS")
            self._peer = raw[: len(self._own_address)]
        if held.name == "connect":
            held.succeed(0)
        else:
            held.resume()

    def _receive(self, held: HeldCall) -> None:
        if held.name == "recvfrom":
            _, buffer, room, flags, name, size_at = held.arguments
        else:
            _, header, flags, *_ = held.arguments
            name, size, buffers, count, control, *_ = _HEADER.unpack(
                held.read(header, _HEADER.size)
            )
            held.write(header, _HEADER.pack(name, size, buffers, count, control, 0, 0))
            (buffer, room), size_at = struct.unpack("2Q", held.read(buffers, 16)), header + _SIZE_AT
        if os.get_blocking(self.theirs.fileno()) and not flags & socket.MSG_DONTWAIT:
            (poll := select.poll()).register(self.theirs, select.POLLIN)
            poll.poll(1000 * SECONDS)
        data = self.theirs.recv(_MOST_BYTES, flags & socket.MSG_PEEK | socket.MSG_DONTWAIT)[:room]
        held.write(buffer, data)
        _give_address(held, self._peer, name, size_at)
        held.succeed(len(data))


class StandIns:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self.by_inode: dict[int, StandIn] = {}
        self._room, self._lock = threading.Semaphore(_MOST_SOCKETS), threading.Lock()

    def open(self, held: HeldCall) -> None:
        """Answer a `socket` call. The filter knows a stand-in by the number of its descriptor."""
        folder, made = f"/proc/{held.pid}/fd", StandIn(self._resolver, held.arguments[0] & 0xFFFF)

        def serve() -> None:
            try:
                made.serve(f"{folder}/{number}")
            finally:
                del self.by_inode[made.inode]

        with self._lock:
            free = set(shell.UDP_DESCRIPTORS) - set(map(int, os.listdir(folder)))
            if not (number := max(free, default=0)):
                raise OSError(errno.EMFILE, "too many UDP sockets are open")
            held.flags = held.arguments[1] & (os.O_NONBLOCK | os.O_CLOEXEC)
            held.swap_in(made.theirs, number)
        self.by_inode[made.inode] = made
        if not start(self._room, serve, SECONDS):
            del self.by_inode[made.inode]  # That closes our end, so every use of it fails.
        held.succeed(number)


def _give_address(held: HeldCall, address: bytes, at: int, size_at: int) -> None:
    if at:
        (room,) = struct.unpack("I", held.read(size_at, 4))
        held.write(at, address[:room])
        held.write(size_at, struct.pack("I", len(address)))
