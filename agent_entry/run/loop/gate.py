"""Decide whether a tool runs, what the model is told of it, and when tools end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_entry.context import wording
from agent_entry.notices import Notice, code_of
from agent_entry.pi.events import ToolEnded, ToolRequest, ToolStarted
from agent_entry.pi.session import Permit
from agent_entry.run.loop.job import Job, Run
from agent_entry.sandbox.by_name import denied_program


@dataclass
class _Call:
    started: ToolStarted
    at: float
    ran: bool = False
    # The result that stands in for one that was not run, and whether it is a failure.
    instead: tuple[str, bool] | None = None
    # Equal for calls that repeat each other. A slow one equals no other.
    mark: object = None


class ToolGate:
    """One agent's tool calls, over all its attempts."""

    def __init__(self, run: Run, job: Job) -> None:
        self._run, self._job = run, job
        self._calls: list[_Call] = []
        self._running: dict[str, _Call] = {}
        self._rounds = 0.0
        self._repeating = False

    @property
    def ended_because(self) -> str:
        """Empty while tools may run."""
        settings, usage = self._run.settings, self._run.usage
        reached = {
            "time": not self._job.deadline.allows_tools,
            "repeating": self._repeating,
            "turns": settings.max_run_turns and usage.turns >= settings.max_run_turns,
            "cost": settings.max_run_cost_usd and usage.total["cost"] >= settings.max_run_cost_usd,
        }
        limit = next((name for name in reached if reached[name]), None)
        return wording.table("notes/tool_limits")[limit] if limit else ""

    @property
    def running_since(self) -> float | None:
        """When the newest of the running calls began."""
        return max((call.at for call in self._running.values()), default=None)

    def forget_running(self) -> None:
        """They ended with their pi."""
        self._running.clear()

    def started(self, started: ToolStarted) -> None:
        self._running[started.id] = call = _Call(started, self._run.clock.now())
        self._calls.append(call)

    def permit(self, request: ToolRequest, ended_because: str) -> Permit:
        """`ended_because` is as of the request, so a turn that was offered tools may use them."""
        call, deadline = self._running[request.id], self._job.deadline
        command = request.arguments["command"] if request.name == "bash" else ""
        if reason := ended_because if deadline.allows_tools else self.ended_because:
            call.instead = Notice("tools_ended", wording.say("notes/not_run", reason=reason)), True
        elif program := denied_program(command, self._run.denied_by_name):
            call.instead = Notice("denied", wording.say("notes/denied", program=program)), True
        elif isinstance(
            verdict := self._run.hooks.tool_call(request.name, request.arguments), dict
        ):
            call.ran = True
            changed = None if verdict is request.arguments else verdict
            return Permit(round(deadline.seconds_for_tools, 1), changed)
        else:
            call.instead = verdict
        return Permit()

    def ended(self, result: ToolEnded) -> ToolEnded:
        """The result as the model is to get it."""
        call, deadline = self._running.pop(result.id), self._job.deadline
        if call.instead:
            result = ToolEnded(result.id, *call.instead, code_of(call.instead[0]))
        elif call.ran:
            result = replace(
                result, text=self._run.hooks.tool_result(call.started.name, result.text)
            )
        self._job.ended(call.started, result)
        polling = self._run.clock.now() - call.at >= POLLING_SECONDS
        call.mark = object() if polling else hash((str(call.started), result.gist))
        # Calls side by side end in any order, and are judged in the one they were asked in.
        notes = [] if self._running else self._count_repeats(result)
        if deadline.should_wrap_up and call.ran:
            notes.append(wording.say("notes/wrap_up", seconds=int(deadline.seconds_left)))
        return replace(result, text="\n".join([result.text, *notes]))

    def _count_repeats(self, last: ToolEnded) -> list[str]:
        times = times_repeated([call.mark for call in self._calls[-99:]])
        # Of a long output we see only the end, so that it is the same is less certain.
        before, self._rounds = self._rounds, times / (1 if last.gist == last.text else 2)
        self._repeating |= self._rounds >= END_AFTER
        return [wording.say("notes/repeating")] if before < NOTE_AFTER <= self._rounds else []


NOTE_AFTER = 3
END_AFTER = 6
# A call that takes this long is waiting for something, and may well give the same result.
POLLING_SECONDS = 5

_LONGEST_CYCLE = 4


def times_repeated(calls: Sequence[object]) -> int:
    """How often in a row the last call, or a short cycle that ends with it, has come."""

    def times(length: int) -> int:
        cycle, count = calls[-length:], 1
        while calls[-length * (count + 1) : -length * count] == cycle:
            count += 1
        return count

    return max(map(times, range(1, _LONGEST_CYCLE + 1))) if calls else 0
