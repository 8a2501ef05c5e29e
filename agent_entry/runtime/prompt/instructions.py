"""Instruction files (`AGENTS.md`, `CLAUDE.md`) in the global directory and in the space."""

import re
from dataclasses import replace

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds, markup
from agent_entry.runtime.prompt.files import Mount, Unreadable, misnamed
from agent_entry.runtime.prompt.host_text import END_EXCLUSIVE, EXCLUSIVE
from agent_entry.runtime.prompt.layers import Layer, LayerKind
from agent_entry.runtime.prompt.markup import wrap

# In order of precedence, as in pi.
NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
NO_PERSONA = "no_persona"

_NOT_READ = Notice(
    "Other agents read a file of this name, but Mercury does not.",
    "Move its text into AGENTS.md.",
    fault=True,
)
_NEAR_MISS = re.compile(r"(?i)(agents?|claude|soul)(\.override)?(\.md|\.markdown|\.txt)+")
_MISNAMED = Notice("Its name is not exactly AGENTS.md.", "Rename it, or merge the two.", fault=True)
_DANGLING = Notice("It is a broken symlink.", "Put the file itself there.", code="dangling_link")


def instruction_layers(
    global_dir: Mount, workspace: Mount, *, exclusive: bool
) -> tuple[list[Layer], list[Notice]]:
    """Return the instruction layers, and any reasons to refuse the run."""
    shared, shared_refusals = _directory(global_dir, kinds.GLOBAL_INSTRUCTIONS)
    own, refusals = _directory(workspace, kinds.SPACE_INSTRUCTIONS)
    if not exclusive:
        refusals += shared_refusals
    else:
        shared = [layer.excluded(EXCLUSIVE) if layer.sent else layer for layer in shared]
        if not any(layer.sent for layer in own):
            text = (
                f"The persona is exclusive, but {workspace.source('AGENTS.md')} is missing or "
                f"empty. Write the persona there. {END_EXCLUSIVE}"
            )
            refusals.append(Notice(text, code=NO_PERSONA))
    return wrap(shared + own), refusals


def _directory(mount: Mount, kind: LayerKind) -> tuple[list[Layer], list[Notice]]:
    layers: list[Layer] = []
    refusals: list[Notice] = []
    chosen = None
    present = _present(mount)
    for name in present:
        layer = Layer(f"instructions.{mount.name}", kind, mount.source(name))
        try:
            layer = _read(mount, name, layer)
        except Unreadable as error:
            layer = layer.excluded(error.why)
            if mount.dangles(name):
                layer = replace(layer, why=_DANGLING, flaws=(_DANGLING,))
            elif chosen is None:
                cause = f"The instructions file {layer.source} is unusable. {layer.why.cause}"
                refusals.append(Notice(cause, layer.why.fix, code="instructions_unusable"))
        if layer.sent and chosen:
            fix = "Merge the two files, and delete one."
            layer = layer.excluded(Notice(f"{chosen} is used instead.", fix, fault=True))
        elif layer.sent:
            chosen = name
        plain = layer.sent or len(present) == 1
        layers.append(layer if plain else replace(layer, id=f"{layer.id}.{name}"))
    sent = "".join(layer.text for layer in layers if layer.sent)
    for name in misnamed(mount, _NEAR_MISS, NAMES):
        layer = Layer(f"instructions.{mount.name}.{name}", kind, mount.source(name))
        # SOUL.md is not a fault if the instructions name it: they may tell the model to open it.
        soul = replace(_NOT_READ, fault=name not in sent)
        layers.append(layer.excluded(soul if name.lower().startswith("soul") else _MISNAMED))
    return layers, refusals


def _present(mount: Mount) -> list[str]:
    found = [name for name in NAMES if mount.exists(name) and not mount.is_folder(name)]
    # On a case-insensitive file system, AGENTS.MD is the same file as AGENTS.md.
    return [name for name in found if name[:-2] + "md" not in found or name.endswith("md")]


def _read(mount: Mount, name: str, layer: Layer) -> Layer:
    file = mount.read_whole(name)
    layer = replace(layer, stamp=mount.stamp(name, file), flaws=file.flaws)
    if not file.text.strip():
        return layer.excluded(Notice("It is empty.", "Write instructions in it to have it sent."))
    opening = markup.opening("project_instructions", path=mount.location(name))
    body = markup.as_written(file.text.strip())
    return replace(layer, text=f"{opening}\n{body}\n</project_instructions>")
