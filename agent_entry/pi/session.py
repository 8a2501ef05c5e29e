"""One conversation with pi: start it with a model and a prompt, and receive its events."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from agent_entry.errors import EntryError
from agent_entry.pi import catalogue, events
from agent_entry.pi.events import Began, Event, Exited, Happening, Response, Settled, ToolEnded
from agent_entry.pi.launch import Launcher, Options, Started
from agent_entry.pi.process import Pipes

MAX_OUTPUT_BYTES = 100_000_000

_ERROR_FRAME = re.compile(r'^data: ?(\{.*"error": ?\{.*)', re.MULTILINE)


class Setup(NamedTuple):
    """The settings that are the same for every model in a session."""

    subagent: dict[str, Any] | None = None
    cache_key: str | None = None
    flood_note: str = ""

    def for_bridge(self, started: Started) -> dict[str, Any]:
        return {
            "subagent": self.subagent,
            "cache_key": self.cache_key,
            "flood": {"bytes": MAX_OUTPUT_BYTES, "note": self.flood_note},
            "plain": catalogue.plain_model(started.options.model),
        }


class Plan(NamedTuple):
    """How to build one request."""

    # Whether `Sending` should include the request body.
    capture: bool = False
    # A note that tells the model that its tool calls will be refused.
    closing: str = ""
    # How many of the oldest images to replace with `image_note`.
    drop_images: int = 0
    image_note: str = ""
    # A user message that is inserted after a compaction summary.
    reminder: str = ""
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
        options: Options,
        prompt: str,
        setup: Setup,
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

    async def next(self) -> Happening | None:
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

    def can_switch(self, options: Options) -> bool:
        """Return whether this pi has settled and can switch to the model in `options`.

        The tools and the environment are fixed when pi starts, and Bedrock needs its own
        environment.
        """
        ours = self._started.options
        alike = (options.has_tools, options.provider == "amazon-bedrock")
        return bool(self._settled) and alike == (ours.has_tools, ours.provider == "amazon-bedrock")

    def switch(self, options: Options, *, same_model: bool) -> None:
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

    def _question(self, asked: Event) -> Happening | None:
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
            case "response" | "tail":
                self._exchange |= asked
        self._pipes.answer(asked, answer)
        return Began() if asked["type"] == "response" else None

    def _completed(self, response: Response) -> Response:
        exchange, self._exchange, self.reasoning = self._exchange, {}, False
        limit, frames = exchange.get("limit"), _ERROR_FRAME.findall(exchange.get("text", ""))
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
        )
