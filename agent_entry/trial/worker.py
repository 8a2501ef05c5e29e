"""The process of one sample: the real entrypoint, with a trial's hooks.

It finds its orders beside `input.json`, and leaves what it has to add beside `result.json`.
"""

import json
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agent_entry.context.request import local_zone, run_budget_block
from agent_entry.host.channel import Channel
from agent_entry.host.payload import parse_payload
from agent_entry.run.deadline import Deadline
from agent_entry.run.inputs import gather_inputs
from agent_entry.run.process import entry
from agent_entry.run.process.ending import explain, failed
from agent_entry.settings import Settings
from agent_entry.trial.hooks import Orders, TrialHooks

ORDERS, PREVIEW, HOST_CALLS = "orders.json", "preview.json", "host-calls.json"


def main() -> int:
    io_dir = Path(os.environ["IO_DIR"])
    hooks = TrialHooks(Orders.model_validate_json((io_dir / ORDERS).read_bytes()), os.environ)
    if hooks.orders.dry:
        return _dry_run(hooks, os.environ, io_dir)
    if not hooks.orders.shell:
        return entry.main(os.environ, hooks)
    from agent_entry.trial.recorder import Recorder

    with Recorder() as host:
        status = entry.main({**os.environ, **host.variables}, hooks)
    (io_dir / HOST_CALLS).write_text(json.dumps(host.calls))
    return status


def _dry_run(hooks: TrialHooks, environ: Mapping[str, str], io_dir: Path) -> int:
    """The blocks alone, which need no model and no key."""
    from agent_entry.run.preview import preview

    channel = Channel(environ)
    try:
        settings = Settings.load(environ)
        inputs = hooks.inputs(gather_inputs(settings, parse_payload(channel.receive())))
        found = preview(inputs, environ, Deadline.of_run(settings, time.monotonic()), here=False)
    except Exception as error:
        channel.deliver(failed(explain(error)))
        return 1
    now = hooks.orders.now.astimezone(local_zone(settings)[0])
    clock = run_budget_block(now, hooks.orders.seconds_left)
    blocks = hooks.blocks([clock if b.id == clock.id else b for b in found.blocks], None)
    (io_dir / PREVIEW).write_text(json.dumps(replace(found, blocks=blocks).report()))
    channel.deliver({"ok": True, "reply": "", "usage": {}})
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
