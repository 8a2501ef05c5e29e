"""The released `PiProcess` class, implemented with `Pipes`."""

from collections.abc import Awaitable, Callable
from typing import Any

import anyio

from agent_entry.context import wording
from agent_entry.pi.events import Event
from agent_entry.pi.launch import Started
from agent_entry.pi.process import Pipes
from agent_entry.pi.session import Plan, Setup
from agent_entry.sandbox.processes import Processes


class PiProcess:
    def __init__(
        self,
        processes: Processes,
        on_event: Callable[[Event], None],
        on_question: Callable[[Event], Awaitable[Any]],
    ) -> None:
        self.exit_code: int | None = None
        self.stderr = b""
        self.last_heard = anyio.current_time()
        self._processes, self._on_event, self._on_question = processes, on_event, on_question
        self._capture = False

    async def run(self, started: Started, prompt: str) -> None:
        async def answer(question: Event) -> None:
            pipes.answer(question, await self._answer(question, started))

        pipes = Pipes(self._processes, started, prompt, anyio.current_time)
        try:
            async with anyio.create_task_group() as tasks:
                while (received := await pipes.receive()) or pipes.exit_code is None:
                    self.stderr, self.last_heard = pipes.stderr, pipes.last_heard
                    if received and not received[1]:
                        self._on_event(received[0])
                    elif received and received[0]["type"] == "settle":
                        pipes.answer(received[0], None)
                    elif received:
                        tasks.start_soon(answer, received[0])
                tasks.cancel_scope.cancel()
        finally:
            self.exit_code, self.stderr = pipes.exit_code, pipes.stderr
            pipes.close()

    async def _answer(self, question: Event, started: Started) -> Any:
        """Translate between the current bridge's questions and those that `on_question` expects."""
        match question["type"]:
            case "load":
                answer = await self._on_question(question)
                self._capture = answer["capture"]
                return Setup(answer["subagent"]).for_bridge(started)
            case "turn":
                capture, self._capture = self._capture, False
                return Plan(capture=capture)._asdict() | {"notes": wording.table("notes/requests")}
            case "tool_call":
                command = {"command": question["input"].get("command", "")}
                answer = await self._on_question(question | command)
                return {} if answer.get("refusal") else answer
            case "tail" | "reasoning" | "tool_result":
                return None
        return await self._on_question(question)
