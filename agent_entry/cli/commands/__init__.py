"""One module for each command. It reads the arguments, does the work and prints a view."""
