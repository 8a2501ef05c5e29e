"""The outermost guard: whatever happens, the host gets a result. So it imports late."""

import gc
import json
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from agent_entry.host.channel import Channel
from agent_entry.run.ending import explain, failed, hold_signals, stop_on_signals

if TYPE_CHECKING:
    from agent_entry.run.hooks import Hooks


def main(environ: Mapping[str, str], hooks: "Hooks | None" = None) -> int:
    started = time.monotonic()
    channel, stage = Channel(environ), None
    try:
        stop_on_signals()
        # Start-up makes many objects and little garbage, so looking for it often is time lost.
        gc.set_threshold(200_000)
        data = channel.receive()
        from agent_entry.run.stage import Stage

        stage = Stage(environ)
        stage.boot_pi_early(data)
        from agent_entry.run.message import answer_message

        result = answer_message(data, environ, stage, started, hooks)
    except BaseException as error:
        hold_signals()
        result = failed(explain(error))
        with suppress(OSError):  # The run's own log never opened.
            print(json.dumps({"event": "result", **result}), file=sys.stderr)
    if stage:
        stage.clear()
    channel.deliver(result)
    gc.freeze()  # Or Python would sweep every imported object on its way out.
    return 0 if result["ok"] else 1
