"""Confine the agent, and end whatever it starts."""
