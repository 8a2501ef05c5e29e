"""The relay's server: a loopback proxy to the host's API that acts as this run's caller.

The console routes are never forwarded. Until a tool connects, the relay is only a socket and a
sleeping thread; `forwarding` is imported at the first connection.
"""

import os
import signal
import socket
import threading
import time
from contextlib import suppress

from agent_entry.machine import Machine
from agent_entry.notices import Notice
from agent_entry.pi.environment import Asker

_MOST_CONNECTIONS = 32
_MOST_NOTICES = 20


class Relay:
    def __init__(self, machine: Machine, asker: Asker) -> None:
        self._machine, self._asker = machine, asker
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._free = threading.Semaphore(_MOST_CONNECTIONS)
        self._refusals: dict[Notice, None] = {}
        # Tools must present this token, because other containers may share the loopback.
        self._stand_in = f"relay-{os.urandom(16).hex()}"
        # The variables that tools get in place of the real ones.
        self.variables = {
            "API_URL": f"http://127.0.0.1:{self._listener.getsockname()[1]}",
            "API_SECRET": self._stand_in,
            **({"CALLER_TOKEN": self._stand_in} if machine.text("CALLER_TOKEN") else {}),
        }
        # Threads inherit the mask. Signals must reach only the main thread, which can defer them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            threading.Thread(target=self._accept, daemon=True).start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> list[Notice]:
        """Stop listening, and return a notice for each request that was refused."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake the thread.
        self._listener.close()
        return list(self._refusals)

    def _accept(self) -> None:
        while self._free.acquire() and self._listener.fileno() >= 0:
            try:
                peer, _ = self._listener.accept()
            except OSError:  # It is being closed, or we are out of descriptors for now.
                self._free.release()
                time.sleep(0.05)
                continue
            thread = threading.Thread(target=self._serve, args=(peer,), daemon=True)
            try:
                thread.start()
            except RuntimeError:  # The container is at its process limit.
                thread.run()

    def _serve(self, peer: socket.socket) -> None:
        from agent_entry.run.relay import forwarding

        try:
            with peer, suppress(OSError):  # The tool may have gone.
                route = forwarding.Route(self._machine, self._asker, self._stand_in, self._note)
                forwarding.Handler(peer, route)
        finally:
            self._free.release()

    def _note(self, refusal: Notice) -> None:
        room = len(self._refusals) < _MOST_NOTICES
        self._refusals[
            refusal if room else Notice("relay_refused", "More requests to the host were refused.")
        ] = None
