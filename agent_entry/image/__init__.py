"""Check that an image contains this code and works."""

from agent_entry import IMAGE

__all__ = ["IMAGE"]
