"""The text that extensions add. No file holds it, so only a past run can show it."""

from contextlib import suppress
from dataclasses import replace

from agent_entry.cli.project.folder import Folder
from agent_entry.cli.traces.index import newest_first
from agent_entry.cli.traces.read import parse_trace
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.prompt.layers import ALWAYS, Layer

UNKNOWN = Layer(
    "host.extensions",
    kinds.EXTENSIONS,
    "before_container hooks in .mercury/extensions",
    decision="excluded",
    why=Notice("Only a running host knows this text.", "A trace of a real run shows it."),
)


def from_newest_trace(folder: Folder, space: str) -> tuple[Layer, list[Notice]]:
    """Return the text in the space's newest readable trace and a notice, or else UNKNOWN."""
    with suppress(OSError):
        for file in newest_first(folder.traces_dir):
            if file.run.space != space:
                continue
            texts = {layer.id: layer.text for layer in parse_trace(file.read()).layers}
            # A run may fail before it has layers, or get the host's text in one piece.
            if texts and "host.prompt" not in texts:
                notice = Notice(
                    f"{UNKNOWN.id} is taken from the trace {file.name}.",
                    code="extensions_from_trace",
                )
                text = texts.get(UNKNOWN.id, "")
                return replace(UNKNOWN, text=text, decision="included", why=ALWAYS), [notice]
    return UNKNOWN, []


def placed(layers: list[Layer], extensions: Layer) -> list[Layer]:
    """Insert `extensions` at the start of the host's text, which follows the platform's."""
    names = [layer.kind.name for layer in layers]
    if extensions.kind.name in names:
        index = names.index(extensions.kind.name)
    else:
        index = len(names) - names[::-1].index(kinds.PLATFORM.name)
    return [*layers[:index], extensions, *layers[index:]]
