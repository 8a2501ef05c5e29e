"""Elements that enclose several blocks. The opening and closing tags are blocks of their own."""

from dataclasses import replace

from agent_entry.context import kinds, markup, wording
from agent_entry.context.block import Block
from agent_entry.text import counted

_SOURCE = "agent_entry/context/wrappers.py"
# By the kind that is enclosed: the tag, and the noun for the "left out" line.
ELEMENTS = {
    "instructions": ("project_context", ""),
    "skill": ("available_skills", "more skill"),
    "episode": ("active_episodes", "more matching episode"),
    "member_note": ("member_notes", "more note"),
}


def wrap(blocks: list[Block], *, dropped: int = 0) -> list[Block]:
    """Enclose blocks of one kind in their element, one per line. If none is sent, add no tags."""
    blocks = [replace(block, separator="\n") if block.sent else block for block in blocks]
    first = next((block for block in blocks if block.sent), None)
    if first is None:
        return blocks
    tag, noun = ELEMENTS[first.kind.name]
    lead = f"{wording.say('skills')}\n" if first.kind.name == kinds.SKILL.name else ""
    lost = f"{markup.left_out(counted(dropped, noun))}\n" if dropped else ""
    return [opening(first, f"{lead}<{tag}>"), *blocks, closing(first, f"{lost}</{tag}>")]


def opening(member: Block, text: str) -> Block:
    name = member.kind.name
    source = wording.source("skills") if name == kinds.SKILL.name else _SOURCE
    kind = kinds.WRAPPER._replace(prompt=member.kind.prompt)
    return Block(f"wrapper.{name}", kind, source, text, wraps=name, shared=member.shared)


def closing(member: Block, text: str) -> Block:
    block = opening(member, text)
    return replace(block, id=f"{block.id}.end", source=_SOURCE, separator="\n")
