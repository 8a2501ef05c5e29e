"""Parse just enough DNS, TLS and HTTP to learn a host name. Bad input always raises ValueError."""

import re
import struct
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import NamedTuple

from agent_entry.runtime.network_policy import Address, address_of, name_of, split_port

TLS_START = b"\x16\3"

_TYPE_A_IN, _TYPE_AAAA_IN = b"\0\1\0\1", b"\0\x1c\0\1"
_REQUEST_LINE = rb"CONNECT (\S+) HTTP/1\.\d|(\w+) (?i:https?)://([^\s/?#]+)(\S*) (HTTP/1\.\d)"
_OF_THE_CONNECTION = rb"(?i)(proxy-[\w-]+|connection|keep-alive):"


class ProxyRequest(NamedTuple):
    host: str
    port: int
    # The request to send on. Empty for a tunnel, and None if we are asked to speak TLS ourselves.
    head: bytes | None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError("it is cut short")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def field(self, width: int) -> bytes:
        """Read a field that is prefixed with its length, which takes `width` bytes."""
        return self.take(int.from_bytes(self.take(width)))


def _question(message: bytes) -> tuple[str, bytes, _Reader]:
    """Return the name and the kind of record that a DNS message asks for, and what follows."""
    reader = _Reader(message)
    if reader.take(12)[4:6] != b"\0\1":
        raise ValueError("it has no single question")
    labels = list(iter(lambda: reader.field(1), b""))
    return name_of(b".".join(labels).decode("latin-1")), reader.take(4), reader


def dns_name(query: bytes) -> str:
    """Return the name in an ordinary DNS query. An update or a zone transfer is an error."""
    name, kind, _ = _question(query)
    if query[2] & 0xF8 or kind[:2] in (b"\0\xfb", b"\0\xfc"):
        raise ValueError("it is no ordinary query")
    return name


def dns_addresses(answer: bytes) -> list[Address]:
    reader, found = _question(answer)[2], []
    for _ in range(int.from_bytes(answer[6:8])):
        # A name is labels, which end in an empty one or in a pointer of two bytes.
        while 0 < (size := reader.take(1)[0]) < 0xC0:
            reader.take(size)
        reader.take(1 if size else 0)
        kind, _lifetime, content = reader.take(4), reader.take(4), reader.field(2)
        if kind in (_TYPE_A_IN, _TYPE_AAAA_IN) and (address := address_of(content)):
            found.append(address)
    return found


def dns_answer(query: bytes, stand_in: Callable[[str], IPv4Address | None]) -> bytes:
    """Build the response to a DNS query. A name has one IPv4 address, and no other record."""
    name, kind, reader = _question(query)
    address = stand_in(name) if name and kind == _TYPE_A_IN else None
    no_such_name = 0 if address or (name and kind != _TYPE_A_IN) else 3
    counts = struct.pack(">5H", 0x8180 | no_such_name, 1, bool(address), 0, 0)
    question = query[12 : len(query) - len(reader.rest)]
    record = b"\xc0\x0c" + kind + struct.pack(">IH", 60, 4) + address.packed if address else b""
    return query[:2] + counts + question + record


def server_name(record: bytes) -> str:
    """Return the server name (SNI) of a ClientHello that is whole in one record, or "" if none."""
    reader = _Reader(record)
    if reader.take(3)[:2] != TLS_START or (reader := _Reader(reader.field(2))).take(1) != b"\1":
        raise ValueError("it is no hello")
    hello = _Reader(reader.field(3))
    hello.take(34)
    for width in (1, 2, 1):  # The session, the ciphers and the compression methods.
        hello.field(width)
    extensions, names = _Reader(hello.field(2) if hello.rest else b""), []
    while extensions.rest:
        kind, content = extensions.take(2), extensions.field(2)
        listed = _Reader(_Reader(content).field(2) if kind == b"\0\0" else b"")
        while listed.rest:
            listed.take(1)
            names.append(name_of(listed.field(2).decode("latin-1")))
    # With several names, a server might use a different one than we checked.
    if names[1:] or "" in names:
        raise ValueError("it has no single name")
    return "".join(names)


def proxy_request(head: bytes) -> ProxyRequest:
    first, *headers = head.rstrip(b"\r\n").split(b"\r\n")
    if not (line := re.fullmatch(_REQUEST_LINE, first)):
        raise ValueError("it is neither CONNECT nor a request for an http:// address")
    host, port = split_port((line[1] or line[3]).decode("latin-1"))
    if line[1]:
        return ProxyRequest(host, port or 443, b"")
    if first.split()[1].lower().startswith(b"https"):
        return ProxyRequest(host, port or 443, None)
    target = line[4] if line[4].startswith(b"/") else b"/" + line[4]
    kept = [header for header in headers if not re.match(_OF_THE_CONNECTION, header)]
    # With keep-alive, the client's next request would go to this host, even if meant for another.
    upgrades = any(re.match(rb"(?i)upgrade:\s*(?!h2c)\S", header) for header in headers)
    connection = b"Connection: Upgrade" if upgrades else b"Connection: close"
    lines = [b" ".join((line[2], target, line[5])), *kept, connection, b"", b""]
    return ProxyRequest(host, port or 80, b"\r\n".join(lines))
