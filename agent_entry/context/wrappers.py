"""Elements that enclose several layers. The opening and closing tags are layers of their own."""

from dataclasses import replace

from agent_entry.context import kinds, markup, wording
from agent_entry.context.block import Layer
from agent_entry.text import counted

_SOURCE = "agent_entry/context/wrappers.py"
# By the kind that is enclosed: the tag, and the noun for the "left out" line.
ELEMENTS = {
    "instructions": ("project_context", ""),
    "skill": ("available_skills", "more skill"),
    "episode": ("active_episodes", "more matching episode"),
    "member_note": ("member_notes", "more note"),
}


def wrap(layers: list[Layer], *, dropped: int = 0) -> list[Layer]:
    """Enclose layers of one kind in their element, one per line. If none is sent, add no tags."""
    layers = [replace(layer, separator="\n") if layer.sent else layer for layer in layers]
    first = next((layer for layer in layers if layer.sent), None)
    if first is None:
        return layers
    tag, noun = ELEMENTS[first.kind.name]
    lead = f"{wording.say('skills')}\n" if first.kind.name == kinds.SKILL.name else ""
    lost = f"{markup.left_out(counted(dropped, noun))}\n" if dropped else ""
    return [opening(first, f"{lead}<{tag}>"), *layers, closing(first, f"{lost}</{tag}>")]


def opening(member: Layer, text: str) -> Layer:
    name = member.kind.name
    source = wording.source("skills") if name == kinds.SKILL.name else _SOURCE
    kind = kinds.WRAPPER._replace(prompt=member.kind.prompt)
    return Layer(f"wrapper.{name}", kind, source, text, wraps=name, shared=member.shared)


def closing(member: Layer, text: str) -> Layer:
    layer = opening(member, text)
    return replace(layer, id=f"{layer.id}.end", source=_SOURCE, separator="\n")
