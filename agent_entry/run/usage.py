"""Tokens and cost, as providers measured them."""

from collections import Counter
from typing import Any

_NAMES = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cacheRead": "cacheReadTokens",
    "cacheWrite": "cacheWriteTokens",
}


class Usage:
    """The sum over every attempt, subagent and compaction of a run."""

    def __init__(self) -> None:
        self.total: Counter[str] = Counter(measured(None))

    def add(self, reported: Any) -> dict[str, Any]:
        amounts = measured(reported)
        self.total.update(amounts)
        return amounts


def measured(reported: Any) -> dict[str, Any]:
    """pi's usage record, under the host's names."""
    reported = reported or {}
    amounts = {ours: reported.get(theirs) or 0 for theirs, ours in _NAMES.items()}
    # pi's own total counts cached tokens too; the host's does not.
    amounts["totalTokens"] = amounts["inputTokens"] + amounts["outputTokens"]
    amounts["cost"] = (reported.get("cost") or {}).get("total") or 0
    return amounts
