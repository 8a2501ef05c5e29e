"""Find the layers that cause a behaviour, by real samples, and then who wrote them and the fix."""

import glob
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from agent_entry.cli.project import Project, memory_log
from agent_entry.cli.project.memory_log import Entry
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.cli.trials.sample import Call, Sample
from agent_entry.cli.trials.scheduler import Scheduler
from agent_entry.cli.trials.search import BudgetSpent, Ids, Search
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import kinds

_MOST_RELATED = 4
_MEMORY = (kinds.MEMORY.name, kinds.EPISODE.name, kinds.MEMBER_NOTE.name)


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
            raise BudgetSpent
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


@dataclass
class Remedy:
    # The changes that wrote the offending text, the newest first.
    written: list[Entry] = field(default_factory=list)
    remark: str = ""
    commands: list[str] = field(default_factory=list)
    # Other changes, to any file, that added the same words. One may be the source of the rest.
    related: list[Entry] = field(default_factory=list)


def remedy_for(
    project: Project, space: str, layer: LayerRecord, behaviour: Assertion, flags: Sequence[str]
) -> Remedy:
    """Return the remedy for a layer that causes the behaviour.

    `flags` are added to each suggested command, to point it at this project.
    """

    def command(*words: str) -> str:
        return shlex.join(["agent-entry", *words, *flags])

    if layer.approval and project.settings("CONTEXT_DRIFT").context_drift != "notice":
        remark = (
            "An edit takes effect only once you approve it."
            if layer.approval == "approved"
            else "This is the approved text, and the file has changed since. The fix is to "
            "review the file and approve it."
        )
        paths = project.lasting_place(layer.source)
        return Remedy([], remark, [command("approve", paths, "--space", space)])
    path = layer.source.removeprefix(f"{project.workspace(space)}/")
    if layer.kind not in _MEMORY or path == layer.source:
        return Remedy()
    try:
        log = memory_log.entries(memory_log.open_history(project, space), space)
    except EntryError as error:
        return Remedy(remark=project.shorten(str(error)))
    if written := memory_log.origins(log, path, behaviour.is_in):
        undo = [command("memory", "undo", entry.change.version) for entry in written]
        others = (e for e in log if e.change.author.caller and all(e is not w for w in written))
        related = [entry for entry in others if any(map(behaviour.is_in, entry.new_lines))]
        return Remedy(written, "", undo, related[-_MOST_RELATED:])
    if any(entry.change.path == path for entry in log) and not behaviour.is_in(layer.text):
        remark = "No line has these words, so their author is not known. See the changes:"
        return Remedy([], remark, [command("memory", "log", "--space", space)])
    return Remedy(remark="No author is on record for this text.")
