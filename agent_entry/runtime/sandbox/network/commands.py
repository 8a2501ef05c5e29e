"""Receive each command's seccomp listener, and record the command's connections.

Until a command connects, this is only a socket and a sleeping thread; `gateway` is imported at the
first connection.
"""

import os
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agent_entry.runtime.network_policy import LOCAL, NetworkPolicy, destination
from agent_entry.runtime.sandbox import shell
from agent_entry.runtime.sandbox.network.listener import PROXY, Listener, start

if TYPE_CHECKING:
    from agent_entry.runtime.sandbox.network.gateway import Gateway
    from agent_entry.runtime.sandbox.network.routes import ConnectResult

MOST_RECORDS = 500  # Of each verdict.

_MOST_COMMANDS = 64
_SECONDS = 30


class Connection(NamedTuple):
    """An `ConnectResult`, and the id of its tool call."""

    destination: str
    verdict: str
    reason: str
    call: str


class NetworkFilter:
    def __init__(
        self,
        policy: NetworkPolicy,
        environ: Mapping[str, str],
        folders: Collection[Path],
        api_url: str,
    ) -> None:
        """Start accepting listeners. `environ` is the tools' environment.

        Tools may connect to their own Unix sockets in `folders`. `api_url` is the host's real one.
        """
        self._given = policy, environ, folders, api_url
        self._calls: list[tuple[bytes, str]] = []
        self._records: dict[Connection, None] = {}
        self._counts, self._lock = Counter[str](), threading.Lock()
        self._commands = threading.Semaphore(_MOST_COMMANDS + 1)
        # An abstract name, which no tool can take over or connect to.
        name = f"agent-entry-{os.urandom(16).hex()}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.bind(f"\0{name}")
        self._socket.listen()
        self.variables = {"GUARD_NETWORK": name} | _for_commands(policy, environ)
        # Threads inherit the mask. Signals must reach only the main thread.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            start(self._commands, self._admit_commands)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def expect(self, call: str, command: str) -> None:
        """Register a tool call, so that the command which the wrapper reports can be matched."""
        with self._lock:
            self._calls.append((command.encode(errors="replace")[: shell.COMMAND_BYTES], call))

    def records(self) -> list[Connection]:
        """Return the distinct connections, oldest first."""
        with self._lock:
            return list(self._records)

    @property
    def has_dropped_records(self) -> bool:
        return any(count > MOST_RECORDS for count in list(self._counts.values()))

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _record(self, call: str, outcome: "ConnectResult") -> None:
        kind = LOCAL if outcome.reason == LOCAL else outcome.verdict
        with self._lock:
            if (connection := Connection(*outcome, call)) not in self._records:
                self._counts[kind] += 1
                if self._counts[kind] <= MOST_RECORDS:
                    self._records[connection] = None

    def _admit_commands(self) -> None:
        while self._socket.fileno() >= 0:
            try:
                wrapper, _ = self._socket.accept()
            except OSError:  # It is being closed, or we are out of descriptors for now.
                time.sleep(0.05)
                continue
            if not start(self._commands, partial(self._serve_command, wrapper)):
                wrapper.close()

    def _serve_command(self, wrapper: socket.socket) -> None:
        with wrapper:
            wrapper.settimeout(_SECONDS)
            told, (descriptor,), *_ = socket.recv_fds(wrapper, shell.COMMAND_BYTES + 1, 1)
            listener = Listener(descriptor)
            with self._lock:
                known = next((one for one in self._calls if one[0] == told[1:]), None)
                self._calls = [one for one in self._calls if one is not known]
            wrapper.send(b".")
        for held in listener:
            with self._lock:
                gateway = self._gateway
            gateway.take(held, partial(self._record, known[1] if known else ""))

    @cached_property
    def _gateway(self) -> "Gateway":
        from agent_entry.runtime.sandbox.network.gateway import Gateway

        return Gateway(*self._given)


def _for_commands(policy: NetworkPolicy, environ: Mapping[str, str]) -> dict[str, str]:
    # Every name has a placeholder, so ndots:0 must keep a search domain from being added first.
    given = {} if policy.allows_public else {"RES_OPTIONS": "ndots:0"}
    if _needs_our_proxy(policy, environ):
        proxy = f"http://{destination(*PROXY)}"
        proxies = {"http_proxy": proxy, "https_proxy": proxy, "all_proxy": ""}
        proxies["no_proxy"] = "localhost,127.0.0.1,::1"
        given |= proxies | {name.upper(): value for name, value in proxies.items()}
    return {shell.SET + name: value for name, value in given.items()}


def _needs_our_proxy(policy: NetworkPolicy, environ: Mapping[str, str]) -> bool:
    theirs = {name.lower() for name in environ if environ[name]}
    if "https_proxy" not in theirs:
        return not policy.allows_public or bool({"http_proxy", "all_proxy"} & theirs)
    from agent_entry.runtime.sandbox.network.streams import Upstream

    # Commands keep a proxy that we cannot use ourselves, and the policy judges its address.
    return Upstream.of(environ) is not None
