"""The outermost guard: whatever happens, the host gets a result. Standard library only."""

import gc
import signal
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import FrameType

from agent_entry.errors import EntryError
from agent_entry.host.channel import Channel, Result
from agent_entry.host.keywords import one_line, without_statuses

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopped(BaseException):
    """Not an Exception, so that no handler on the way mistakes it for its own."""

    def __init__(self, number: int) -> None:
        super().__init__(
            f"The run was stopped by {signal.Signals(number).name} before it had an answer."
        )


def main(environ: Mapping[str, str]) -> int:
    started = time.monotonic()
    channel = Channel(environ)
    try:
        for number in STOP_SIGNALS:
            signal.signal(number, _stop)
        data = channel.receive()
        # Imports make no garbage, and looking for it takes a tenth of their time.
        gc.disable()
        from agent_entry.run.message import answer_message

        gc.freeze()
        gc.enable()
        result = answer_message(data, environ, started)
    except BaseException as error:
        hold_signals()
        result = failed(explain(error))
    channel.deliver(result)
    return 0 if result["ok"] else 1


def failed(error: str) -> Result:
    return {"ok": False, "error": one_line(error)}


def explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, EntryError | Stopped):
        return without_statuses(str(error))
    # Any other exception's own message may quote chat text or a secret.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name} L{frame.lineno}"
    if isinstance(error, ImportError):
        return (
            f"agent-entry cannot import {error.name or 'a module'} ({place}). "
            "Reinstall it, or rebuild the image."
        )
    if isinstance(error, OSError) and error.strerror:
        return (
            f"The system refused an operation: {error.strerror} ({place}). "
            "Check the container's mounts, disk and limits."
        )
    return f"agent-entry crashed with {type(error).__name__} ({place}). Please report this."


def hold_signals() -> None:
    """From here on the result is decided, and only has to be written."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _stop(number: int, _frame: FrameType | None) -> None:
    hold_signals()
    raise Stopped(number)
