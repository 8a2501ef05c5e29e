"""The agent container for the Mercury chat-bot host."""

__version__ = "0.1.0"
