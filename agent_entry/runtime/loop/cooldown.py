"""Remember between runs which models are down, so that the next message tries them last.

The file is in the workspace, where the agent can write. So it only ever reorders the chain, and
invalid content is ignored. It is read before pi's early start, so avoid heavy imports here.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agent_entry.runtime.atomic import replace_file

FILE = ".model-cooldown.json"
_VERSION = 1
_MOST_BYTES = 64 * 1024
_USUAL_SECONDS = 5 * 60
_LONGEST_SECONDS = 15 * 60


def cooling(workspace: Path, now: float) -> dict[str, float]:
    """Return the time at which each model's cooldown ends, keyed by `provider/model`."""
    with suppress(OSError, ValueError, RecursionError):
        descriptor = os.open(workspace / FILE, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            record = json.loads(os.read(descriptor, _MOST_BYTES))
        finally:
            os.close(descriptor)
        match record:
            case {"version": version, "until": dict(times)} if version == _VERSION:
                return {
                    model: until
                    for model, until in times.items()
                    if isinstance(until, int | float) and now < until <= now + _LONGEST_SECONDS
                }
    return {}


def remember(workspace: Path, now: float, down: Mapping[str, float | None], up: str) -> None:
    """Start a cooldown for the models in `down`, and end it for `up`, which has just answered.

    `down` maps each model to the wait that its provider asked for, if any.
    """
    before = cooling(workspace, now)
    waits = {model: _USUAL_SECONDS if wait is None else wait for model, wait in down.items()}
    after = before | {m: now + min(wait, _LONGEST_SECONDS) for m, wait in waits.items() if wait}
    after.pop(up, None)
    with suppress(OSError):
        if not after:
            (workspace / FILE).unlink()
        elif after != before:
            record = json.dumps({"version": _VERSION, "until": after})
            replace_file(workspace / FILE, record.encode(), durable=False)
