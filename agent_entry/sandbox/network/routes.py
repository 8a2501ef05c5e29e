"""Resolve a name or address to an allowed server, and relay bytes between it and the tool."""

import errno
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from agent_entry.network_policy import (
    TLS_PORT,
    Address,
    NetworkPolicy,
    Rule,
    address_of,
    destination,
    name_of,
    scope_of,
)
from agent_entry.sandbox.network import protocols
from agent_entry.sandbox.network.streams import SECONDS, Upstream, pump, read

Verdict = Literal["allowed", "refused", "failed"]

_DIAL_SECONDS = 10


class Outcome(NamedTuple):
    destination: str
    verdict: Verdict
    # The rule that allowed the connection, or why it was not made.
    reason: str


class Refused(OSError):
    def __init__(
        self, target: str, reason: str = "not listed", verdict: Verdict = "refused"
    ) -> None:
        super().__init__(errno.EACCES, reason)
        self.outcome = Outcome(target, verdict, reason)


class Route(NamedTuple):
    host: str
    port: int
    # Empty if the route goes through the operator's proxy.
    addresses: list[Address]
    rule: Rule

    @property
    def allowed(self) -> Outcome:
        return Outcome(destination(self.host, self.port), "allowed", self.rule.text)


Record = Callable[[Outcome], None]


class Router:
    def __init__(self, policy: NetworkPolicy, upstream: Upstream | None) -> None:
        self.policy, self._upstream, self._hosts = policy, upstream, _hosts_file()

    def to_address(self, address: Address, port: int) -> Route:
        """Return the route to an IP address, or raise `Refused`.

        Rules for names apply too, because a name from /etc/hosts arrives here as its address.
        """
        if rule := self.policy.for_address(address, port):
            return Route(str(address), port, [address], rule)
        names = self._hosts.get(address, [])
        for name in names:
            if rule := self.policy.for_resolved(name, address, port):
                return Route(name, port, [address], rule)
        raise Refused(destination(names[0] if names else address, port))

    def to_host(self, host: str, port: int) -> Route:
        """Return the route to a host, or raise `Refused`.

        The policy is checked before any DNS lookup. The name is then resolved once, and the route
        uses the addresses that were checked.
        """
        name, policy = name_of(host), self.policy
        known = (address for address, names in self._hosts.items() if name in names)
        if address := address_of(host) or next(known, None):
            return self.to_address(address, port)
        target = destination(name or "a malformed name", port)
        if not (name and policy.may_resolve(name, port)):
            raise Refused(target)
        is_proxied = self._upstream and self._upstream.serves(name, port)
        if is_proxied and (rule := policy.for_name(name, port)):
            return Route(name, port, [], rule)
        try:
            answers = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
        except OSError:
            if is_proxied:  # Where the proxy is the only way out, it alone can resolve names.
                return Route(name, port, [], Rule("public"))
            raise Refused(target, "its name does not resolve", "failed") from None
        addresses = list(filter(None, (address_of(str(answer[4][0])) for answer in answers)))
        rules = {one: rule for one in addresses if (rule := policy.for_resolved(name, one, port))}
        if not rules:
            scopes = " or ".join(sorted(set(map(scope_of, addresses))))
            raise Refused(target, f"its address is {scopes or 'unusable'}")
        # Prefer a rule by name: if an address needs one, the TLS hello must be checked.
        rule = max(rules.values(), key=lambda rule: rule.name)
        is_proxied = is_proxied and {"public"} == set(map(scope_of, addresses))
        # IPv4 first, as a container's route for IPv6 often leads nowhere.
        return Route(
            name, port, [] if is_proxied else sorted(rules, key=lambda one: one.version), rule
        )

    def carry(self, tool: socket.socket, route: Route, record: Record, head: bytes = b"") -> None:
        """Connect to the route's server, and relay bytes both ways until the connection ends.

        `head` is the head of an HTTP request that came through our proxy.
        """
        if route.port == TLS_PORT and route.rule.name:
            if head:
                raise Refused(route.allowed.destination, "it is not TLS")
            head = self._hello(tool, route)
        with self._dial(route) as server:
            record(route.allowed)
            for end in (tool, server):
                end.settimeout(None)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            heard = threading.Event()
            (back := threading.Thread(target=pump, args=(server, tool, heard), daemon=True)).start()
            try:
                # On other ports the server may speak first, so the hello is read only now.
                server.sendall(head or (self._hello(tool, route) if route.rule.name else b""))
                pump(tool, server)
                # The tool may have gone for good, and a server need not ever close.
                back.join(SECONDS)
                while back.is_alive() and heard.is_set():
                    heard.clear()
                    back.join(SECONDS)
            except Refused as refusal:
                record(refusal.outcome)
            finally:
                for end in (server, tool):
                    with suppress(OSError):
                        end.shutdown(socket.SHUT_RDWR)
                back.join()

    def _hello(self, tool: socket.socket, route: Route) -> bytes:
        """Check that the tool's TLS hello names an allowed host, and return the bytes read.

        The check is needed because many sites share an address. On port 443 a hello is required.
        """
        must_be_tls, first = route.port == TLS_PORT, tool.recv(1, socket.MSG_PEEK)
        if must_be_tls and not first:  # A browser opens connections that it never uses.
            raise OSError(errno.ENOTCONN, "the tool has hung up")
        if first == protocols.TLS_START[:1]:
            first = tool.recv(2, socket.MSG_PEEK | socket.MSG_WAITALL)
        if first != protocols.TLS_START and not must_be_tls:
            return b""
        try:
            record = read(tool, 5) if first == protocols.TLS_START else b""
            name = protocols.server_name(record := record + read(tool, int.from_bytes(record[3:])))
        except ValueError:
            raise Refused(route.allowed.destination, "it is not TLS") from None
        if not self.policy.for_name(name, route.port) and (name or must_be_tls):
            target = destination(name or route.host, route.port)
            raise Refused(target, "its TLS hello names no listed host")
        return record

    def _dial(self, route: Route) -> socket.socket:
        cause = ""
        for address in list(map(str, route.addresses)) or [""]:
            try:
                if address or not self._upstream:
                    return socket.create_connection((address, route.port), _DIAL_SECONDS)
                return self._upstream.tunnel(route.host, route.port)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", "") or "no answer"
        raise Refused(route.allowed.destination, cause.lower(), "failed")


def _hosts_file() -> dict[Address, list[str]]:
    names: dict[Address, list[str]] = {}
    with suppress(OSError):
        for line in Path("/etc/hosts").read_text(errors="replace").splitlines():
            first, *others = line.partition("#")[0].split() or [""]
            if address := address_of(first):
                names.setdefault(address, []).extend(filter(None, map(name_of, others)))
    return names
