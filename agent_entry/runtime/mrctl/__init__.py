"""The agent's command line for the Mercury host API. It needs only the standard library."""
