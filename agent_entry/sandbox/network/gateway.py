"""Make a command's connections for it, where the policy allows them."""

import errno
import os
import select
import socket
import struct
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from agent_entry.network_policy import (
    Address,
    NetworkPolicy,
    address_of,
    destination,
    name_of,
)
from agent_entry.sandbox.network import protocols
from agent_entry.sandbox.network.listener import PROXY, Held, start
from agent_entry.sandbox.network.routes import Record, Refused, Router
from agent_entry.sandbox.network.streams import SECONDS, Upstream, read, read_head
from agent_entry.sandbox.processes import descends_from_us

_MOST_HELD, _MOST_CARRIED, _MOST_NAMES = 64, 128, 10_000
_DNS_PORT = 53
_ADDRESS_BYTES: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class Gateway:
    def __init__(
        self,
        policy: NetworkPolicy,
        environ: Mapping[str, str],
        folders: Collection[Path],
        api_socket: str,
    ) -> None:
        self._router = Router(policy, Upstream.of(environ))
        self._folders, self._api_socket = folders, api_socket
        self._stand_ins: dict[str, IPv4Address] = {}
        self._names: dict[Address, str] = {}
        self._swapped: deque[int] = deque(maxlen=4096)
        self._lock = threading.Lock()
        self._held, self._carried = map(threading.Semaphore, (_MOST_HELD, _MOST_CARRIED))

    def take(self, held: Held, record: Record) -> None:
        if not start(self._held, partial(self._serve_call, held, record), SECONDS):
            held.answer(errno.EAGAIN)

    def _serve_call(self, held: Held, record: Record) -> None:
        error = errno.EACCES
        try:
            error = self._connect(held, record)
        except Refused as refusal:
            record(refusal.outcome)  # Before the answer, after which the tool may exit.
        except OSError as failure:
            error = failure.errno or errno.ETIMEDOUT
        finally:
            held.answer(error)

    def _connect(self, held: Held, record: Record) -> int:
        """Carry out a held `connect` call, and return its errno, or 0 for success."""
        try:
            raw = held.read()
        except PermissionError:
            raise Refused("an unknown address", "the process's memory cannot be read") from None
        # Some clients call `connect` again to learn the result of the first call.
        if held.inode in self._swapped and (error := _progress(held.inode)):
            return error
        if (family := int.from_bytes(raw[:2], sys.byteorder)) == socket.AF_UNIX:
            return self._connect_unix(held, raw[2:])
        if not (address := address_of(raw[_ADDRESS_BYTES.get(family, slice(0))])):
            return errno.EAFNOSUPPORT
        return self._connect_tcp(held, record, address, int.from_bytes(raw[2:4]))

    def _connect_tcp(self, held: Held, record: Record, address: Address, port: int) -> int:
        router, stay = self._router, partial(self._stay, held, record)
        if port == _DNS_PORT:
            return stay(self._serve_dns)
        if (address, port) == PROXY:
            return stay(partial(self._serve_proxy, record))
        if name := self._names.get(address):
            if not router.policy.may_resolve(name, port):
                raise Refused(destination(name, port))
            return stay(lambda tool: router.carry(tool, router.to_host(name, port), record))
        route = router.to_address(address, port)
        if route.rule.name:
            return stay(lambda tool: router.carry(tool, route, record))
        record(route.allowed)
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as direct:
            direct.setblocking(False)
            if (error := direct.connect_ex((str(address), port))) == errno.EINPROGRESS:
                (poll := select.poll()).register(direct, select.POLLOUT)
                if poll.poll(1000 * SECONDS if held.is_blocking else 0):
                    error = direct.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                elif held.is_blocking:
                    error = errno.ETIMEDOUT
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
            if peer != theirs.getsockname() or not start(self._carried, work):
                ours.close()
                raise Refused("an unknown host", "too many connections are open", "failed")
            self._swap(held, theirs)
        return 0 if held.is_blocking else errno.EINPROGRESS

    def _connect_unix(self, held: Held, raw: bytes) -> int:
        """Connect to a Unix socket, if a tool started its server or it is the host's API.

        Other servers are refused, because the gateway connects with the entrypoint's own rights.
        """
        if not (path := os.fsdecode(raw.partition(b"\0")[0])):
            raise Refused("an abstract Unix socket", "it may be outside the sandbox")
        inside = f"root{path}" if path.startswith("/") else f"cwd/{path}"
        file = os.open(f"/proc/{held.pid}/{inside.removeprefix('root/proc/self/')}", os.O_PATH)
        try:
            real = Path(os.readlink(opened := f"/proc/self/fd/{file}"))
            outside = Refused(f"unix:{ascii(str(real))[1:-1]}", "it is outside the sandbox")
            is_api = _is_file(file, self._api_socket)
            if not (is_api or any(map(real.is_relative_to, self._folders))):
                raise outside
            for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
                with socket.socket(socket.AF_UNIX, kind) as connection:
                    connection.setblocking(held.is_blocking)
                    if not (error := connection.connect_ex(opened)):
                        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                        if not (is_api or descends_from_us(struct.unpack("3i", peer)[0])):
                            raise outside
                        held.swap_in(connection)
                if error != errno.EPROTOTYPE:
                    break
            return error
        finally:
            os.close(file)

    def _serve_dns(self, tool: socket.socket) -> None:
        tool.settimeout(SECONDS)
        while True:
            query = read(tool, int.from_bytes(read(tool, 2)))
            answer = protocols.dns_answer(query, self._stand_in)
            tool.sendall(len(answer).to_bytes(2) + answer)

    def _stand_in(self, name: str) -> IPv4Address | None:
        """Return the placeholder IP address for a name, or None if there are too many names.

        A name that is not allowed gets one too, so that the refusal can report the name.
        """
        with self._lock:
            if name not in self._stand_ins and len(self._names) < _MOST_NAMES:
                self._stand_ins[name] = address = PROXY[0] + 1 + len(self._names)
                self._names[address] = name
            return self._stand_ins.get(name)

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
            if request.port == _DNS_PORT:
                raise Refused(target, "outbound DNS is not allowed")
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


def _is_file(descriptor: int, path: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    return False


def _progress(inode: int) -> int:
    """Return EISCONN for a connected socket, EALREADY for a connecting one, 0 for a failed one."""
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()):
            if row[9:10] == [str(inode)]:
                return errno.EALREADY if row[3] == "02" else errno.EISCONN
    return 0
