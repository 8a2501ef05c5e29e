"""`MEMORY.md`, the agent's own notes."""

import re
from dataclasses import replace

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds, markup
from agent_entry.runtime.prompt.files import Mount, Unreadable, misnamed
from agent_entry.runtime.prompt.layers import Layer, estimate_tokens

PATH = "MEMORY.md"
MAX_CHARS = 200_000
ADVISED_TOKENS = 1_500

_LOOKALIKE = re.compile(r"(?i)memory(\.md|\.markdown|\.txt)+")
_MISNAMED = Notice(f"Its name is not exactly {PATH}.", "Rename it, or merge the two.", fault=True)
_SHORTEN = "Shorten it, and move the detail to files under knowledge/."


def memory_layers(workspace: Mount) -> list[Layer]:
    strays = [
        Layer(f"memory.{name}", kinds.MEMORY, workspace.source(name)).excluded(_MISNAMED)
        for name in misnamed(workspace, _LOOKALIKE, [PATH])
    ]
    return [_memory(workspace), *strays] if workspace.exists(PATH) else strays


def _memory(workspace: Mount) -> Layer:
    layer = Layer("memory", kinds.MEMORY, workspace.source(PATH))
    try:
        file = workspace.read(PATH, 4 * MAX_CHARS + 8)
    except Unreadable as error:
        return layer.excluded(error.why)
    text = markup.as_written(file.text.strip())
    if not text:
        return layer.excluded(Notice("It is empty.", "The agent fills it as it learns things."))
    kept = markup.clip_middle(text if file.whole else text + markup.CUT, MAX_CHARS)
    layer = replace(layer, text=f"<episodic_memory>\n{kept}\n</episodic_memory>", flaws=file.flaws)
    if (tokens := estimate_tokens(kept)) > ADVISED_TOKENS:
        cause = f"It holds about {tokens:,} tokens; {ADVISED_TOKENS:,} is the advised size."
        why = Notice(cause, _SHORTEN, code="memory_large", fault=True)
        layer = replace(layer, why=why, notices=(why.about(layer.source),))
    if kept != text:
        return layer.clipped(Notice(f"It is over {MAX_CHARS:,} characters.", _SHORTEN, fault=True))
    return layer
