"""Parse AGENT_NETWORK, and decide where the agent's commands may connect. Nothing here does I/O."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal, NamedTuple, Self

from agent_entry.runtime.errors import SettingError
from agent_entry.runtime.text import lazy_regex

Address = IPv4Address | IPv6Address
Scope = Literal["local", "private", "public", "link-local", "reserved"]

TLS_PORT = 443
# The rule that every policy has.
LOCAL = "local"
MOST_ENTRIES = 1_000

# An address has the first scope that contains it. `is_global` is true for several of these ranges.
_SCOPES: dict[Scope, str] = {
    "local": "127.0.0.1 ::1",
    # Includes cloud metadata services, and Docker's DNS resolver, which would forward queries.
    "link-local": "169.254.0.0/16 fe80::/10 168.63.129.16 100.100.100.200 192.0.0.192 "
    "fd00:ec2::/32 fd20:ce::254 fd00:42::42 fd00:a9fe:a9fe::1 127.0.0.11",
    "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 127.0.0.0/8 fc00::/7 "
    "fec0::/10",
    "reserved": "0.0.0.0/8 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.51.100.0/24 "
    "203.0.113.0/24 224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20",
    # 198.18.0.0/15 counts too, as some VPNs give those addresses for public names.
    "public": "0.0.0.0/0 2000::/3",
}
_NAT64 = IPv6Network("64:ff9b::/96")
# A last label that is a number would be read as an address, as `127.1` is.
_NAME = lazy_regex(r"(?:[a-z0-9_-]{1,63}\.)*(?!(?:\d+|0x[0-9a-f]*)\Z)[a-z0-9_-]{1,63}")
_HOST_AND_PORT = lazy_regex(r"\[(.*:.*)\](?::(\d{1,5}))?|([^:]*):(\d{1,5})", re.ASCII)
_KEYWORDS = ("open", "off", "public", "private", "none", "all", "true", "false", "yes", "no", "on")
_FORMS = (
    "public, private, a name such as api.example.com or *.example.com:993, an address or a range, "
    "with no https:// and no path. To allow nothing or everything, set AGENT_NETWORK to just "
    "`off` or `open`"
)


class Rule(NamedTuple):
    """One entry of the policy. It has a name or a network, unless it is `public` or `private`."""

    text: str
    # For a wildcard, the name begins with a dot.
    name: str = ""
    network: IPv4Network | IPv6Network | None = None
    port: int | None = None


@dataclass(frozen=True)
class NetworkPolicy:
    rules: tuple[Rule, ...]

    @classmethod
    def parse(cls, variables: Mapping[str, str]) -> Self:
        """Parse the values of AGENT_NETWORK and of each AGENT_NETWORK_* variable, given by name."""
        rules = []
        for name, value in variables.items():
            entries = [] if value.strip().lower() == "off" else re.findall(r"[^,\s]+", value)
            if len(entries) > MOST_ENTRIES:
                raise SettingError(name, f"it has over {MOST_ENTRIES:,} entries")
            for number, entry in enumerate(entries, 1):
                try:
                    rules.append(_rule(entry.lower()))
                except ValueError:  # The entry is not quoted, as a URL may hold a password.
                    problem = f"entry {number} is not a destination. It should be {_FORMS}"
                    raise SettingError(name, problem) from None
        return cls(tuple(dict.fromkeys(rules)))

    @property
    def allows_public(self) -> bool:
        return Rule("public") in self.rules

    def for_address(self, address: Address, port: int) -> Rule | None:
        """Return the rule that allows this address and port regardless of host name, or None."""
        scope = scope_of(address)
        for rule in self.rules:
            if rule.network and address in rule.network and rule.port in (None, port):
                # A wide range, such as 0.0.0.0/0, is not meant to open a metadata service.
                if scope != "link-local" or scope_of(rule.network[0]) == scope:
                    return rule
            elif rule.text == scope and not rule.name:
                return rule
        return Rule(LOCAL) if scope == "local" else None

    def for_name(self, name: str, port: int) -> Rule | None:
        """Return the rule that allows this name and port, preferring exact names to wildcards."""
        same_port = [rule for rule in self.rules if rule.name and rule.port == port]
        exact = (rule for rule in same_port if rule.name == name)
        wild = (rule for rule in same_port if rule.name[0] == "." and name.endswith(rule.name))
        return next(exact, None) or next(wild, None)

    def may_resolve(self, name: str, port: int) -> bool:
        """Return whether a name may be looked up in DNS.

        A DNS query can leak data, so it is made only for a name that the policy might allow.
        """
        return bool(self.for_name(name, port)) or self.allows_public

    def for_resolved(self, name: str, address: Address, port: int) -> Rule | None:
        if rule := self.for_address(address, port):
            return rule
        if not (rule := self.for_name(name, port)):
            return None
        scopes = ("public",) if rule.name[0] == "." else ("public", "private")
        return rule if scope_of(address) in scopes else None


def scope_of(address: Address) -> Scope:
    if address in _NAT64:
        scope = scope_of(IPv4Address(int(address) & 0xFFFFFFFF))
        return scope if scope in ("public", "link-local") else "reserved"
    return next((scope for network, scope in _networks() if address in network), "reserved")


@cache
def _networks() -> list[tuple[IPv4Network | IPv6Network, Scope]]:
    """Parse `_SCOPES` on first use. Doing so at import would delay every message."""
    return [(ip_network(one), scope) for scope, each in _SCOPES.items() for one in each.split()]


def address_of(host: str | bytes) -> Address | None:
    """Parse an IP address as the kernel treats it, or return None.

    An IPv4-mapped address becomes IPv4, and the unspecified address becomes loopback.
    """
    with suppress(ValueError):
        address = ip_address(host)
        if isinstance(address, IPv6Address):
            if address.scope_id:
                return None
            address = address.ipv4_mapped or address
        loopback = "127.0.0.1" if address.version == 4 else "::1"
        return ip_address(loopback) if address.is_unspecified else address
    return None


def name_of(host: str) -> str:
    """Return a host name in lower case without a trailing dot, or "" if it is not valid."""
    name = host.lower().removesuffix(".")
    return name if host.isascii() and len(name) <= 253 and _NAME.fullmatch(name) else ""


def destination(host: str | Address, port: int) -> str:
    """Format a host and port as the AGENT_NETWORK entry that would allow them."""
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def split_port(text: str) -> tuple[str, int | None]:
    found = _HOST_AND_PORT.fullmatch(text)
    host, port = (found[1] or found[3], found[2] or found[4]) if found else (text, None)
    if port and not 0 < int(port) < 65_536:
        raise ValueError("no port has that number")
    return host, int(port) if port else None


def _rule(text: str) -> Rule:
    if text in ("public", "private"):
        return Rule(text)
    host, port = split_port(text)
    if address := address_of(host):
        return Rule(text, "", ip_network(address), port)
    if "/" in host and "%" not in host:
        return Rule(text, "", ip_network(host), port)
    bare = host.removeprefix("*.")
    name = name_of(bare if bare.isascii() else bare.encode("idna").decode())
    # Accepting these keywords as host names would hide a typing mistake.
    if not name or name in _KEYWORDS:
        raise ValueError("it is no name")
    return Rule(text, name if bare == host else f".{name}", None, port or TLS_PORT)
