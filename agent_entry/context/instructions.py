"""`AGENTS.md` and its relatives, in the global directory and in the space."""

from agent_entry.context import kinds, markup
from agent_entry.context.block import Block, Kind, Why, enclose
from agent_entry.context.files import Mount, Unreadable
from agent_entry.context.host_text import EXCLUSIVE

# In order of precedence, as in pi.
NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


def instruction_blocks(
    global_dir: Mount, workspace: Mount, *, exclusive: bool
) -> tuple[list[Block], list[str]]:
    """The blocks, and the reasons, if any, for which the run must be refused."""
    shared, shared_refusals = _directory(global_dir, kinds.GLOBAL_FILE)
    own, refusals = _directory(workspace, kinds.SPACE_FILE)
    if not exclusive:
        refusals += shared_refusals
    else:
        shared = [block.excluded(EXCLUSIVE) if block.sent else block for block in shared]
        if not any(block.sent for block in own):
            refusals.append(
                f"PERSONA_EXCLUSIVE is on, but {workspace.source('AGENTS.md')} is missing "
                "or empty. Write the persona there, or unset persona.exclusive."
            )
    return enclose(shared + own, "<project_context>", "</project_context>"), refusals


def _directory(mount: Mount, kind: Kind) -> tuple[list[Block], list[str]]:
    blocks: list[Block] = []
    refusals: list[str] = []
    chosen = None
    for name in _present(mount):
        block = Block(f"instructions.{mount.name}", kind, mount.source(name))
        try:
            block = _read(mount, name, block)
        except Unreadable as error:
            block = block.excluded(error.why)
            if mount.dangles(name):
                block.why = Why("It is a link to nothing.", "Put the file itself there.")
                block.flaws = (block.why,)
            elif chosen is None:
                refusals.append(f"The instructions file {block.source} is unusable. {block.reason}")
        if block.sent and chosen:
            fix = "Merge the two files, and delete one."
            block = block.excluded(Why(f"{chosen} is used instead.", fix, fault=True))
        elif block.sent:
            chosen = name
        blocks.append(block)
    for block in blocks:
        if len(blocks) > 1 and not block.sent:
            block.id += f".{block.source.rpartition('/')[2]}"
    return blocks, refusals


def _present(mount: Mount) -> list[str]:
    found = [name for name in NAMES if mount.exists(name) and not mount.is_folder(name)]
    # Where file names ignore case, AGENTS.MD is AGENTS.md again.
    return [name for name in found if name[:-2] + "md" not in found or name.endswith("md")]


def _read(mount: Mount, name: str, block: Block) -> Block:
    file = mount.read_whole(name)
    block.stamp, block.flaws = mount.stamp(name, file), file.flaws
    if not file.text.strip():
        return block.excluded(Why("It is empty.", "Write instructions in it to have it sent."))
    opening = markup.opening("project_instructions", path=mount.location(name))
    block.text = f"{opening}\n{markup.as_written(file.text.strip())}\n</project_instructions>"
    return block
