"""The `subagent` tool: what the model is told about it, and its three modes."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import anyio

from agent_entry.context import wording
from agent_entry.context.agents import Agent
from agent_entry.settings import Leg

NAME = "subagent"
MOST_TASKS = 8
MOST_AT_ONCE = 4

_STEP = {"agent": {"type": "string"}, "task": {"type": "string"}}
_STEPS = {"type": "array", "items": {"type": "object", "properties": _STEP, "required": [*_STEP]}}


class Output(NamedTuple):
    text: str
    failed: bool = False


RunAgent = Callable[[Agent, str], Awaitable[Output]]
RunStep = Callable[[dict[str, Any]], Awaitable[Output]]


def tool_definition(agents: dict[str, Agent]) -> dict[str, Any]:
    listed = "\n".join(f"- {agent.name}: {agent.description}" for agent in agents.values())
    return {
        "name": NAME,
        "label": "Subagent",
        "description": wording.say("subagent_tool", most=MOST_TASKS, agents=listed),
        "promptSnippet": wording.table("tools")[NAME],
        "parameters": {"type": "object", "properties": {**_STEP, "tasks": _STEPS, "chain": _STEPS}},
    }


def legs_for(agent: Agent, parents: list[Leg], available: list[list[str]]) -> list[Leg]:
    """The agent's own model if it can be reached, then the parent's and its fallbacks."""
    own = [
        Leg(provider=provider, model=model)
        for provider, model in available
        if agent.model in (model, f"{provider}/{model}")
    ]
    own.sort(key=lambda leg: leg.provider != parents[0].provider)
    legs = list(dict.fromkeys(own[:1] + parents))
    return [leg.model_copy(update={"tools": False}) for leg in legs] if agent.tools == [] else legs


async def call(parameters: dict[str, Any], agents: dict[str, Agent], run_agent: RunAgent) -> Output:
    known = f"The agents are: {', '.join(agents)}."
    single = [parameters] if parameters.get("agent") and parameters.get("task") else []
    tasks, chain = parameters.get("tasks") or [], parameters.get("chain") or []
    if sum(map(bool, (single, tasks, chain))) != 1:
        return Output(
            f"Give exactly one of: agent with task, tasks, or chain. {known}", failed=True
        )
    if len(tasks) > MOST_TASKS:
        return Output(f"At most {MOST_TASKS} tasks can be given at once.", failed=True)
    # Checked before any step runs, so that a corrected call repeats nothing.
    for step in single + tasks + chain:
        if step["agent"] not in agents:
            return Output(f"There is no agent '{step['agent']}'. {known}", failed=True)

    def run_step(step: dict[str, Any]) -> Awaitable[Output]:
        return run_agent(agents[step["agent"]], step["task"])

    if single:
        return await run_step(parameters)
    return await (_side_by_side(tasks, run_step) if tasks else _in_order(chain, run_step))


async def _in_order(steps: list[dict[str, Any]], run_step: RunStep) -> Output:
    output = Output("")
    for number, step in enumerate(steps, 1):
        output = await run_step(step | {"task": step["task"].replace("{previous}", output.text)})
        if output.failed:
            return Output(
                f"The chain stopped at step {number} ({step['agent']}): {output.text}", failed=True
            )
    return output


async def _side_by_side(tasks: list[dict[str, Any]], run_step: RunStep) -> Output:
    outputs: dict[int, Output] = {}

    async def run(index: int) -> None:
        outputs[index] = await run_step(tasks[index])

    async with anyio.create_task_group() as group:
        for index in range(len(tasks)):
            group.start_soon(run, index)
    succeeded = sum(not output.failed for output in outputs.values())
    reports = [
        f"## Task {index + 1} ({tasks[index]['agent']}): {'failed' if failed else 'done'}\n{text}"
        for index, (text, failed) in sorted(outputs.items())
    ]
    return Output(
        "\n\n".join([f"{succeeded} of {len(tasks)} tasks succeeded.", *reports]), not succeeded
    )
