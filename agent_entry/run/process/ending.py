"""Turn a signal or an exception into a result."""

import errno
import os
import signal
from pathlib import Path
from types import FrameType

from agent_entry.errors import EntryError
from agent_entry.host.channel import Result
from agent_entry.host.error_words import neutral, one_line

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopped(BaseException):
    """Raised on a stop signal. It is a BaseException, so `except Exception` cannot swallow it."""

    def __init__(self, number: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"The run was stopped by {name} before it had an answer.")


def stop_on_signals() -> None:
    def stop(number: int, _frame: FrameType | None) -> None:
        hold_signals()
        raise Stopped(number)

    for number in STOP_SIGNALS:
        signal.signal(number, stop)


def hold_signals() -> None:
    """Block the stop signals, once the result is decided and only has to be written."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def failed(error: str) -> Result:
    return {"ok": False, "error": one_line(error)}


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, EntryError | Stopped):
        return neutral(str(error))
    import traceback  # Imported late, because this module's imports delay pi's start.

    # Any other exception's own message may quote chat text or a secret.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name} L{frame.lineno}"
    if isinstance(error, ImportError):
        return (
            f"agent-entry cannot import {error.name or 'a module'} ({place}). "
            "Reinstall it, or rebuild the image."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        # A failed write has no file name, and the run's own files are all temporary ones.
        folder = os.path.dirname(error.filename or "") or os.environ.get("TMPDIR") or "/tmp"
        return neutral(f"{folder} is full. Give it more room.")
    if isinstance(error, OSError) and error.strerror:
        return (
            f"The system refused an operation: {error.strerror} ({place}). "
            "Check the container's mounts, disk and limits."
        )
    return f"agent-entry crashed with {type(error).__name__} ({place}). Please report this."
