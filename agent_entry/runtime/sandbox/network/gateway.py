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

from agent_entry.runtime.network_policy import (
    Address,
    NetworkPolicy,
    address_of,
    destination,
    name_of,
)
from agent_entry.runtime.sandbox.network import dns, protocols, streams, udp
from agent_entry.runtime.sandbox.network.listener import PROXY, HeldCall, ip_and_port, start
from agent_entry.runtime.sandbox.network.routes import Record, Refused, Router
from agent_entry.runtime.sandbox.network.streams import SECONDS, Upstream, read_head
from agent_entry.runtime.sandbox.processes import descends_from_us

_MOST_HELD, _MOST_CARRIED = 64, 128
# Long enough for the connections of tools that have just left to end.
_SLOT_SECONDS = 1
_NO_DNS = "outbound DNS is not allowed"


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
        self._udp = udp.StandIns(self._dns)
        self._swapped: deque[int] = deque(maxlen=4096)
        self._held, self._carried = map(threading.Semaphore, (_MOST_HELD, _MOST_CARRIED))

    def take(self, held: HeldCall, record: Record) -> None:
        if not start(self._held, partial(self._serve_call, held, record), SECONDS):
            held.answer(errno.EAGAIN)

    def _serve_call(self, held: HeldCall, record: Record) -> None:
        error = errno.EACCES
        try:
            if held.name == "socket":
                self._udp.open(held)
            elif stand_in := self._udp.by_inode.get(held.inode):
                stand_in.imitate(held)
            elif held.name == "connect":
                error = self._connect(held, record)
            else:  # Another kind of descriptor has a number that we use for UDP.
                held.resume()
        except Refused as refusal:
            record(refusal.outcome)  # Before the answer, after which the tool may exit.
        except OSError as failure:
            error = failure.errno or errno.ETIMEDOUT
        finally:
            held.answer(error)  # The kernel ignores this if the call has had its answer.

    def _connect(self, held: HeldCall, record: Record) -> int:
        """Carry out a held `connect` call, and return its errno, or 0 for success."""
        try:
            raw = held.read_address()
        except PermissionError:
            raise Refused("an unknown address", "the process's memory cannot be read") from None
        # Some clients call `connect` again to learn the result of the first call.
        if (inode := held.inode) in self._swapped and (error := _progress(inode)):
            return error
        if int.from_bytes(raw[:2], sys.byteorder) == socket.AF_UNIX:
            return self._connect_unix(held, raw[2:])
        address, port = ip_and_port(raw)
        return self._connect_tcp(held, record, address, port) if address else errno.EAFNOSUPPORT

    def _connect_tcp(self, held: HeldCall, record: Record, address: Address, port: int) -> int:
        router, stay = self._router, partial(self._stay, held, record)
        if self._dns.stands_in_for(address, port):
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

    def _connect_directly(self, held: HeldCall, address: Address, port: int) -> int:
        with streams.socket_for(address) as direct:
            seconds = SECONDS if held.is_blocking else 0
            error = streams.connect(direct, (address, port), seconds, held.is_pending)
            if error == errno.EINPROGRESS and held.is_blocking:
                return errno.ETIMEDOUT
            if error in (0, errno.EINPROGRESS):
                self._swap(held, direct)
        return error if error or held.is_blocking else errno.EINPROGRESS

    def _swap(self, held: HeldCall, connection: socket.socket) -> None:
        self._swapped.append(os.fstat(connection.fileno()).st_ino)
        held.swap_in(connection)

    def _stay(self, held: HeldCall, record: Record, serve: Callable[[socket.socket], None]) -> int:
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

    def _connect_unix(self, held: HeldCall, raw: bytes) -> int:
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
