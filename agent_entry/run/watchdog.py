"""When to stop waiting for an attempt."""

from dataclasses import dataclass

from agent_entry.run.deadline import Deadline
from agent_entry.run.failures import Kind

# pi prints nothing while it starts or writes a summary, so these are added to the stall limit.
START_SECONDS = 30
SUMMARY_SECONDS = 90

# Some providers send nothing while the model reasons.
_REASONING_FACTOR = 4


@dataclass
class Watchdog:
    deadline: Deadline
    stall_seconds: float
    grace: float = START_SECONDS

    def verdict(
        self, quiet_seconds: float, *, reasoning: bool, tool_since: float | None
    ) -> tuple[Kind, str] | None:
        deadline = self.deadline
        silence = quiet_seconds if tool_since is None else 0
        stall = self.stall_seconds * (_REASONING_FACTOR if reasoning else 1)
        if deadline.seconds_left <= 0:
            if not self.grace and silence > deadline.end - deadline.tools_end:
                return Kind.SILENCE, "nothing came before the deadline"
            return Kind.DEADLINE, ""
        if silence > stall + self.grace:
            return Kind.SILENCE, f"nothing came for {stall:g} s"
        # pi cuts only commands short; a `read` of a FIFO would take the last turn with it.
        if tool_since is not None and tool_since < deadline.tools_end and deadline.tools_overdue:
            return Kind.STUCK_TOOL, ""
        return None
