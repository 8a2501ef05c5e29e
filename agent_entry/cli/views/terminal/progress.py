"""Show on stderr that a slow model is still being waited for."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

_TICK_SECONDS = 0.1
# A log gets a line for each stage, and another after this long.
_LOG_SECONDS = 15


@contextmanager
def progress(stage: Callable[[], str], detail: Callable[[], str] = str) -> Iterator[None]:
    started, done = time.monotonic(), threading.Event()
    console = Console(stderr=True, force_terminal=sys.stderr.isatty(), color_system=None)

    def show() -> None:
        logged = None
        while not done.wait(_TICK_SECONDS):
            seconds, name = time.monotonic() - started, stage()
            line = ", ".join(filter(None, (name, detail(), f"{seconds:.0f} s")))
            if console.is_interactive:
                spinner.update(text=Text(line[: console.width - 3]))
            elif logged != (logged := (name, seconds // _LOG_SECONDS)):
                print(f"… {line}", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    spinner = Spinner("dots")
    # Not `Status`, which would take stdout over as well.
    with Live(spinner, console=console, transient=True, redirect_stdout=False):
        console.show_cursor()  # A signal could leave it hidden.
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
