"""From a scene to a sample: a copy of the space, an IO directory, and the worker between them."""

import json
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Protocol

from agent_entry.notices import code_of
from agent_entry.trial import worker
from agent_entry.trial.copy import Copy
from agent_entry.trial.hooks import WRITING_TOOLS
from agent_entry.trial.sample import Sample, read_sample
from agent_entry.trial.scene import Scene

# A run keeps its own deadline. This is for one that has been kept from doing so.
_OVERDUE_SECONDS = 60
# Notices about what a command could do, which mislead where none runs.
_OF_COMMANDS = (
    *("no_sandbox", "denied_by_name", "no_landlock", "signals_unconfined"),
    *("secrets_unconfined", "settings_unsealed", "ambient_credentials"),
)


class Runner(Protocol):
    def run(self, scene: Scene, copy: Copy, io_dir: Path, is_over: Callable[[], bool]) -> str:
        """Have the worker fill `io_dir`, and give its log."""


class Sampler:
    def __init__(self, scratch: Path, local: Runner, image: Runner | None) -> None:
        self._scratch, self._local, self._image = scratch.resolve(), local, image
        self._clean_copies: dict[str, list[Copy]] = defaultdict(list)

    def __call__(self, scene: Scene, abandoned: Event) -> Sample:
        overdue = time.monotonic() + scene.orders.seconds_left + _OVERDUE_SECONDS
        clean = self._clean_copies[repr(scene.mounts)]
        try:
            copy = clean.pop()
        except IndexError:
            copy = Copy(Path(tempfile.mkdtemp(dir=self._scratch)), scene.mounts)
        image = self._image if scene.orders.shell else None
        root = "" if image else str(copy.root)
        orders = scene.but(root=root, shell=bool(image)).orders
        copy.at(orders.places.workspace).mkdir(exist_ok=True)  # It may have had no message yet.
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            io_dir = Path(folder)
            payload = scene.payload | {"spaceWorkspace": root + orders.places.workspace}
            (io_dir / "input.json").write_text(json.dumps(payload))
            (io_dir / worker.ORDERS).write_text(json.dumps(orders.model_dump(mode="json")))
            log = (image or self._local).run(
                scene, copy, io_dir, lambda: abandoned.is_set() or time.monotonic() > overdue
            )
            sample = read_sample(io_dir, orders, log, lambda text: copy.originals(text, root))
        kept = (one for one in sample.report.notices if image or code_of(one) not in _OF_COMMANDS)
        sample.report.notices = [*kept, *copy.notices]
        # A space can be large, so a copy that nothing has written to serves again.
        if image or (sample.ok and not any(call.name in WRITING_TOOLS for call in sample.tools)):
            clean.append(copy)
        else:
            shutil.rmtree(copy.root, ignore_errors=True)
        return sample
