"""Show on stderr that a slow model is still being waited for."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ERASE = "\r\x1b[K"
_TICK_SECONDS = 0.1
# A log gets a line for each stage, and another after this long.
_LOG_SECONDS = 15


@contextmanager
def progress(stage: Callable[[], str], detail: Callable[[], str] = str) -> Iterator[None]:
    started, done = time.monotonic(), threading.Event()
    live = sys.stderr.isatty()

    def show() -> None:
        logged = None
        while not done.wait(_TICK_SECONDS):
            seconds, name = time.monotonic() - started, stage()
            line = ", ".join(filter(None, (name, detail(), f"{seconds:.0f} s")))
            if live:
                frame = _SPINNER[int(seconds / _TICK_SECONDS) % len(_SPINNER)]
                room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 3
                print(f"{_ERASE}{frame} {line[:room]}", end="", file=sys.stderr, flush=True)
            elif logged != (logged := (name, seconds // _LOG_SECONDS)):
                print(f"… {line}", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        print(_ERASE * live, end="", file=sys.stderr, flush=True)
