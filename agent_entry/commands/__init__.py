"""One module a command: arguments in, a view out."""
