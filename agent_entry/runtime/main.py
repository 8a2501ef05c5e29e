"""The entrypoint: whatever happens, the host gets a result.

Most imports are deferred, so that a failed import also produces a result.
"""

import gc
import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from agent_entry.runtime.channel import Channel
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.result import explain, failed, hold_signals, stop_on_signals

if TYPE_CHECKING:
    from agent_entry.runtime.loop.hooks import Hooks


def main(environ: Mapping[str, str], hooks: "Hooks | None" = None) -> int:
    started = time.monotonic()
    channel, isolation = Channel(environ), None
    try:
        stop_on_signals()
        # Start-up creates many objects and little garbage, so frequent collection wastes time.
        gc.set_threshold(200_000)
        data = channel.receive()
        from agent_entry.runtime.isolation import Isolation, hide_process

        hide_process()
        runs_commands = not hooks or hooks.runs_commands
        isolation = Isolation(EarlySettings(environ), channel, data, runs_commands=runs_commands)
        isolation.boot_pi_early()
        with _hidden("rich"):  # structlog would import it, and we draw nothing.
            from agent_entry.runtime.message import answer_message

        result = answer_message(isolation, started, hooks)
    except BaseException as error:
        hold_signals()
        result = failed(explain(error))
        with suppress(OSError):  # The run's own log never opened.
            print(json.dumps({"event": "result", **result}), file=sys.stderr)
        with suppress(ImportError):
            from agent_entry.runtime.record.run_record import RunRecord

            RunRecord(EarlySettings(environ).io_dir).add("result", **result)
    if isolation:
        isolation.clear()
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
