"""Where a trial differs from a run. These defaults change nothing."""

from datetime import datetime
from typing import Any

from agent_entry.context.block import Block
from agent_entry.context.snapshot import Inputs


class Hooks:
    # Whether a model that was down in an earlier run is tried last.
    remembers_outages = True
    # Whether the last model's rate limit is waited out for as long as the deadline allows.
    waits_out_rate_limits = False
    # If no shell command is ever run, there is no network to limit.
    runs_commands = True

    def inputs(self, inputs: Inputs) -> Inputs:
        """pi works in the `workspace.root` of the result."""
        return inputs

    def clock(self, now: datetime, seconds_left: float) -> tuple[datetime, float]:
        """As the prompt tells them. The real deadline stays."""
        return now, seconds_left

    def blocks(self, blocks: list[Block], subagent: str | None) -> list[Block]:
        """The system and user blocks of a leg, just before they are joined."""
        return blocks

    def before_request(self, cost: float) -> None:
        """`cost` is the run's so far. If this raises, the run fails and nothing is sent."""

    def tool_call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any] | tuple[str, bool]:
        """The arguments to run the tool with or, not to run it, its result and whether it failed.

        If this raises, the run fails and the tool does not run.
        """
        return arguments

    def tool_result(self, name: str, text: str) -> str:
        """What the model is told of a tool that did run."""
        return text
