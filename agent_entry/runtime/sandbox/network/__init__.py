"""Enforce AGENT_NETWORK. A command never connects by itself.

The shell wrapper's seccomp filter hands each `connect` to the entrypoint (`commands`, `listener`).
The entrypoint checks the destination, connects, and swaps the socket in (`gateway`). It learns host
names from its own resolver and proxy (`dns`, `udp`, `protocols`), and relays the traffic to a
server that is allowed by name (`routes`).
"""

from typing import NamedTuple

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.network_policy import NetworkPolicy
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.sandbox import shell

_LIFT = "set MERCURY_AGENT_NETWORK=open"
_NO_FILTER = "only Linux on x86-64 or arm64 can limit where commands connect"


class NetworkLimit(NamedTuple):
    """What can be enforced for one caller on this machine."""

    policy: NetworkPolicy | None = None
    # Why the policy cannot be enforced, so that commands get no network at all.
    closed_because: str = ""
    notices: tuple[Notice, ...] = ()


def choose_limit(settings: EarlySettings, role: str) -> NetworkLimit:
    """Raise `EntryError` only for a policy that the operator has set."""
    if not (policy := settings.network_for(role)):
        return NetworkLimit()
    if not shell.can_filter():
        if settings.network_is_set:
            raise EntryError(f"AGENT_NETWORK cannot be enforced here: {_NO_FILTER}. So {_LIFT}.")
        return NetworkLimit(
            notices=(Notice(f"The network is open: {_NO_FILTER}.", code="network_open"),)
        )
    from agent_entry.runtime.sandbox.network.listener import obstacle

    if not (cause := obstacle()):
        return NetworkLimit(policy)
    text = f"Commands have mrctl and no other network, because {cause}. To lift that, {_LIFT}."
    return NetworkLimit(policy, cause, (Notice(text, code="network_closed"),))
