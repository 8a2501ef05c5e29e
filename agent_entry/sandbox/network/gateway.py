"""Make a command's connections for it, where the policy allows them."""

import errno
import os
import socket
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from agent_entry.network_policy import (
    Address,
    NetworkPolicy,
    address_of,
    destination,
    name_of,
    scope_of,
)
from agent_entry.sandbox.network import dns, protocols, streams
from agent_entry.sandbox.network.listener import PROXY, Held, start
from agent_entry.sandbox.network.routes import Record, Refused, Router
from agent_entry.sandbox.network.streams import SECONDS, Upstream, read_head
from agent_entry.sandbox.processes import descends_from_us

_MOST_HELD, _MOST_CARRIED, _MOST_UDP = 64, 128, 256
# Long enough for the connections of tools that have just left to end.
_SLOT_SECONDS = 1
_NO_DNS = "outbound DNS is not allowed"
_ADDRESS_BYTES: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class Gateway:
    def __init__(
        self,
        policy: NetworkPolicy,
        environ: Mapping[str, str],
        folders: Collection[Path],
        api_url: str,
    ) -> None:
        upstream = Upstream.of(environ)
        self._dns = dns.Resolver(forwards=policy.allows_public, has_proxy=bool(upstream))
        self._router = Router(policy, upstream, api_url, self._dns.names)
        self._folders, self._relay = folders, urlsplit(environ.get("API_URL", "")).netloc
        # The inodes of the sockets that commands got from us, for TCP and for UDP.
        self._swapped: deque[int] = deque(maxlen=4096)
        self._udp: deque[int] = deque(maxlen=4096)
        self._held, self._carried, self._resolving = map(
            threading.Semaphore, (_MOST_HELD, _MOST_CARRIED, _MOST_UDP)
        )

    def take(self, held: Held, record: Record) -> None:
        if held.name == "sendto" and held.inode not in self._udp:
            held.resume()  # No other socket that a command can have sends to a given IP address.
        elif not start(self._held, partial(self._serve_call, held, record), SECONDS):
            held.answer(errno.EAGAIN)

    def _serve_call(self, held: Held, record: Record) -> None:
        error: int | None = errno.EACCES
        try:
            error = self._open_udp(held) if held.name == "socket" else self._connect(held, record)
        except Refused as refusal:
            record(refusal.outcome)  # Before the answer, after which the tool may exit.
        except OSError as failure:
            error = failure.errno or errno.ETIMEDOUT
        finally:
            if error == 0 and held.name == "sendto":
                held.resume()
            elif error is not None:
                held.answer(error)

    def _open_udp(self, held: Held) -> int | None:
        """Answer a call for a UDP socket with a stand-in, or else return an errno.

        A real one could send anywhere. This one keeps the bounds of messages as UDP does, but all
        that is sent on it reaches our resolver, whatever address is given.
        """
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            if not start(self._resolving, partial(self._dns.serve_datagrams, ours)):
                ours.close()
                return errno.EMFILE
            self._udp.append(os.fstat(theirs.fileno()).st_ino)
            held.return_socket(theirs)
        return None

    def _connect(self, held: Held, record: Record) -> int:
        """Carry out a held `connect`, or judge a `sendto`. Return its errno, or 0 for success."""
        try:
            raw, inode = held.read(), held.inode
        except PermissionError:
            raise Refused("an unknown address", "the process's memory cannot be read") from None
        family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4])
        address = address_of(raw[_ADDRESS_BYTES.get(family, slice(0))])
        if held.name == "sendto" or inode in self._udp:
            # This goes unrecorded, as resolvers connect to each answer only to sort them.
            return 0 if address and self._is_resolver(address, port) else errno.EACCES
        # Some clients call `connect` again to learn the result of the first call.
        if inode in self._swapped and (error := _progress(inode)):
            return error
        if family == socket.AF_UNIX:
            return self._connect_unix(held, raw[2:])
        return self._connect_tcp(held, record, address, port) if address else errno.EAFNOSUPPORT

    def _is_resolver(self, address: Address, port: int) -> bool:
        """Whether our resolver answers in place of this one: the machine's, or a public one."""
        return port == dns.PORT and (address in self._dns.servers or scope_of(address) == "public")

    def _connect_tcp(self, held: Held, record: Record, address: Address, port: int) -> int:
        router, stay = self._router, partial(self._stay, held, record)
        if self._is_resolver(address, port):
            return stay(self._dns.serve_stream)
        if port == dns.PORT:
            raise Refused(destination(address, port), _NO_DNS)
        if (address, port) == PROXY:
            return stay(partial(self._serve_proxy, record))
        if name := self._dns.placeholders.get(address):
            if not router.policy.may_resolve(name, port):
                raise Refused(destination(name, port))
            return stay(lambda tool: router.carry(tool, router.to_host(name, port), record))
        if destination(address, port) != self._relay:
            route = router.to_address(address, port)
            if route.rule.name or address not in route.addresses:
                return stay(lambda tool: router.carry(tool, route, record))
            record(route.allowed)
        return self._connect_directly(held, address, port)

    def _connect_directly(self, held: Held, address: Address, port: int) -> int:
        with streams.socket_for(address) as direct:
            seconds = SECONDS if held.is_blocking else 0
            error = streams.connect(direct, (address, port), seconds, held.is_pending)
            if error == errno.EINPROGRESS and held.is_blocking:
                return errno.ETIMEDOUT
            if error in (0, errno.EINPROGRESS):
                self._swap(held, direct)
        return error if error or held.is_blocking else errno.EINPROGRESS

    def _swap(self, held: Held, connection: socket.socket) -> None:
        self._swapped.append(os.fstat(connection.fileno()).st_ino)
        held.swap_in(connection)

    def _stay(self, held: Held, record: Record, serve: Callable[[socket.socket], None]) -> int:
        """Connect the tool to a loopback socket, and run `serve` on the other end in a thread.

        The call completes at once, so a slow server cannot stall the tool's event loop.
        """

        def work() -> None:
            with ours:
                try:
                    serve(ours)
                except Refused as refusal:
                    record(refusal.outcome)

        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname(), SECONDS) as theirs,
        ):
            ours, peer = server.accept()
            # Another process may have connected to this port first.
            if peer != theirs.getsockname() or not start(self._carried, work, _SLOT_SECONDS):
                ours.close()
                raise Refused("an unknown host", "too many connections are open", "failed")
            self._swap(held, theirs)
        return 0 if held.is_blocking else errno.EINPROGRESS

    def _connect_unix(self, held: Held, raw: bytes) -> int:
        """Connect to a Unix socket, if a tool started its server.

        Other servers are refused, because the gateway connects with the entrypoint's own rights.
        """
        if not (path := os.fsdecode(raw.partition(b"\0")[0])):
            raise Refused("an abstract Unix socket", "it may be outside the sandbox")
        inside = f"root{path}" if path.startswith("/") else f"cwd/{path}"
        file = os.open(f"/proc/{held.pid}/{inside.removeprefix('root/proc/self/')}", os.O_PATH)
        try:
            real = Path(os.readlink(opened := f"/proc/self/fd/{file}"))
            outside = Refused(f"unix:{ascii(str(real))[1:-1]}", "it is outside the sandbox")
            if not any(map(real.is_relative_to, self._folders)):
                raise outside
            for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
                with socket.socket(socket.AF_UNIX, kind) as connection:
                    connection.setblocking(held.is_blocking)
                    if not (error := connection.connect_ex(opened)):
                        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                        if not descends_from_us(struct.unpack("3i", peer)[0]):
                            raise outside
                        held.swap_in(connection)
                if error != errno.EPROTOTYPE:
                    break
            return error
        finally:
            os.close(file)

    def _serve_proxy(self, record: Record, tool: socket.socket) -> None:
        head = read_head(tool)
        try:
            request = protocols.proxy_request(head)
        except ValueError:
            raise Refused("the proxy", "it takes only CONNECT and http:// requests") from None
        try:
            target = destination(
                name_of(request.host) or address_of(request.host) or "", request.port
            )
            if request.head is None:
                raise Refused(
                    target, "this client must not use the proxy: unset https_proxy", "failed"
                )
            if request.port == dns.PORT:
                raise Refused(target, _NO_DNS)
            route = self._router.to_host(request.host, request.port)
        except Refused as refusal:
            record(refusal.outcome)
            status = (
                b"403 Forbidden" if refusal.outcome.verdict == "refused" else b"502 Bad Gateway"
            )
            tool.sendall(b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
            return
        if not request.head:
            tool.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        self._router.carry(tool, route, record, request.head)


def _progress(inode: int) -> int:
    """Return EISCONN for a connected socket, EALREADY for a connecting one, 0 for a failed one."""
    states = (row[3] for row in streams.tcp_sockets() if row[9] == str(inode))
    return next((errno.EALREADY if state == "02" else errno.EISCONN for state in states), 0)
