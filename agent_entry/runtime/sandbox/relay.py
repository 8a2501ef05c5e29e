"""The relay's server: a local proxy to the host's API that acts as this run's caller.

Until a tool connects, the relay is only a socket and a sleeping thread; `forwarding` is imported at
the first connection.
"""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.notices import Notice

_MOST_CONNECTIONS = 32
_MOST_NOTICES = 20


class Identity(NamedTuple):
    """As whom the relay makes every request."""

    role: str
    caller: str
    space: str


class Relay:
    def __init__(
        self, settings: EarlySettings, identity: Identity, fifo: Path | None = None
    ) -> None:
        """Listen on loopback, or else call back the commands that write to `fifo`."""
        self._settings, self._identity = settings, identity
        self._listener = socket.create_server(("127.0.0.1", 0)) if not fifo else None
        self._free = threading.Semaphore(_MOST_CONNECTIONS)
        self._refusals: dict[Notice, None] = {}
        # Tools must present this token, because other containers may share the loopback.
        self._stand_in = f"relay-{os.urandom(16).hex()}"
        port = f":{self._listener.getsockname()[1]}" if self._listener else ""
        # A script for a host with no secret may send no token, so the address carries it.
        path = "" if settings.api_secret else f"/{self._stand_in}"
        # The variables that tools get in place of the real ones.
        self.variables = {
            "API_URL": f"http://127.0.0.1{port}{path}",
            "API_SECRET": self._stand_in,
            **({"CALLER_TOKEN": self._stand_in} if settings.caller_token else {}),
            **({"API_SOCKET": str(fifo)} if fifo else {}),
        }
        if fifo:
            os.mkfifo(fifo)
            # Opened for writing too, so that it does not end when a tool closes it.
            thread = threading.Thread(target=self._call_back, args=(os.open(fifo, os.O_RDWR),))
        else:
            thread = threading.Thread(target=self._accept, args=(self._listener,))
        thread.daemon = True
        # Threads inherit the mask. Signals must reach only the main thread, which can defer them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            thread.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> list[Notice]:
        """Stop listening, and return a notice for each request that was refused."""
        if self._listener:
            with suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)  # Closing would not wake the thread.
            self._listener.close()
        return list(self._refusals)

    def _accept(self, listener: socket.socket) -> None:
        def serve(peer: socket.socket) -> None:
            try:
                self._serve(peer)
            finally:
                self._free.release()

        while self._free.acquire() and listener.fileno() >= 0:
            try:
                peer, _ = listener.accept()
            except OSError:  # It is being closed, or we are out of descriptors for now.
                self._free.release()
                time.sleep(0.05)
                continue
            thread = threading.Thread(target=serve, args=(peer,), daemon=True)
            try:
                thread.start()
            except RuntimeError:  # The container is at its process limit.
                thread.run()

    def _call_back(self, fifo: int) -> None:
        """Serve one tool at a time. Under gVisor a command could kill us by a new thread's id."""
        from agent_entry.runtime.api import CALL_BACK

        with open(fifo, "rb") as names:
            while name := names.readline(64):
                with suppress(OSError), socket.socket(socket.AF_UNIX) as peer:
                    peer.connect(CALL_BACK + name.strip())
                    self._serve(peer)

    def _serve(self, peer: socket.socket) -> None:
        from agent_entry.runtime.sandbox import forwarding

        with peer, suppress(OSError):  # The tool may have gone.
            how = forwarding.Forwarding(self._settings, self._identity, self._stand_in, self._note)
            forwarding.Handler(peer, how)

    def _note(self, refusal: Notice) -> None:
        room = len(self._refusals) < _MOST_NOTICES
        self._refusals[
            refusal
            if room
            else Notice("More requests to the host were refused.", code="relay_refused")
        ] = None
