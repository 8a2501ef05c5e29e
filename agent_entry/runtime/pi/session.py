"""One conversation with pi: start it with a model and a prompt, and exchange events over pipes."""

import json
import os
import re
import selectors
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any, NamedTuple, cast

import anyio

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.pi import catalogue, events
from agent_entry.runtime.pi.events import (
    Began,
    Event,
    EventReader,
    Exited,
    PiEvent,
    Response,
    Settled,
    ToolEnded,
)
from agent_entry.runtime.pi.launch import Launcher, PiOptions, PiProcess
from agent_entry.runtime.sandbox.processes import Processes
from agent_entry.runtime.text import lazy_regex

MAX_OUTPUT_BYTES = 100_000_000

_ERROR_FRAME = lazy_regex(r'^data: ?(\{.*"error": ?\{.*)', re.MULTILINE)

_CHUNK_BYTES = 64 * 1024
_MOST_CHUNKS = 16
_STDERR_BYTES = 8 * 1024
_POLL_SECONDS = 0.05


class SessionSetup(NamedTuple):
    """The settings that are the same for every model in a session."""

    subagent: dict[str, Any] | None = None
    cache_key: str | None = None
    flood_note: str = ""

    def for_bridge(self, started: PiProcess) -> dict[str, Any]:
        return {
            "subagent": self.subagent,
            "cache_key": self.cache_key,
            "flood": {"bytes": MAX_OUTPUT_BYTES, "note": self.flood_note},
            "plain": catalogue.plain_model(started.options.model),
        }


class RequestPlan(NamedTuple):
    """How to build one request."""

    # Whether `Sending` should include the request body.
    capture: bool = False
    # A note that tells the model that its tool calls will be refused.
    closing: str = ""
    # How many of the oldest images to replace with `image_note`.
    drop_images: int = 0
    image_note: str = ""
    # The user prompt. It replaces the one that pi was started with, or follows its summary.
    user: str = ""
    # A filler assistant message, for where the conversation needs one before a user message.
    interlude: str = "…"
    # By prompt, the stable prefix that gets a cache marker.
    stable: dict[str, str] | None = None


class Permit(NamedTuple):
    """The answer to a `ToolRequest`: a timeout, and optionally arguments to use instead.

    Without `seconds`, the tool is not run.
    """

    seconds: float | None = None
    changed: dict[str, Any] | None = None


class Session:
    def __init__(
        self,
        launcher: Launcher,
        options: PiOptions,
        prompt: str,
        setup: SessionSetup,
        now: Callable[[], float],
    ) -> None:
        self._started = launcher.start(options)
        self.file = self._started.session
        # Whether the model is in the middle of a block of reasoning.
        self.reasoning = False
        self._pipes = Pipes(launcher.processes, self._started, prompt, now)
        self._setup, self._now = setup, now
        self._asked: dict[int, tuple[events.Question, Event]] = {}
        self._settled: Event | None = None
        self._told: dict[str, ToolEnded] = {}
        # What the bridge has reported about the current request.
        self._exchange: dict[str, Any] = {}

    @property
    def quiet_seconds(self) -> float:
        return self._now() - self._pipes.last_heard

    async def next(self) -> PiEvent | None:
        """Return pi's next event, or None if there is none to report yet.

        It waits only briefly, so that the caller can check its deadlines.
        """
        received = await self._pipes.receive()
        if received is None:
            code = self._pipes.exit_code
            return (
                None if code is None else Exited(code, self._pipes.stderr.decode(errors="replace"))
            )
        event, is_question = received
        if is_question:
            return self._question(event)
        report = events.report_of(event)
        return self._completed(report) if isinstance(report, Response) else report

    def answer(self, question: events.Question, answer: Any = None) -> None:
        value = answer._asdict() if isinstance(answer, tuple) else answer  # type: ignore[attr-defined]
        self._pipes.answer(self._asked.pop(id(question))[1], value)

    def tell(self, result: ToolEnded) -> None:
        """Give the model `result` in place of the tool call's real result."""
        self._told[result.id] = result

    def carry_on(self, note: str, draft: str = "") -> None:
        """After `Settled`, ask the model again with a note. `draft` replaces its last message."""
        self._continue({"note": note, "draft": draft})

    def can_switch(self, options: PiOptions) -> bool:
        """Return whether this pi has settled and can switch to the model in `options`.

        The tools and the environment are fixed when pi starts, and Bedrock needs its own
        environment.
        """
        ours = self._started.options
        alike = (options.has_tools, options.provider == "amazon-bedrock")
        return bool(self._settled) and alike == (ours.has_tools, ours.provider == "amazon-bedrock")

    def switch(self, options: PiOptions, *, same_model: bool) -> None:
        """After `Settled`, drop the last message and send the conversation to this model.

        If pi does not list the model or has no key for it, `next` returns `Exited` with no code.
        """
        model = {"provider": catalogue.provider_name(options.provider), "model": options.model}
        self._continue({} if same_model else model)

    def close(self) -> None:
        self._settled = None
        self._pipes.close()

    def _continue(self, how: dict[str, str]) -> None:
        if self._settled:
            self._pipes.answer(self._settled, how)
        self._settled = None

    def _question(self, asked: Event) -> PiEvent | None:
        if question := events.question_of(asked):
            self._started.require_settings_whole()
            self._asked[id(question)] = question, asked
            if asked["type"] == "request":
                self._exchange, self.reasoning = {"limit": asked.get("output_limit")}, False
            return question
        answer = None
        match asked["type"]:
            case "settle":
                self._settled = asked
                return Settled()
            case "cannot_switch":
                return Exited(None, "")
            case "bad_models":
                # pi would carry on without the file, and bypass the operator's gateway.
                problem = " ".join(asked["error"].partition("File:")[0].split())
                raise EntryError(f"pi rejects MODEL_PROVIDERS. Correct it: {problem}")
            case "load":
                self._started.require_shell(asked.get("shell"))
                answer = self._setup.for_bridge(self._started)
            case "tool_result" if told := self._told.pop(asked["call"], None):
                answer = {"text": told.text, "failed": told.failed}
            case "reasoning":
                self.reasoning = asked["open"]
            case "response" | "error":
                self._exchange |= asked
        self._pipes.answer(asked, answer)
        return Began() if asked["type"] == "response" else None

    def _completed(self, response: Response) -> Response:
        exchange, self._exchange, self.reasoning = self._exchange, {}, False
        limit, frames = exchange.get("limit"), _ERROR_FRAME.findall(exchange.get("tail", ""))
        # Some servers report a normal stop for an answer that hit the output limit.
        if response.ending == "answer" and limit and response.usage["outputTokens"] >= limit:
            response = replace(response, ending="cut")
        if response.ending == "error" and frames and exchange.get("status") == 200:
            response = replace(response, error=frames[-1].strip())
        return replace(
            response,
            status=exchange.get("status"),
            retry_after=exchange.get("retry_after"),
            output_limit=limit,
            signs=tuple(exchange.get("signs", ())),
        )


class Pipes:
    """Non-blocking I/O with pi. There is no background task: await `receive` to keep it moving."""

    def __init__(
        self, processes: Processes, started: PiProcess, prompt: str, now: Callable[[], float]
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
