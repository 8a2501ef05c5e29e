"""The worker process for one sample: the real entrypoint, run with a trial's hooks.

The worker reads `orders.json` beside `input.json`, and writes its extra files beside `result.json`.
"""

import base64
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agent_entry.runtime.main import main as run_message
from agent_entry.runtime.prompt.files import MEGABYTE, Mount, Unreadable
from agent_entry.runtime.prompt.layers import join
from agent_entry.runtime.record import history
from agent_entry.runtime.record.changes import scan
from agent_entry.runtime.trial import supervision
from agent_entry.runtime.trial.hooks import Orders, TrialHooks

MOST_FILE_MB = 25
ORDERS, PREVIEW, HOST_CALLS = "orders.json", "preview.json", "host-calls.json"
# What a trace masks or leaves out: the prompts, the commands, and the files that were written.
UNMASKED = "unmasked.json"


def main() -> int:
    io_dir = Path(os.environ["IO_DIR"])
    hooks = TrialHooks(Orders.model_validate_json((io_dir / ORDERS).read_bytes()), os.environ)
    if supervision.FLAG in sys.argv:
        hooks.supervisor = supervision.Supervisor()
    workspace = hooks.orders.root + hooks.orders.places.workspace
    before = _files(workspace)
    status = _with_a_host(hooks, io_dir) if hooks.orders.shell else run_message(os.environ, hooks)
    unmasked = {
        "system": join(hooks.sent, "system"),
        "user": join(hooks.sent, "user"),
        "blocks": [layer.record() for layer in hooks.sent],
        "commands": hooks.commands,
        "written": _written(Mount("space", Path(workspace), workspace), before),
    }
    (io_dir / UNMASKED).write_text(json.dumps(unmasked))
    return status


def _with_a_host(hooks: TrialHooks, io_dir: Path) -> int:
    from agent_entry.runtime.trial.recorder import Recorder

    with Recorder() as host:
        status = run_message({**os.environ, **host.variables}, hooks)
    (io_dir / HOST_CALLS).write_text(json.dumps(host.calls))
    return status


def _files(folder: str) -> dict[str, tuple[int, int, int]]:
    """Return the inode, size and mtime of each file, to detect writes.

    The ctime is not used, because it changes when another job hard-links a shared file.
    """
    files, _ = scan(folder, skipped=[history.FOLDER])
    return {
        path: (status.st_ino, status.st_size, status.st_mtime_ns)
        for path, status in files.items()
        if not os.path.isdir(f"{folder}/{path}")  # A link to a folder has no content.
    }


def _written(workspace: Mount, before: Mapping[str, object]) -> dict[str, str | None]:
    """Return the base64 content of each file changed since `before`, or None if it was deleted."""
    after = _files(workspace.shown)
    written: dict[str, str | None] = dict.fromkeys(before.keys() - after.keys())
    for path in (path for path, state in after.items() if state != before.get(path)):
        written[path] = ""
        with suppress(Unreadable):
            data = workspace.read(path, MOST_FILE_MB * MEGABYTE).data
            written[path] = base64.b64encode(data).decode()
    return written


if __name__ == "__main__":
    raise SystemExit(main())
