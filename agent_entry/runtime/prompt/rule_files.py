"""Read the instructions, skills and agent files, and apply CONTEXT_DRIFT to them."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import approval, kinds
from agent_entry.runtime.prompt.agents import AgentDefinition, read_agents
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.prompt.instructions import instruction_layers
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.prompt.skills import skill_layers
from agent_entry.runtime.settings import Settings


class RuleFiles(NamedTuple):
    layers: list[Layer]
    agents: dict[str, AgentDefinition]
    refusals: list[Notice]
    drift: Notice | None = None


def read_rule_files(
    global_dir: Mount, workspace: Mount, space: str, settings: Settings
) -> RuleFiles:
    files = _read(global_dir, workspace, global_dir, settings)
    mode, record = settings.context_drift, None
    with suppress(Unreadable):  # `review` reports it as drift.
        record = approval.read_record(global_dir, workspace, space)
    if mode == "refuse" and record and not record.covers_agents:
        files = _without_space_agents(files, space)
    layers, drift = approval.review(_all_layers(files), global_dir, workspace, space)
    files = _with_layers(files._replace(drift=drift), layers)
    if mode == "approved" and record:
        return _as_approved(files, record, global_dir, workspace, space, settings)
    return (
        files._replace(refusals=[*files.refusals, drift]) if drift and mode != "notice" else files
    )


def _read(
    global_dir: Mount, workspace: Mount, global_agents: Mount, settings: Settings
) -> RuleFiles:
    instructions, refusals = instruction_layers(global_dir, workspace, settings)
    skills = skill_layers(global_dir, workspace)
    agents, rejected = read_agents(global_agents, workspace)
    return RuleFiles([*instructions, *skills, *rejected], agents, refusals)


def _all_layers(files: RuleFiles) -> list[Layer]:
    return [*files.layers, *(agent.layer for agent in files.agents.values())]


def _with_layers(files: RuleFiles, layers: list[Layer]) -> RuleFiles:
    """Replace the layers, including each agent's own. Drop an agent whose layer is excluded."""
    own = {
        one.source: one for one in layers if one.sent and one.kind.name == kinds.SPACE_AGENT.name
    }
    agents = {
        name: agent._replace(layer=own[agent.layer.source])
        for name, agent in files.agents.items()
        if agent.layer.source in own
    }
    return files._replace(layers=[one for one in layers if one.source not in own], agents=agents)


def _without_space_agents(files: RuleFiles, space: str) -> RuleFiles:
    """Exclude the space's agent files, for an approval record that predates them.

    Nobody could have approved those files, so they must neither run nor count as drift.
    """
    why = Notice(
        "This space was approved before agent files were covered.",
        _review(space),
        code="approval_outdated",
    )
    layers = [
        replace(one.excluded(why), flaws=(why,))
        if one.sent and one.kind is kinds.SPACE_AGENT
        else one
        for one in _all_layers(files)
    ]
    return _with_layers(files, layers)


def _as_approved(
    live: RuleFiles,
    record: approval.ApprovalRecord,
    global_dir: Mount,
    workspace: Mount,
    space: str,
    settings: Settings,
) -> RuleFiles:
    views = {mount.name: _ApprovedMount(mount) for mount in (global_dir, workspace)}
    for file in record.files:
        view = views[file.mount.name]
        if not (data := file.in_place()):
            data = file.kept(workspace)
            view.stand_ins[file.path] = workspace.location(file.kept_path)
        if not data:
            refusal = Notice(
                f"Drift since approval: {file.source} differs, and its approved text is missing "
                f"from {workspace.source(approval.KEPT_FOLDER)} or altered.",
                _review(space),
                code="drift",
            )
            return live._replace(refusals=[refusal], drift=refusal)
        view.files[file.path] = data
    files = _read(views[global_dir.name], views[workspace.name], global_dir, settings)

    today = {layer.source: layer for layer in _all_layers(live) if not layer.wraps}
    kept = Notice("The file differs, so its approved text is sent.", _review(space))
    layers = []
    for layer in _all_layers(files):
        state = today.pop(layer.source, layer).approval
        differs = layer.decision == "included" and state in ("changed", "missing")
        layers.append(replace(layer, approval=state, why=kept if differs else layer.why))
    new = Notice("It is new since the last approval.", _review(space))
    layers += [layer.excluded(new) if layer.sent else layer for layer in today.values()]
    drift = live.drift and replace(
        live.drift, fix=f"{live.drift.fix} Until then, only what was approved is sent."
    )
    return _with_layers(files._replace(drift=drift), layers)


def _review(space: str) -> str:
    return f"Review it, and run {approval.command(space)}."


class _ApprovedMount(Mount):
    """A mount that holds the approved files, as they were, and nothing else."""

    def __init__(self, mount: Mount) -> None:
        super().__init__(mount.name, mount.root, mount.shown)
        self.files: dict[str, bytes] = {}
        self.stand_ins: dict[str, str] = {}
        self._live = mount

    def source(self, path: str) -> str:
        return self._live.source(path)

    def stand_in(self, path: str) -> str | None:
        return self.stand_ins.get(path)

    def names(self, folder: str) -> list[str]:
        start = folder and f"{folder}/"
        return sorted({p[len(start) :].split("/")[0] for p in self.files if p.startswith(start)})

    def is_folder(self, path: str) -> bool:
        return bool(self.names(path))

    def exists(self, path: str) -> bool:
        return path in self.files or self.is_folder(path)

    def dangles(self, path: str) -> bool:
        return False

    def real_folder(self, path: str) -> str:
        return path

    def _read_bytes(self, path: str, limit: int) -> bytes:
        return self.files[path][:limit]
