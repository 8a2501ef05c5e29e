"""The agent container for the Mercury chat-bot host."""

__version__ = "0.1.0"
# The tag that build.sh gives the image by default.
IMAGE = "mercury-agent:python"
