"""Read from TCP connections, copy between them, and tunnel through the operator's proxy."""

import base64
import errno
import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from agent_entry.runtime.network_policy import TLS_PORT, Address, destination

# The timeout for connecting, and for a tool to send its request.
SECONDS = 30
# How often a wait checks that its tool is still there.
POLL_SECONDS = 0.1

_MOST_HEAD_BYTES = 64 * 1024
_BULK_BYTES, _PIPE_BYTES = 32 * 1024, 1024 * 1024


class Upstream(NamedTuple):
    """The operator's own HTTPS_PROXY, which may be the only way out."""

    address: tuple[str, int]
    headers: bytes
    exceptions: list[str]

    @staticmethod
    def of(environ: Mapping[str, str]) -> "Upstream | None":
        """Return None if there is no proxy, or only one that we cannot use, such as SOCKS."""
        if not (given := environ.get("https_proxy") or environ.get("HTTPS_PROXY")):
            return None
        with suppress(ValueError):
            url = urlsplit(given if "://" in given else f"http://{given}")
            if url.scheme == "http" and url.hostname:
                login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode())
                headers = b"Proxy-Authorization: Basic %b\r\n" % login if url.username else b""
                direct = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).lower().split(",")
                return Upstream(
                    (url.hostname, url.port or 80),
                    headers,
                    [one.strip(" *.").removesuffix(":443") for one in direct if one.strip()],
                )
        return None

    def serves(self, host: str, port: int) -> bool:
        is_direct = any(f".{host}".endswith(f".{one}") or not one for one in self.exceptions)
        return port == TLS_PORT and not is_direct

    def tunnel(self, host: str, port: int) -> socket.socket:
        connection, target = (
            socket.create_connection(self.address, SECONDS),
            destination(host, port).encode(),
        )
        connection.sendall(
            b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (target, target, self.headers)
        )
        if read_head(connection).split()[1:2] != [b"200"]:
            connection.close()
            raise OSError(errno.EACCES, "the operator's proxy refused it")
        return connection


def connect(
    connection: socket.socket, to: tuple[Address, int], seconds: float, wanted: Callable[[], bool]
) -> int:
    """Connect, and return the errno. It is EINPROGRESS if `seconds` pass or it is not `wanted`."""
    connection.setblocking(False)
    if (error := connection.connect_ex((str(to[0]), to[1]))) != errno.EINPROGRESS:
        return error
    (poll := select.poll()).register(connection, select.POLLOUT)
    while not poll.poll(1000 * min(seconds, POLL_SECONDS)):
        if (seconds := seconds - POLL_SECONDS) <= 0 or not wanted():
            return errno.EINPROGRESS
    return connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def socket_for(address: Address) -> socket.socket:
    return socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)


def tcp_sockets() -> list[list[str]]:
    """Return the kernel's table: addresses at 1 and 2, the state at 3 and the inode at 9."""
    tables = Path("/proc/net").glob("tcp*")
    return [row.split() for table in tables for row in table.read_text().splitlines()[1:]]


def is_attended(tool: socket.socket) -> bool:
    """Whether a process still has the other end of a loopback connection open.

    The end of its data does not tell: a tool that only stops sending still waits for an answer.
    """
    with suppress(OSError):
        ports = [f"{address[1]:04X}" for address in (tool.getpeername(), tool.getsockname())]
        return any([row[1][-4:], row[2][-4:]] == ports and row[9] != "0" for row in tcp_sockets())
    return False


def download(server: socket.socket, tool: socket.socket) -> None:
    """Copy what the server sends. If it breaks off, closing `tool` resets that connection too.

    A clean end would pass half a download off as a whole one.
    """
    if not pump(server, tool):
        with suppress(OSError):
            tool.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 0))
            tool.shutdown(socket.SHUT_RD)  # This wakes the thread that reads it.


def pump(source: socket.socket, sink: socket.socket) -> bool:
    """Copy `source` to `sink`, and return whether it ended cleanly.

    The data is spliced through a pipe, to avoid copies.
    """
    with suppress(OSError), ExitStack() as pipe:
        for end in (ends := os.pipe()):
            pipe.callback(os.close, end)
        is_large = False
        while size := os.splice(source.fileno(), ends[1], _PIPE_BYTES):
            # Pipe memory is limited per user, so only a bulk transfer gets a large pipe.
            if not is_large and (is_large := size > _BULK_BYTES):
                with suppress(OSError):
                    fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while size:
                size -= os.splice(ends[0], sink.fileno(), size)
        sink.shutdown(socket.SHUT_WR)
        return True
    return False


def read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise ValueError("it is cut short")
        data += more
    return data


def read_head(connection: socket.socket) -> bytes:
    """Read an HTTP head. It is read byte by byte, so that what follows stays in the socket."""
    head = bytearray()
    while not head.endswith(b"\r\n\r\n") and len(head) < _MOST_HEAD_BYTES:
        head += read(connection, 1)
    return bytes(head)
