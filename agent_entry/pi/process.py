"""The pipes of one pi process: the prompt in, its events and its bridge's questions out."""

import json
import os
import selectors
from collections import deque
from collections.abc import Callable
from typing import IO, Any, cast

import anyio

from agent_entry.pi.events import Event, EventReader
from agent_entry.pi.launch import Started
from agent_entry.sandbox.processes import Processes

_CHUNK_BYTES = 64 * 1024
_MOST_CHUNKS = 16
_STDERR_BYTES = 8 * 1024
_POLL_SECONDS = 0.05


class Pipes:
    """Non-blocking I/O with pi. There is no background task: await `receive` to keep it moving."""

    def __init__(
        self, processes: Processes, started: Started, prompt: str, now: Callable[[], float]
    ) -> None:
        self.exit_code: int | None = None
        self.stderr = b""
        self.last_heard = now()
        self._processes, self._process, self._now = processes, started.process, now
        streams = [self._process.stdin, self._process.stdout, self._process.stderr, started.channel]
        self._streams = cast(list[IO[bytes]], streams)
        self._stdin, self._stdout, self._errors, self._channel = self._streams
        self._events, self._questions = EventReader(), EventReader()
        self._received: deque[tuple[Event, bool]] = deque()
        self._unsent = {self._stdin: bytearray(prompt.encode()), self._channel: bytearray()}
        self._selector = selectors.DefaultSelector()
        for stream in self._streams:
            os.set_blocking(stream.fileno(), False)
            wanted = selectors.EVENT_WRITE if stream is self._stdin else selectors.EVENT_READ
            self._selector.register(stream, wanted)

    async def receive(self) -> tuple[Event, bool] | None:
        """Return the next event and whether it is a question, or None after a short idle wait."""
        if not self._received and self.exit_code is None:
            with anyio.move_on_after(_POLL_SECONDS):
                await anyio.wait_readable(cast(Any, self._selector).fileno())
            # Poll for the exit. EOF is no sign of it, as a stray child may hold the pipe open.
            self.exit_code = self._process.poll()
            self._processes.reap()
            self._exchange()
        return self._received.popleft() if self._received else None

    def answer(self, question: Event, answer: object) -> None:
        self.last_heard = self._now()
        line = json.dumps({"id": question["id"], "answer": answer})
        self._unsent[self._channel] += f"{line}\n".encode()
        self._write(self._channel)

    def close(self) -> None:
        self._processes.end(self._process)
        self._selector.close()
        for stream in self._streams:
            stream.close()

    def _exchange(self) -> None:
        for stream in self._unsent:
            self._write(stream)
        # pi waits for an answer, so all that it has printed by now came before the question.
        asked, printed = self._read(self._channel), self._read(self._stdout)
        self.stderr = (self.stderr + self._read(self._errors))[-_STDERR_BYTES:]
        if printed:
            self.last_heard = self._now()
        self._received += ((event, False) for event in self._events.feed(printed))
        self._received += ((question, True) for question in self._questions.feed(asked))

    def _is_open(self, stream: IO[bytes]) -> bool:
        return any(key.fileobj is stream for key in (self._selector.get_map() or {}).values())

    def _read(self, stream: IO[bytes]) -> bytes:
        chunks: list[bytes] = []
        while len(chunks) < _MOST_CHUNKS and self._is_open(stream):
            try:
                chunks.append(os.read(stream.fileno(), _CHUNK_BYTES))
            except BlockingIOError:
                break
            except ConnectionResetError:
                chunks.append(b"")
            if not chunks[-1]:
                self._selector.unregister(stream)
        return b"".join(chunks)

    def _write(self, stream: IO[bytes]) -> None:
        if not self._is_open(stream):
            return
        unsent = self._unsent[stream]
        try:
            while unsent:
                del unsent[: os.write(stream.fileno(), unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # pi has gone, and its exit status will say why.
            unsent.clear()
        if stream is self._channel:
            writing = selectors.EVENT_WRITE if unsent else 0
            self._selector.modify(stream, selectors.EVENT_READ | writing)
        elif not unsent:
            self._selector.unregister(stream)
            stream.close()
