"""Search for the cause of a behaviour, using real samples."""

import glob
from collections.abc import Iterable, Sequence

from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.sample import Call, Sample
from agent_entry.cli.trials.scheduler import Scheduler
from agent_entry.cli.trials.search import Ids, Search, Spent
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import kinds


def removable(layers: Iterable[LayerRecord]) -> list[LayerRecord]:
    """Return the layers that the search may leave out.

    The message and the tools always stay. A wrapper is dropped along with the last layer in it.
    """
    stay = (kinds.TOOL.name, kinds.MESSAGE.name)
    return [layer for layer in layers if layer.kind not in stay and not layer.wraps]


class Blame:
    def __init__(self, scheduler: Scheduler, spec: RunSpec, behaviour: Assertion) -> None:
        self.behaviour = behaviour
        self.search = Search(self._draw)
        self.layers: list[LayerRecord] = []
        # A sample with every layer; one that showed the behaviour, if any did.
        self.example: Sample | None = None
        self.error = ""
        self._scheduler, self._spec = scheduler, spec

    def run(self) -> None:
        try:
            preview = _answered(self._scheduler.preview(self._spec))
            self.layers = [layer for layer in removable(preview.report.layers) if layer.sent]
            likely = (layer.id for layer in self.layers if self.behaviour.is_in(layer.text))
            self.search.run(tuple(layer.id for layer in self.layers), tuple(likely))
        except EntryError as error:
            self.error = str(error)

    @property
    def causes(self) -> list[LayerRecord]:
        found = self.search.suspects if self.search.verdict == "found" else ()
        return [layer for layer in self.layers if layer.id in found]

    @property
    def read_in(self) -> list[Call]:
        """The example's tool calls whose result matches the behaviour.

        Such text comes from a tool and not from a layer, though a layer may have led to the call.
        """
        calls = self.example.tools if self.example else []
        return [call for call in calls if self.behaviour.is_in(call.result)]

    def _draw(self, stage: str, sets: Sequence[Ids], size: int) -> list[int]:
        self._scheduler.stage = stage
        # Interleave the sets, so that drift in the provider's behaviour affects them all alike.
        shown = self._scheduler.each(self._shows, [*sets] * size)
        if None in shown:
            raise Spent
        return [shown[index :: len(sets)].count(True) for index in range(len(sets))]

    def _shows(self, out: Ids) -> bool:
        sample = _answered(self._scheduler.sample(self._spec.without(*map(glob.escape, out))))
        shown = self.behaviour.check(sample, self._scheduler, self._spec).holds
        if not out and (shown or not self.example):
            self.example = sample
        return shown


def _answered(sample: Sample) -> Sample:
    if not sample.ok:
        raise EntryError(sample.error)
    return sample
