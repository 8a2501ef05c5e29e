"""The pipe between a sample's worker and the command that started it.

Before each request the worker prints its cost so far and waits for permission to continue, so all
jobs share one budget. The worker stops if the pipe closes, as it does when the command is killed.
"""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.result import STOP_SIGNALS

CUT_SHORT = "--max-cost cut this run short."

_GO, _STOP = b"y", b"n"


class Supervisor:
    """The worker's end of the pipe: asks for permission before each request."""

    def __init__(self) -> None:
        self._answers: SimpleQueue[bytes] = SimpleQueue()
        self._main = threading.get_ident()
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, spent: float) -> None:
        os.write(1, f"{spent}\n".encode())
        if self._answers.get() != _GO:
            self._answers.put(_STOP)  # For a subagent that asks after this.
            raise EntryError(CUT_SHORT)

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        with suppress(OSError):
            while answer := os.read(0, 1):
                self._answers.put(answer)
        self._answers.put(_STOP)
        signal.pthread_kill(self._main, signal.SIGTERM)


class Questions:
    """The command's end of the pipe: answers each cost that the worker prints with go or stop."""

    def __init__(self, may_ask: Callable[[float], bool]) -> None:
        self._may_ask, self._unfinished = may_ask, b""

    def answers(self, printed: bytes) -> bytes:
        *lines, self._unfinished = (self._unfinished + printed).split(b"\n")
        return b"".join(_GO if self._may_ask(float(line)) else _STOP for line in lines)
