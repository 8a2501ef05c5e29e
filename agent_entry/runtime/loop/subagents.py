"""Carry out a call of the `subagent` tool, in any of its three modes."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import anyio

from agent_entry.runtime.pi import catalogue
from agent_entry.runtime.prompt import wording
from agent_entry.runtime.prompt.agents import MOST_TASKS, AgentDefinition
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.settings import Model

MOST_AT_ONCE = 4


class SubagentResult(NamedTuple):
    text: str
    failed: bool = False


# Takes an agent, a task and, if one was named, the folder to work in.
RunAgent = Callable[[AgentDefinition, str, Path | None], Awaitable[SubagentResult]]
RunStep = Callable[[dict[str, Any]], Awaitable[SubagentResult]]


def models_for(
    agent: AgentDefinition, parents: list[Model], available: list[list[str]]
) -> list[Model]:
    """Return a subagent's chain: its own model if available, then the parent's chain."""
    own = [
        Model(provider=provider, model=model)
        for provider, model in catalogue.with_delisted(available)
        if agent.model in (model, f"{provider}/{model}")
    ]
    own.sort(key=lambda candidate: candidate.provider != parents[0].provider)
    # For a model in the parent's chain, keep the capabilities that the host declared.
    known = {str(candidate): candidate for candidate in parents}
    models = list(
        dict.fromkeys([known.get(str(candidate), candidate) for candidate in own[:1]] + parents)
    )
    return (
        [candidate.model_copy(update={"tools": False}) for candidate in models]
        if agent.tools == []
        else models
    )


async def call(
    parameters: dict[str, Any],
    agents: dict[str, AgentDefinition],
    run_agent: RunAgent,
    workspace: Mount,
) -> SubagentResult:
    known = ", ".join(agents)
    single = [parameters] if parameters.get("agent") and parameters.get("task") else []
    tasks, chain = parameters.get("tasks") or [], parameters.get("chain") or []
    if sum(map(bool, (single, tasks, chain))) != 1:
        return _refusal("modes", agents=known)
    if len(tasks) > MOST_TASKS:
        return _refusal("too_many", most=MOST_TASKS)
    # Checked before any step runs, so that a corrected call repeats nothing.
    folders: dict[str, Path] = {}
    for step in single + tasks + chain:
        if step["agent"] not in agents:
            return _refusal("unknown", agent=step["agent"], agents=known)
        if cwd := step.get("cwd"):
            if not (folder := _folder(workspace, cwd)):
                return _refusal("cwd", cwd=cwd)
            folders[cwd] = folder

    def run_step(step: dict[str, Any]) -> Awaitable[SubagentResult]:
        return run_agent(agents[step["agent"]], step["task"], folders.get(step.get("cwd", "")))

    if single:
        return await run_step(parameters)
    return await (_side_by_side(tasks, run_step) if tasks else _in_order(chain, run_step))


def _folder(workspace: Mount, cwd: str) -> Path | None:
    path = workspace.root / os.path.relpath(os.path.join(workspace.shown, cwd), workspace.shown)
    if not os.path.isdir(path) or not path.resolve().is_relative_to(workspace.root.resolve()):
        return None
    return workspace.root / path.resolve().relative_to(workspace.root.resolve())


def _say(sentence: str, /, **values: object) -> str:
    return Template(wording.table("subagent_results")[sentence]).substitute(values)


def _refusal(sentence: str, /, **values: object) -> SubagentResult:
    return SubagentResult(_say(sentence, **values), failed=True)


async def _in_order(steps: list[dict[str, Any]], run_step: RunStep) -> SubagentResult:
    output = SubagentResult("")
    for number, step in enumerate(steps, 1):
        output = await run_step(step | {"task": step["task"].replace("{previous}", output.text)})
        if output.failed:
            return _refusal("stopped", number=number, agent=step["agent"], output=output.text)
    return output


async def _side_by_side(tasks: list[dict[str, Any]], run_step: RunStep) -> SubagentResult:
    outputs: dict[int, SubagentResult] = {}

    async def run(index: int) -> None:
        outputs[index] = await run_step(tasks[index])

    async with anyio.create_task_group() as group:
        for index in range(len(tasks)):
            group.start_soon(run, index)
    succeeded = sum(not output.failed for output in outputs.values())
    reports = [_say("succeeded", count=succeeded, total=len(tasks))]
    for index, (text, failed) in sorted(outputs.items()):
        about = {"agent": tasks[index]["agent"], "outcome": "failed" if failed else "done"}
        reports.append(f"{_say('task', number=index + 1, **about)}\n{text}")
    return SubagentResult("\n\n".join(reports), not succeeded)
