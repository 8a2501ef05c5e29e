"""Answer one message, from the payload to the result."""
