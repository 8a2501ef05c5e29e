"""Tokens and cost, as providers measured them."""

from collections import Counter
from typing import Any

from agent_entry.pi.happenings import measured


class Usage:
    """The sum over every attempt, subagent and compaction of a run."""

    def __init__(self) -> None:
        self.total: Counter[str] = Counter(measured(None))
        # Responses of a model, but for errors.
        self.turns = 0

    def add(self, reported: Any) -> dict[str, Any]:
        """Count a record that is still in pi's own form."""
        amounts = measured(reported)
        self.total.update(amounts)
        return amounts
