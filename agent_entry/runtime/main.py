"""The entrypoint: whatever happens, the host gets a result.

Most imports are deferred, so that a failed import also produces a result.
"""

import errno
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from agent_entry.runtime.channel import Channel, Result, neutral, one_line
from agent_entry.runtime.errors import EntryError

if TYPE_CHECKING:
    from agent_entry.runtime.loop.hooks import Hooks


def main(environ: Mapping[str, str], hooks: "Hooks | None" = None) -> int:
    started = time.monotonic()
    channel, stage = Channel(environ), None
    try:
        stop_on_signals()
        # Start-up creates many objects and little garbage, so frequent collection wastes time.
        gc.set_threshold(200_000)
        data = channel.receive()
        from agent_entry.runtime.stage import Stage, hide_process

        hide_process()
        stage = Stage(
            environ, channel.withdraw_input, runs_commands=not hooks or hooks.runs_commands
        )
        stage.boot_pi_early(data)
        with _hidden("rich"):  # structlog would import it, and we draw nothing.
            from agent_entry.runtime.message import answer_message

        result = answer_message(data, environ, stage, started, hooks)
    except BaseException as error:
        hold_signals()
        result = failed(explain(error))
        with suppress(OSError):  # The run's own log never opened.
            print(json.dumps({"event": "result", **result}), file=sys.stderr)
    if stage:
        stage.clear()
    channel.deliver(result)
    gc.freeze()  # Skips the garbage collection of every imported object at exit.
    return 0 if result["ok"] else 1


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Make an import of `module` fail inside the `with` statement, as it does in the image."""
    was_loaded = module in sys.modules
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if not was_loaded:
            del sys.modules[module]


# JOINED: Turn a signal or an exception into a result.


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
