"""The agent files that the `subagent` tool can run."""

from dataclasses import dataclass, replace
from typing import Literal

from agent_entry.context import frontmatter, kinds, markup, wording
from agent_entry.context.block import Block, Why
from agent_entry.context.files import Mount, Unreadable
from agent_entry.text import repair

FOLDER = "agents"
SPACE_FOLDER = ".pi/agents"


@dataclass(frozen=True)
class Agent:
    name: str
    description: str
    model: str
    # None for pi's default tools.
    tools: list[str] | None
    block: Block
    # As the tool's `agentScope` names them: from the global directory, or from the space.
    scope: Literal["user", "project"] = "user"


def read_agents(
    global_dir: Mount, workspace: Mount | None = None
) -> tuple[dict[str, Agent], list[Block]]:
    """The agents by name, and an excluded block for each file that does not define one."""
    places = [(global_dir, FOLDER, kinds.GLOBAL_AGENT)]
    places += [(workspace, SPACE_FOLDER, kinds.SPACE_AGENT)] if workspace else []
    agents: dict[str, Agent] = {}
    rejected = []
    for mount, folder, kind in places:
        try:
            names = [n for n in mount.names(folder) if n[0] != "." and n.lower().endswith(".md")]
        except Unreadable as error:
            names = []
            if mount.exists(folder):
                rejected.append(Block("agents", kind, mount.source(folder)).excluded(error.why))
        for name in names:
            path = f"{folder}/{name}"
            block = Block(f"agent.{repair(name[:-3])}", kind, mount.source(path))
            try:
                agent = _read(mount, path, block)
            except Unreadable as error:
                rejected.append(block.excluded(error.why))
                continue
            if (first := agents.setdefault(agent.name, agent)) is not agent:
                cause = f"{first.block.source} has the same name and comes first."
                rejected.append(agent.block.excluded(Why(cause, "Rename one.", fault=True)))
    return agents, rejected


def _read(mount: Mount, path: str, block: Block) -> Agent:
    file = mount.read_whole(path)
    document = frontmatter.parse(file.text)
    name, description = document.text("name"), document.text("description")
    if not name or not description:
        raise Unreadable("An agent file needs a name and a description.", "Add both.")
    # Only the operator can write a global file. A space's needs approval, and escaping.
    in_space = block.kind is kinds.SPACE_AGENT
    stamp = mount.stamp(path, file) if in_space else None
    body = markup.as_written(document.body) if in_space else document.body
    block = replace(block, text=body, flaws=file.flaws, stamp=stamp)
    tools = [tool.lower() for tool in document.items("tools")]
    if unknown := [tool for tool in tools if tool not in wording.table("tools")]:
        cause = f"It names tools that pi lacks: {', '.join(unknown)[:200]}."
        block = replace(block, flaws=(*block.flaws, Why(cause, "Remove them.")))
    listed = tools or document.fields.get("tools") == []
    agent = Agent(name, description, document.text("model"), tools if listed else None, block)
    if in_space:
        return replace(agent, description=markup.as_written(description), scope="project")
    return agent
