"""Reports for people. Only the modules in `terminal` import rich."""
