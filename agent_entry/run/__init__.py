"""One message, from start to result."""
