"""Enforce AGENT_NETWORK. A command never connects by itself.

The shell wrapper's seccomp filter hands each `connect` to the entrypoint (`door`, `listener`). That
checks the destination, connects, and swaps the socket in (`gateway`). It learns names from its own
DNS stub and proxy (`protocols`), and stays on the line to a server allowed by name (`routes`).
"""
