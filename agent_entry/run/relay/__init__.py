"""The relay: a proxy that lets tools call the host's API without holding the host's secret."""

from agent_entry import keep_released_names

__all__ = ["Relay"]

keep_released_names(__name__)
