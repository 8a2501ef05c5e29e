"""One pi process: feed it the prompt, pass on its events, answer its bridge."""

import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from subprocess import Popen
from typing import IO, Any, cast

import anyio
from anyio.abc import TaskGroup

from agent_entry.pi.events import Event, EventReader
from agent_entry.pi.launch import Started
from agent_entry.sandbox.processes import Processes

_CHUNK_BYTES = 64 * 1024
_STDERR_BYTES = 8 * 1024
_POLL_SECONDS = 0.05


class PiProcess:
    """Runs until pi exits or the caller cancels; either way pi is gone afterwards."""

    def __init__(
        self,
        processes: Processes,
        on_event: Callable[[Event], None],
        on_question: Callable[[Event], Awaitable[Any]],
    ) -> None:
        self.exit_code: int | None = None
        self.stderr = b""
        self.last_heard = anyio.current_time()
        self._processes = processes
        self._on_event = on_event
        self._on_question = on_question
        self._events = EventReader()
        self._writing = anyio.Lock()

    async def run(self, started: Started, prompt: str) -> None:
        process = started.process
        pipes = cast(list[IO[bytes]], [process.stdin, process.stdout, process.stderr])
        stdin, stdout, stderr = pipes
        self._stdout, self._channel = stdout.fileno(), started.channel.fileno()
        for descriptor in (stdin.fileno(), self._stdout, stderr.fileno(), self._channel):
            os.set_blocking(descriptor, False)
        with stdin, stdout, stderr, started.channel:
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(_send_and_close, stdin, prompt.encode())
                    tasks.start_soon(_follow, self._stdout, self._take_output)
                    tasks.start_soon(_follow, stderr.fileno(), self._take_errors)
                    tasks.start_soon(self._serve_bridge, tasks)
                    self.exit_code = await self._exit_of(process)
                    tasks.cancel_scope.cancel()
            finally:
                self._processes.end(process)
                _drain(self._stdout, self._take_output)
                _drain(stderr.fileno(), self._take_errors)

    async def _exit_of(self, process: Popen[bytes]) -> int:
        # Polled, as the end of the output says nothing: a stray child may hold it open.
        while (code := process.poll()) is None:
            await anyio.sleep(_POLL_SECONDS)
            self._processes.reap()
        return code

    def _take_output(self, chunk: bytes) -> None:
        self.last_heard = anyio.current_time()
        for event in self._events.feed(chunk):
            self._on_event(event)

    def _take_errors(self, chunk: bytes) -> None:
        self.stderr = (self.stderr + chunk)[-_STDERR_BYTES:]

    async def _serve_bridge(self, tasks: TaskGroup) -> None:
        questions = EventReader()

        def take(chunk: bytes) -> None:
            for question in questions.feed(chunk):
                tasks.start_soon(self._answer, question)

        await _follow(self._channel, take)

    async def _answer(self, question: Event) -> None:
        # pi waits for the answer, so all it has printed so far came before the question.
        _drain(self._stdout, self._take_output)
        answer = await self._on_question(question)
        self.last_heard = anyio.current_time()
        async with self._writing:
            await _send(
                self._channel, json.dumps({"id": question["id"], "answer": answer}).encode() + b"\n"
            )


def _drain(descriptor: int, take: Callable[[bytes], None], most_chunks: int = 16) -> bool:
    """Pass on what is waiting, up to a bound, and say whether more may come."""
    for _ in range(most_chunks):
        try:
            chunk = os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:
            break
        except ConnectionResetError:
            return False
        if not chunk:
            return False
        take(chunk)
    return True


async def _follow(descriptor: int, take: Callable[[bytes], None]) -> None:
    while _drain(descriptor, take):
        await anyio.wait_readable(descriptor)


async def _send(descriptor: int, data: bytes) -> None:
    unsent = memoryview(data)
    # If pi has gone, its exit status will say why.
    with suppress(BrokenPipeError, ConnectionResetError):
        while unsent:
            try:
                unsent = unsent[os.write(descriptor, unsent) :]
            except BlockingIOError:
                await anyio.wait_writable(descriptor)


async def _send_and_close(stream: IO[bytes], data: bytes) -> None:
    await _send(stream.fileno(), data)
    stream.close()
