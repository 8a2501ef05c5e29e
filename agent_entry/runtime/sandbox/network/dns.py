"""Answer the DNS queries of commands, and remember which name each address belongs to.

Under `public` a query goes to the machine's own resolver. Under a list of names none may leave, as
a query can carry data, and so each name gets a placeholder address.
"""

import re
import socket
import threading
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

from agent_entry.runtime.network_policy import Address, address_of, scope_of
from agent_entry.runtime.sandbox.network import protocols
from agent_entry.runtime.sandbox.network.listener import PROXY
from agent_entry.runtime.sandbox.network.streams import SECONDS, read

PORT = 53

_MOST_NAMES, _MOST_BYTES = 10_000, 65_535
_SERVER_SECONDS = 2
_TRUNCATED, _SERVER_FAILURE = 0x02, b"\x81\x82"


class Resolver:
    def __init__(self, *, forwards: bool, has_proxy: bool) -> None:
        """With `has_proxy`, the operator's proxy may know names that the machine cannot resolve."""
        self._servers = _servers()
        # The name behind each placeholder, and the name last asked for each real address.
        self.placeholders: dict[Address, str] = {}
        self.names: dict[Address, str] = {}
        self._forwards, self._has_proxy = forwards, has_proxy
        self._by_name: dict[str, IPv4Address] = {}
        self._lock = threading.Lock()

    def serve_stream(self, tool: socket.socket) -> None:
        tool.settimeout(SECONDS)
        while True:
            tool.sendall(_framed(self.answer(_read_framed(tool), whole=True)))

    def stands_in_for(self, address: Address | None, port: int) -> bool:
        """Whether we answer in place of this server: one of the machine's, or any public one."""
        if address is None or port != PORT:
            return False
        return address in self._servers or scope_of(address) == "public"

    def answer(self, query: bytes, *, whole: bool) -> bytes:
        """Return the answer to a query. Unless it must be `whole`, it may be marked truncated."""
        if not (self._forwards and (name := protocols.dns_name(query))):
            return protocols.dns_answer(query, self._placeholder)
        answer = self._forward(query, whole=whole)
        if self._has_proxy and answer[3] & 0xF:
            return protocols.dns_answer(query, self._placeholder)
        if len(self.names) < _MOST_NAMES:
            with suppress(ValueError):  # A truncated answer is asked for again.
                self.names |= dict.fromkeys(protocols.dns_addresses(answer), name)
        return answer

    def _forward(self, query: bytes, *, whole: bool) -> bytes:
        for server in self._servers:
            family = socket.AF_INET if server.version == 4 else socket.AF_INET6
            with suppress(OSError, ValueError), socket.socket(family, socket.SOCK_DGRAM) as udp:
                udp.settimeout(_SERVER_SECONDS)
                udp.connect((str(server), PORT))
                udp.send(query)
                if len(answer := udp.recv(_MOST_BYTES)) < 12:
                    continue
                if not (whole and answer[2] & _TRUNCATED):
                    return answer
                with socket.create_connection((str(server), PORT), _SERVER_SECONDS) as tcp:
                    tcp.sendall(_framed(query))
                    return _read_framed(tcp)
        return query[:2] + _SERVER_FAILURE + query[4:]

    def _placeholder(self, name: str) -> IPv4Address | None:
        """Return the placeholder address for a name, or None if there are too many names.

        A name that is not allowed gets one too, so that the refusal can report the name.
        """
        with self._lock:
            if name not in self._by_name and len(self._by_name) < _MOST_NAMES:
                self._by_name[name] = address = PROXY[0] + 1 + len(self._by_name)
                self.placeholders[address] = name
            return self._by_name.get(name)


def _servers() -> list[Address]:
    listed = []
    with suppress(OSError):
        text = Path("/etc/resolv.conf").read_text(errors="replace")
        listed = re.findall(r"^nameserver\s+(\S+)", text, re.MULTILINE)
    return list(filter(None, map(address_of, listed or ["127.0.0.1"])))


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(2) + message


def _read_framed(connection: socket.socket) -> bytes:
    return read(connection, int.from_bytes(read(connection, 2)))
