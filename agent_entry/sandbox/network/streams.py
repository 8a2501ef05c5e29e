"""Read from TCP connections, copy between them, and tunnel through the operator's proxy."""

import base64
import errno
import fcntl
import os
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from threading import Event
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from agent_entry.errors import EntryError
from agent_entry.network_policy import TLS_PORT, destination

# The timeout for connecting, and for a tool to send its request.
SECONDS = 30

_MOST_HEAD_BYTES = 64 * 1024
_BULK_BYTES, _PIPE_BYTES = 32 * 1024, 1024 * 1024


class Upstream(NamedTuple):
    """The operator's own HTTPS_PROXY, which may be the only way out."""

    address: tuple[str, int]
    headers: bytes
    exceptions: list[str]

    @staticmethod
    def of(environ: Mapping[str, str]) -> "Upstream | None":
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
        raise EntryError("With AGENT_NETWORK, HTTPS_PROXY must be an http:// address. Correct it.")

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


def pump(source: socket.socket, sink: socket.socket, heard: Event | None = None) -> None:
    """Copy `source` to `sink` until EOF. The data is spliced through a pipe, to avoid copies."""
    how = socket.SHUT_RDWR
    with suppress(OSError), ExitStack() as pipe:
        for end in (ends := os.pipe()):
            pipe.callback(os.close, end)
        is_large = False
        while size := os.splice(source.fileno(), ends[1], _PIPE_BYTES):
            # Pipe memory is limited per user, so only a bulk transfer gets a large pipe.
            if not is_large and (is_large := size > _BULK_BYTES):
                with suppress(OSError):
                    fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            if heard:
                heard.set()
            while size:
                size -= os.splice(ends[0], sink.fileno(), size)
        how = socket.SHUT_WR
    with suppress(OSError):
        sink.shutdown(how)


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
