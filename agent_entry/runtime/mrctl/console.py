"""Read arguments and variables, and write output, as UTF-8 whatever the locale is."""

import os

from agent_entry.runtime.errors import EntryError


def from_os(word: str) -> str:
    return os.fsencode(word).decode(errors="replace")


def to_os(path: str) -> str:
    return os.fsdecode(path.encode())


def variable(name: str) -> str:
    # Keep invalid bytes for the client to reject. Replacing them could yield another identity.
    return os.fsencode(os.environ.get(name, "")).decode(errors="surrogateescape")


def write(text: str) -> None:
    """Put the command's result on stdout."""
    try:
        _write_all(1, text)
    except BrokenPipeError:
        pass  # A reader such as `head` has had enough; the request itself succeeded.
    except OSError as error:
        raise EntryError(f"the request succeeded, but stdout failed: {error.strerror}") from None


def tell(line: str) -> None:
    """Put a line on stderr."""
    try:
        _write_all(2, f"{line}\n")
    except OSError:
        return  # There is nowhere left to complain.


def _write_all(descriptor: int, text: str) -> None:
    # Unbuffered, so that no flush can fail at exit. A lone surrogate becomes its JSON escape.
    data = memoryview(text.encode(errors="backslashreplace"))
    while data:
        data = data[os.write(descriptor, data) :]
