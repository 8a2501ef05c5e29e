"""The agent files that the `subagent` tool can run."""

from dataclasses import dataclass, replace

from agent_entry.context import frontmatter, kinds, wording
from agent_entry.context.block import Block, Why
from agent_entry.context.files import Mount, Unreadable
from agent_entry.text import repair

FOLDER = "agents"


@dataclass(frozen=True)
class Agent:
    name: str
    description: str
    model: str
    # None for pi's default tools.
    tools: list[str] | None
    block: Block


def read_agents(global_dir: Mount) -> tuple[dict[str, Agent], list[Block]]:
    """The agents by name, and an excluded block for each file that does not define one."""
    agents: dict[str, Agent] = {}
    rejected = []
    try:
        names = global_dir.names(FOLDER)
    except Unreadable as error:
        return {}, [
            Block("agents", kinds.GLOBAL_AGENT, global_dir.source(FOLDER)).excluded(error.why)
        ]
    for name in names:
        if name.startswith(".") or not name.lower().endswith(".md"):
            continue
        path = f"{FOLDER}/{name}"
        block = Block(f"agent.{repair(name[:-3])}", kinds.GLOBAL_AGENT, global_dir.source(path))
        try:
            agent = _read(global_dir, path, block)
        except Unreadable as error:
            rejected.append(block.excluded(error.why))
            continue
        if agents.setdefault(agent.name, agent) is not agent:
            why = Why("An earlier agent file has the same name.", "Rename one.", fault=True)
            rejected.append(block.excluded(why))
    return agents, rejected


def _read(global_dir: Mount, path: str, block: Block) -> Agent:
    document = frontmatter.parse(global_dir.read_whole(path).text)
    name, description = document.text("name"), document.text("description")
    if not name or not description:
        raise Unreadable("An agent file needs a name and a description.", "Add both.")
    block = replace(block, text=document.body)
    tools = [tool.lower() for tool in document.items("tools")]
    if unknown := [tool for tool in tools if tool not in wording.table("tools")]:
        cause = f"It names tools that pi lacks: {', '.join(unknown)[:200]}."
        block = replace(block, flaws=(Why(cause, "Remove them."),))
    listed = tools or document.fields.get("tools") == []
    return Agent(name, description, document.text("model"), tools if listed else None, block)
