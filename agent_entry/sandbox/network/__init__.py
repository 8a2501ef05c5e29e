"""Enforce AGENT_NETWORK. A command never connects by itself.

The shell wrapper's seccomp filter hands each `connect` to the entrypoint (`door`, `listener`). The
entrypoint checks the destination, connects, and swaps the socket in (`gateway`). It learns host
names from its own DNS stub and proxy (`protocols`), and relays the traffic to a server that is
allowed by name (`routes`).
"""
