"""For a cause that `blame` found, work out who wrote the text and how to fix it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_entry.cli.project import Project, memory_log
from agent_entry.cli.project.memory_log import Entry
from agent_entry.cli.traces.schema import LayerRecord
from agent_entry.cli.trials.assertions import Assertion
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.prompt import kinds

_MOST_RELATED = 4
_MEMORY = (kinds.MEMORY.name, kinds.EPISODE.name, kinds.MEMBER_NOTE.name)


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
        log = memory_log.entries(project, space)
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
