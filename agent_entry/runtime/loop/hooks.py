"""The hooks through which a trial changes a run. The defaults change nothing."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.snapshot import Inputs

if TYPE_CHECKING:
    from agent_entry.runtime.record.trace import Observer


class Hooks:
    # Whether a model that was down in an earlier run is tried last.
    remembers_outages = True
    # Whether the history outlives the run. If not, it serves only to warn the model of a loss.
    keeps_history = True
    # Whether the last model's rate limit is waited out for as long as the deadline allows.
    waits_out_rate_limits = False
    # Whether shell commands really run. If not, the network policy needs no enforcing.
    runs_commands = True
    # Called with each of the run's events, whether or not the run is traced.
    observer: "Observer | None" = None

    def inputs(self, inputs: Inputs) -> Inputs:
        """Return the inputs to use. pi works in their `workspace.root`."""
        return inputs

    def clock(self, now: datetime, seconds_left: float) -> tuple[datetime, float]:
        """Return the date and the seconds left to show in the prompt. The deadline is unchanged."""
        return now, seconds_left

    def layers(self, layers: list[Layer], subagent: str | None) -> list[Layer]:
        """Return the system and user layers to use. Called just before they are joined."""
        return layers

    def before_request(self, cost: float) -> None:
        """Called before each model request, with the run's cost so far.

        If this raises, the run fails and nothing is sent.
        """

    def tool_call(
        self, name: str, arguments: dict[str, Any]
    ) -> dict[str, Any] | tuple[Notice, bool]:
        """Return the arguments to run the tool with, or `(result, failed)` to skip the tool.

        If this raises, the run fails and the tool does not run.
        """
        return arguments

    def tool_result(self, name: str, text: str) -> str:
        """Return the result to show the model, for a tool that really ran."""
        return text
