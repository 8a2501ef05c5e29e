"""The real agent loop against a simulated pi, on a clock that jumps over every wait.

For the policy of retries and deadlines. Each kind of fault also has a test through real pi.
"""

import itertools
import json
import math
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import anyio

from agent_entry.cli.image.scripted import in_order
from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.loop import state
from agent_entry.runtime.loop.chain import ModelChain
from agent_entry.runtime.loop.deadline import Clock, Deadline
from agent_entry.runtime.pi import events as pi
from agent_entry.runtime.record.journal import Journal
from agent_entry.runtime.sandbox.choose import Sandbox

_TICK = 0.05
_CALL_IDS = itertools.count()


class JumpingClock(Clock):
    seconds = 0.0

    def now(self):
        return self.seconds

    async def sleep(self, seconds):
        self.seconds += seconds
        await anyio.lowlevel.checkpoint()


@dataclass
class Asked:
    """A request, with the fields of the scripted model's that a script goes by."""

    model: str
    user: str
    received: float
    closing: str
    tool_results: list


@dataclass
class Simulated:
    outcome: object
    requests: list
    seconds: float
    notices: list
    notes: list

    @property
    def reply(self):
        assert self.outcome.model, self.outcome.text
        return self.outcome.text

    @property
    def error(self):
        assert not self.outcome.model, self.outcome.text
        return self.outcome.text

    @property
    def models(self):
        return [request.model for request in self.requests]

    @property
    def codes(self):
        return list(dict.fromkeys(notice.code for notice in self.notices))

    @property
    def waits(self):
        return [round(b.received - a.received, 1) for a, b in itertools.pairwise(self.requests)]

    @property
    def tool_results(self):
        return self.requests[-1].tool_results


class _Pi:
    """Stands in for `Session`. `sleep N` takes that long, `false` fails, and `read` never ends."""

    def __init__(self, world, options, prompt):
        self._world, self._clock, self._model, self._user = (
            world,
            world.clock,
            options.model,
            prompt,
        )
        self.file = options.session or world.folder / f"session-{next(_CALL_IDS)}"
        self.file.write_text("{}")
        self._results = world.results.setdefault(self.file, [])
        self.reasoning = self._settled = False
        self._heard, self._answer, self._told = self._clock.now(), None, None
        self._events = self._converse()

    @property
    def quiet_seconds(self):
        return self._clock.now() - self._heard

    async def next(self):
        event = next(self._events)
        await self._clock.sleep(0 if event else _TICK)
        self._heard = self._clock.now() if event else self._heard
        return event

    def answer(self, _question, answer=None):
        self._answer = answer

    def tell(self, result):
        self._told = result

    def carry_on(self, note, _draft):
        self._world.notes.append(note)
        self._settled = False

    def can_switch(self, _options):
        return self._settled

    def switch(self, options, *, same_model):
        self._model, self._settled = options.model, False

    def close(self):
        self._settled = False

    def _wait(self, seconds):
        until = self._clock.now() + seconds
        while self._clock.now() < until:
            yield None

    def _converse(self):
        while True:
            yield pi.TurnStarted(images=0)
            closing = self._answer["closing"]
            yield pi.Sending(None, window=200_000, room=None)
            asked = Asked(self._model, self._user, self._clock.now(), closing, [*self._results])
            self._world.requests.append(asked)
            step = self._world.script(asked)
            yield from self._respond(step)
            for name, arguments in step.tools:
                yield from self._call(name, arguments)
            if not step.tools:
                self._settled = True
                yield pi.Settled()

    def _respond(self, step):
        yield from self._wait(step.delay)
        if step.status != 200:
            error = json.dumps({"error": {"type": step.error_type, "message": step.text}})
            wait = step.headers.get("retry-after")
            yield pi.Response("error", error=error, status=step.status, retry_after=wait)
            return
        self.reasoning = bool(step.reasoning)
        yield from self._wait(step.pause)
        self.reasoning = False
        for _ in range(0, len(step.text) if step.pace else 0, 8):
            yield pi.Began()
            yield from self._wait(step.pace)
        ending = {"stop": "answer", "length": "cut"}.get(step.ending, "error")
        yield pi.Response("tools" if step.tools else ending, step.text, step.text)

    def _call(self, name, arguments):
        call, command = str(next(_CALL_IDS)), arguments.get("command", "")
        yield pi.ToolStarted(call, name, arguments)
        yield pi.ToolRequest(call, name, arguments)
        allowed, text, failed = self._answer.seconds, command, command.startswith("false")
        if allowed and name == "subagent":
            self._answer = None
            yield pi.Delegation(call, arguments, [])
            while self._answer is None:
                yield None
            text, failed = self._answer
        elif allowed and name == "read":
            self._results.append("No result")
            yield from self._wait(math.inf)
        elif allowed and command.startswith("sleep"):
            yield from self._wait(min(seconds := float(command.split()[1]), allowed))
            text, failed = ("", False) if seconds <= allowed else ("Command timed out", True)
        self._told = ended = pi.ToolEnded(
            call, f"Error: {command}" if command.startswith("false") else text, failed
        )
        yield ended
        self._results.append(self._told.text)


def simulate(bot, *steps, script=None, **env):
    """Like `Bot.run`."""
    clock, snapshot = JumpingClock(), bot.snapshot(**env)
    script = script or in_order(*steps)
    world = SimpleNamespace(
        clock=clock, script=script, requests=[], notes=[], results={}, folder=bot.root
    )
    settings, notices = snapshot.inputs.settings, []
    journal = Journal(settings, {})
    journal.notice = lambda *new: notices.extend(new)
    processes = SimpleNamespace(sandbox=Sandbox(), end_all=lambda: None)
    run = state.RunContext(settings, SimpleNamespace(processes=processes), journal, clock=clock)
    outbox = Outbox(bot.workspace, "/spaces/main", bot.payload["callerId"])
    chain = ModelChain(
        run, state.AgentState(snapshot, Deadline.of_run(settings, 0, clock), outbox=outbox)
    )
    with mock.patch.object(
        state, "Session", lambda _, options, prompt, *__: _Pi(world, options, prompt)
    ):
        outcome = anyio.run(chain.answer, settings.chain)
    return Simulated(outcome, world.requests, clock.seconds, notices, world.notes)
