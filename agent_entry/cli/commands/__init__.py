"""One module or package for each command, with its flags, its work and its report."""
