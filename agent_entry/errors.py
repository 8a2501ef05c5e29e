"""The one error that people are meant to read."""


class EntryError(Exception):
    """A fault whose message names the cause and the fix, and is shown without a traceback."""


class UsageError(EntryError):
    """The command line asks for something that cannot be done; exit status 2."""
