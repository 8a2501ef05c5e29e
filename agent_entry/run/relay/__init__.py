"""The tools' way to the host's API, without the host's secret."""

from agent_entry import keep_released_names

__all__ = ["Relay"]

keep_released_names(__name__)
