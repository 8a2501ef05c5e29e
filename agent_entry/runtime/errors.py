"""Errors that are shown to the user."""


class EntryError(Exception):
    """A fault whose message names the cause and the fix, and is shown without a traceback."""


class SettingError(EntryError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"The setting {name} is malformed: {problem}. Correct it or unset it.")
        self.name, self.problem = name, problem


class UsageError(EntryError):
    """The command line asks for something that cannot be done; exit status 2."""
