"""Resolve a name or address to an allowed server, and relay bytes between it and the tool."""

import errno
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from agent_entry.runtime.network_policy import (
    TLS_PORT,
    Address,
    NetworkPolicy,
    Rule,
    address_of,
    destination,
    name_of,
    scope_of,
)
from agent_entry.runtime.sandbox.network import protocols, streams
from agent_entry.runtime.sandbox.network.streams import Upstream, read

Verdict = Literal["allowed", "refused", "failed"]

_DIAL_SECONDS = 10
_WEB_PORTS = (80, TLS_PORT)


class ConnectResult(NamedTuple):
    destination: str
    verdict: Verdict
    # The rule that allowed the connection, or why it was not made.
    reason: str


class Refused(OSError):
    def __init__(
        self, target: str, reason: str = "not listed", verdict: Verdict = "refused"
    ) -> None:
        super().__init__(errno.EACCES, reason)
        self.outcome = ConnectResult(target, verdict, reason)


class Route(NamedTuple):
    host: str
    port: int
    # Empty if the route goes through the operator's proxy.
    addresses: list[Address]
    rule: Rule

    @property
    def allowed(self) -> ConnectResult:
        return ConnectResult(destination(self.host, self.port), "allowed", self.rule.text)


Record = Callable[[ConnectResult], None]


class HostPort:
    """The port of the host's API, which commands may reach only through the relay."""

    def __init__(self, api_url: str, policy: NetworkPolicy) -> None:
        self._name, self._port, self._policy = "", 0, policy
        with suppress(ValueError):
            url = urlsplit(api_url)
            self._name, self._port = (
                url.hostname or "",
                url.port or _WEB_PORTS[url.scheme == "https"],
            )

    def check(self, route: Route) -> Route:
        """Return `route`, or raise `Refused` if it may lead to the host's API."""
        if route.port == self._port and self._name:
            leads_there = (self._is_host(one, route.host) for one in route.addresses)
            if route.host == self._name or any(leads_there):
                raise Refused(route.allowed.destination, "it is the host's port: use mrctl")
        return route

    def _is_host(self, address: Address, name: str) -> bool:
        if address in self._addresses:
            return True
        if _is_ours(address):  # It is the host's too if we share the host's network.
            return any(map(_is_ours, self._addresses))
        # The host listens on all its addresses, and a container does not know them.
        listed = NetworkPolicy(
            tuple(rule for rule in self._policy.rules if rule.port == self._port)
        )
        return self._port not in _WEB_PORTS and not listed.for_resolved(name, address, self._port)

    @cached_property
    def _addresses(self) -> list[Address]:
        return _resolve(self._name)


class Router:
    def __init__(
        self,
        policy: NetworkPolicy,
        upstream: Upstream | None,
        api_url: str,
        learned: Mapping[Address, str],
    ) -> None:
        """`learned` gives the name for which a command was told an address."""
        self.policy, self._upstream, self._host_port = policy, upstream, HostPort(api_url, policy)
        self._hosts, self._learned = _hosts_file(), learned

    def to_address(self, address: Address, port: int) -> Route:
        """Return the route to an IP address, or raise `Refused`.

        Rules for names apply too, because a command may have resolved the name itself.
        """
        learned = self._learned.get(address, "")
        if rule := self.policy.for_address(address, port):
            if learned and self._upstream and self._upstream.serves(learned, port):
                return self._host_port.check(self._to_name(learned, port))
            return self._host_port.check(Route(learned or str(address), port, [address], rule))
        for name in self._names_of(address, port):
            if rule := self.policy.for_resolved(name, address, port):
                return self._host_port.check(Route(name, port, [address], rule))
        if learned:
            raise Refused(destination(learned, port), f"its address is {scope_of(address)}")
        raise Refused(destination(self._hosts.get(address, [address])[0], port))

    def _names_of(self, address: Address, port: int) -> Iterator[str]:
        yield from self._hosts.get(address, ())
        if learned := self._learned.get(address):
            yield learned
            # The command may have asked for a listed name with a search domain added.
            short = (rule.name for rule in self.policy.rules if learned.startswith(f"{rule.name}."))
            yield from (name for name in short if address in _resolve(name))

    def to_host(self, host: str, port: int) -> Route:
        """Return the route to a host, or raise `Refused`.

        The policy is checked before any DNS lookup. The name is then resolved once, and the route
        uses the addresses that were checked.
        """
        name = name_of(host)
        known = (address for address, names in self._hosts.items() if name in names)
        if address := address_of(host) or next(known, None):
            return self.to_address(address, port)
        return self._host_port.check(self._to_name(name, port))

    def _to_name(self, name: str, port: int) -> Route:
        policy = self.policy
        target = destination(name or "a malformed name", port)
        if not (name and policy.may_resolve(name, port)):
            raise Refused(target)
        is_proxied = self._upstream and self._upstream.serves(name, port)
        if is_proxied and (rule := policy.for_name(name, port)):
            return Route(name, port, [], rule)
        if not (addresses := _resolve(name)):
            if is_proxied:  # Where the proxy is the only way out, it alone can resolve names.
                return Route(name, port, [], Rule("public"))
            raise Refused(target, "its name does not resolve", "failed")
        rules = {one: rule for one in addresses if (rule := policy.for_resolved(name, one, port))}
        if not rules:
            scopes = " or ".join(sorted(set(map(scope_of, addresses))))
            raise Refused(target, f"its address is {scopes}")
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
        with self._dial(route, partial(streams.is_attended, tool)) as server:
            record(route.allowed)
            for end in (tool, server):
                end.settimeout(None)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

            (
                back := threading.Thread(target=streams.download, args=(server, tool), daemon=True)
            ).start()
            try:
                # On other ports the server may speak first, so the hello is read only now.
                if head := head or (self._hello(tool, route) if route.rule.name else b""):
                    server.sendall(head)
                streams.pump(tool, server)
                back.join(streams.POLL_SECONDS)
                # A server need not ever close.
                while back.is_alive() and streams.is_attended(tool):
                    back.join(streams.POLL_SECONDS)
            except Refused as refusal:
                record(refusal.outcome)
            finally:
                if back.is_alive():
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

    def _dial(self, route: Route, wanted: Callable[[], bool]) -> socket.socket:
        cause = "no answer"
        if self._upstream and not route.addresses:
            try:
                return self._upstream.tunnel(route.host, route.port)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", "") or cause
        for address in route.addresses:
            with suppress(OSError):  # The kernel may lack IPv6.
                server = streams.socket_for(address)
                if not (
                    code := streams.connect(server, (address, route.port), _DIAL_SECONDS, wanted)
                ):
                    return server
                server.close()
                cause = "no answer" if code == errno.EINPROGRESS else os.strerror(code)
        raise Refused(route.allowed.destination, cause.lower(), "failed")


def _resolve(name: str) -> list[Address]:
    with suppress(OSError, ValueError):
        answers = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        return list(filter(None, (address_of(str(answer[4][0])) for answer in answers)))
    return []


def _is_ours(address: Address) -> bool:
    with suppress(OSError), streams.socket_for(address) as probe:
        probe.bind((str(address), 0))
        return True
    return False


def _hosts_file() -> dict[Address, list[str]]:
    names: dict[Address, list[str]] = {}
    with suppress(OSError):
        for line in Path("/etc/hosts").read_text(errors="replace").splitlines():
            first, *others = line.partition("#")[0].split() or [""]
            if (address := address_of(first)) and (
                valid := list(filter(None, map(name_of, others)))
            ):
                names.setdefault(address, []).extend(valid)
    return names
