"""The agent files that the `subagent` tool can run, and what the model is told of that tool."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import frontmatter, kinds, markup, wording
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.text import repair

FOLDER = "agents"
SPACE_FOLDER = ".pi/agents"
TOOL_NAME = "subagent"
MOST_TASKS = 8

# Mercury's `agentScope` parameter is accepted but not declared: both scopes are always offered.
_STEP = {name: {"type": "string"} for name in ("agent", "task", "cwd")}
_STEPS = {
    "type": "array",
    "items": {"type": "object", "properties": _STEP, "required": ["agent", "task"]},
}


class AgentDefinition(NamedTuple):
    name: str
    description: str
    model: str
    # None for pi's default tools.
    tools: list[str] | None
    layer: Layer
    # The values of `agentScope`: "user" is the global directory, and "project" is the space.
    scope: Literal["user", "project"] = "user"


def read_agents(
    global_dir: Mount, workspace: Mount
) -> tuple[dict[str, AgentDefinition], list[Layer]]:
    """Return the agents by name, and an excluded layer for each file that does not define one."""
    places = [
        (global_dir, FOLDER, kinds.GLOBAL_AGENT),
        (workspace, SPACE_FOLDER, kinds.SPACE_AGENT),
    ]
    agents: dict[str, AgentDefinition] = {}
    rejected = []
    for mount, folder, kind in places:
        try:
            names = list(filter(is_agent_file, mount.names(folder)))
        except Unreadable as error:
            names = []
            if mount.exists(folder):
                rejected.append(Layer("agents", kind, mount.source(folder)).excluded(error.why))
        for name in names:
            path = f"{folder}/{name}"
            layer = Layer(f"agent.{repair(name[:-3])}", kind, mount.source(path))
            try:
                agent = _read(mount, path, layer)
            except Unreadable as error:
                rejected.append(layer.excluded(error.why))
                continue
            if (first := agents.setdefault(agent.name, agent)) is not agent:
                cause = f"{first.layer.source} has the same name and comes first."
                rejected.append(agent.layer.excluded(Notice(cause, "Rename one.", fault=True)))
    return agents, rejected


def is_agent_file(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(".md")


def tool_definition(agents: dict[str, AgentDefinition]) -> dict[str, Any]:
    listed = "\n".join(f"- {agent.name}: {agent.description}" for agent in agents.values())
    return {
        "name": TOOL_NAME,
        "label": "Subagent",
        "description": wording.say("subagent_tool", most=MOST_TASKS, agents=listed),
        "promptSnippet": wording.table("tools")[TOOL_NAME],
        "parameters": {"type": "object", "properties": {**_STEP, "tasks": _STEPS, "chain": _STEPS}},
    }


def _read(mount: Mount, path: str, layer: Layer) -> AgentDefinition:
    file = mount.read_whole(path)
    document = frontmatter.parse(file.text)
    name, description = document.text("name"), document.text("description")
    if not name or not description:
        raise Unreadable("An agent file needs a name and a description.", "Add both.")
    # Only the operator can write a global file. A space's file needs approval and escaping.
    in_space = layer.kind is kinds.SPACE_AGENT
    stamp = mount.stamp(path, file) if in_space else None
    body = markup.as_written(document.body) if in_space else document.body
    layer = replace(layer, text=body, flaws=file.flaws, stamp=stamp)
    tools = [tool.lower() for tool in document.items("tools")]
    if unknown := [tool for tool in tools if tool not in wording.table("tools")]:
        cause = f"It names tools that pi lacks: {', '.join(unknown)[:200]}."
        layer = replace(
            layer, flaws=(*layer.flaws, Notice(cause, "Remove them.", code="unknown_tools"))
        )
    listed = tools or document.fields.get("tools") == []
    agent = AgentDefinition(
        name, description, document.text("model"), tools if listed else None, layer
    )
    if in_space:
        return agent._replace(description=markup.as_written(description), scope="project")
    return agent
