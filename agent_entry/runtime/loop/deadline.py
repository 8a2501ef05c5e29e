"""Time in a run: the clock, the deadline, and when to stop waiting for a model.

The host kills a container without warning at its timeout, so a run must finish before that.
"""

import base64
import json
import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Self

import anyio

from agent_entry.runtime.loop.failures import FailureKind
from agent_entry.runtime.settings import Settings

DEFAULT_SECONDS = 300

# The host lets a caller's token outlive the container by this much.
_TOKEN_GRACE_SECONDS = 60
_SHORTEST_COMMAND_SECONDS = 0.2


# pi prints nothing while it starts or writes a summary, so these are added to the stall limit.
START_SECONDS = 30
SUMMARY_SECONDS = 90

# Some providers send nothing while the model reasons.
_REASONING_FACTOR = 4


class Clock:
    def now(self) -> float:
        """Seconds on the monotonic clock."""
        return time.monotonic()

    def date(self) -> datetime:
        return datetime.now(UTC)

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)


class Deadline(NamedTuple):
    """When to wrap up, to end tools and to end the run, as times on the monotonic clock."""

    wrap_up: float
    tools_end: float
    end: float
    clock: Clock

    @classmethod
    def within(cls, start: float, limit: float, clock: Clock) -> Self:
        total = max(0.0, limit - start)
        # The host's clock starts before the container does, and it only polls for the result.
        end = limit - min(max(total / 10, 0.5), 3)
        tools_end = end - min(total * 0.15, 30)
        return cls(min(start + total * 0.8, tools_end), tools_end, end, clock)

    @classmethod
    def of_run(cls, settings: Settings, started: float, clock: Clock | None = None) -> Self:
        limits, clock = [], clock or Clock()
        if settings.container_timeout_ms:
            limits.append(started + settings.container_timeout_ms / 1000)
        if (expiry := _token_expiry(settings.caller_token)) is not None:
            limits.append(clock.now() + expiry - _TOKEN_GRACE_SECONDS - clock.date().timestamp())
        return cls.within(started, min(limits, default=started + DEFAULT_SECONDS), clock)

    def for_subagent(self) -> Self:
        """Return a subagent's deadline. It is a tool call, so it ends with the parent's tools."""
        return self.within(self.clock.now(), self.tools_end, self.clock)

    @property
    def seconds_left(self) -> float:
        return self.end - self.clock.now()

    @property
    def seconds_for_tools(self) -> float:
        return self.tools_end - self.clock.now()

    @property
    def allows_tools(self) -> bool:
        return self.seconds_for_tools >= _SHORTEST_COMMAND_SECONDS

    @property
    def tools_overdue(self) -> bool:
        """Whether the grace period for commands and subagents to stop by themselves is over."""
        return self.seconds_for_tools < -min(2, (self.end - self.tools_end) / 2)

    @property
    def should_wrap_up(self) -> bool:
        return self.clock.now() >= self.wrap_up or not self.allows_tools


def _token_expiry(token: str) -> float | None:
    """Return the caller token's expiry time, or None if the token cannot be parsed.

    The format is internal to the host, so an unreadable token is not an error.
    """
    try:
        expiry = float(json.loads(base64.urlsafe_b64decode(token.partition(".")[0] + "=="))["exp"])
    except (ValueError, TypeError, KeyError, OverflowError):
        return None
    return expiry if math.isfinite(expiry) else None


@dataclass
class Watchdog:
    deadline: Deadline
    stall_seconds: float
    grace: float = START_SECONDS
    # On the last model, only a retry can follow. So a silent attempt is abandoned only if the retry
    # would have more time than this attempt has waited.
    is_last: bool = False

    def verdict(
        self, quiet_seconds: float, *, reasoning: bool, tool_since: float | None
    ) -> tuple[FailureKind, str] | None:
        deadline = self.deadline
        silence = quiet_seconds if tool_since is None else 0
        stall = self.stall_seconds * (_REASONING_FACTOR if reasoning else 1)
        if deadline.seconds_left <= 0:
            if not self.grace and silence > deadline.end - deadline.tools_end:
                return (
                    FailureKind.SILENCE,
                    "no data before the deadline (agent.container_timeout_ms)",
                )
            return FailureKind.DEADLINE, ""
        if silence > stall + self.grace and not (self.is_last and silence > deadline.seconds_left):
            return FailureKind.SILENCE, f"no data for {stall:g} s"
        # pi times out only shell commands. A `read` of a FIFO would use up the last turn's time.
        if tool_since is not None and tool_since < deadline.tools_end and deadline.tools_overdue:
            return FailureKind.STUCK_TOOL, ""
        return None
