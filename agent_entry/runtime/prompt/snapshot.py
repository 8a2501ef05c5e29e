"""Read every input once, so that each attempt, report and trace sees the same layers."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple, Self

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Caller, Payload, Roster, identify
from agent_entry.runtime.prompt import conversation, kinds, markup, people, platform, skill_commands
from agent_entry.runtime.prompt.agents import AgentDefinition
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.prompt.guarded_files import is_unfinished
from agent_entry.runtime.prompt.instructions import NO_PERSONA, host_layers
from agent_entry.runtime.prompt.layers import Layer, without
from agent_entry.runtime.prompt.memory import episode_layers, memory_layers
from agent_entry.runtime.prompt.platform import PiText
from agent_entry.runtime.prompt.recall import recall_layers
from agent_entry.runtime.prompt.rule_files import read_rule_files
from agent_entry.runtime.settings import Settings

# A subagent shares what the parent knows, but not its conversation.
_CONVERSATION = [
    kind.name
    for kind in (
        *(kinds.HISTORY, kinds.AMBIENT, kinds.RECALL),
        *(kinds.REPLY_ANCHOR, kinds.SCHEDULED_TASK, kinds.MESSAGE),
    )
]
UNFINISHED = Notice(
    "A member's tools are running here, or their run was killed, so the space's instructions and "
    "skills may hold a change that is not yet undone.",
    code="rules_unfinished",
)
_ALL_HIDDEN = Notice(
    "No earlier message is sent, because the companion cannot tell which ones were forgotten.",
    "Restore .mercury/agent-entry/forgotten.json. The host's log has the cause.",
    code="history_hidden",
)

# The order for PROMPT_ORDER=cache. Every kind of user layer must be in `_USER_ORDER`.
_BY_CALLER = (platform.NETWORK, *platform.BY_PERMISSION)
_LASTING = (kinds.MEMORY.name, kinds.PREFERENCES.name)
_USER_ORDER = [*_LASTING] + [
    kind.name
    for kind in (
        *(kinds.MEMBERS, kinds.MEMBER_NOTE),
        *(kinds.HISTORY, kinds.AMBIENT, kinds.RECALL),
        *(kinds.EPISODE, kinds.ATTACHMENTS, kinds.CALLER, kinds.RUN_BUDGET, kinds.SCHEDULED_TASK),
        *(kinds.PLATFORM, kinds.REPLY_ANCHOR, kinds.MESSAGE),
    )
]


@dataclass(frozen=True)
class Inputs:
    settings: Settings
    payload: Payload
    caller: Caller
    roster: Roster
    global_dir: Mount
    workspace: Mount
    docs: str | None
    notices: list[Notice]
    # Whether commands get no network, because this machine cannot enforce the caller's policy.
    network_closed: bool = False

    @property
    def task(self) -> str:
        """The scheduled task that this run carries out, or an empty string.

        The companion recognizes a task by its creator and prompt. A run with an author's name is a
        chat message that happens to match.
        """
        return (
            "" if self.payload.author_name else conversation.task_name(self.settings.scheduled_task)
        )


class Snapshot(NamedTuple):
    """The layers that are the same for every model, as read at the start of a run."""

    inputs: Inputs
    zone: tzinfo
    rules: list[Layer]
    user: list[Layer]
    agents: dict[str, AgentDefinition]
    notices: list[Notice]
    refusals: list[Notice]
    drift: Notice | None
    # By id, why this caller cannot use a skill. `rules` still has it, as approval covers it.
    unusable: dict[str, Notice]

    def layers(self, pi: PiText) -> list[Layer]:
        """Return every layer, in prompt order, for an attempt with these tools."""
        settings = self.inputs.settings
        sections = platform.platform_layers(
            self.inputs.caller,
            settings.bot_username,
            self.inputs.docs,
            tools=bool(pi.tools),
            replying=any(layer.kind is kinds.REPLY_ANCHOR and layer.sent for layer in self.user),
        )
        rules = [
            layer.excluded(why) if (why := self.unusable.get(layer.id)) else layer
            for layer in self.rules
        ]
        skills = {layer.id for layer in rules if layer.kind.name == kinds.SKILL.name}
        rules = without(rules, () if pi.tools else skills, platform.NO_TOOLS)
        layers = [
            *platform.preamble_layers(pi, override=settings.override_pi_system_prompt),
            *sections,
            *platform.network_layers(
                settings.network_for(self.inputs.caller.role),
                closed=self.inputs.network_closed,
                tools=bool(pi.tools),
            ),
            *rules,
            *platform.ending_layers(pi),
            *self.user,
        ]
        return for_cache(layers) if settings.prompt_order == "cache" else layers

    def for_subagent(
        self, agent: AgentDefinition, task: str, now: datetime, seconds_left: float
    ) -> Self:
        clock = conversation.run_budget_layer(now.astimezone(self.zone), seconds_left)
        known = [layer for layer in self.user if layer.kind.name not in _CONVERSATION]
        known = [clock if layer.kind is clock.kind else layer for layer in known]
        return self._replace(
            rules=[*self.rules, agent.layer] if agent.layer.text else self.rules,
            user=[*known, *conversation.message_layers(f"Task: {task}", "the parent agent")],
            agents={},
        )


def take_snapshot(inputs: Inputs, now: datetime, seconds_left: float) -> Snapshot:
    settings = inputs.settings
    zone, notices = conversation.local_zone(settings)
    files, agents, refusals, drift = read_rule_files(
        inputs.global_dir, inputs.workspace, inputs.caller.space, settings
    )
    rules = _with_unique_ids([*host_layers(settings), *files])
    user = _with_unique_ids(_user_layers(inputs, now.astimezone(zone), zone, seconds_left))
    unusable, of_skills = skill_commands.unusable(rules, inputs.caller, settings.denied)

    notices += (
        of_skills + inputs.notices + ([UNFINISHED] if is_unfinished(inputs.workspace) else [])
    )
    if NO_PERSONA in [one.code for one in refusals] and inputs.caller.role == "admin":
        # Still answer an admin. Otherwise nobody could ask the bot to undo the setting.
        cause = refusals.pop([one.code for one in refusals].index(NO_PERSONA))
        notices.append(
            Notice(f"{cause} Until then, only an admin gets an answer.", code=cause.code)
        )
    for layer in (*rules, *user, *(agent.layer for agent in agents.values())):
        notices += [*(flaw.about(layer.source) for flaw in layer.flaws), *layer.notices]
    if markup.has_hidden_text(inputs.payload.model_dump_json(exclude={"extra_env"})):
        notices.append(markup.HIDDEN_TEXT.about("The message, or the chat that came with it"))
    if unknown := sorted(inputs.payload.model_extra or ()):
        notices.append(
            Notice(
                f"The payload has fields that were not used: {', '.join(unknown)[:500]}.",
                code="unknown_fields",
            )
        )
    if drift and drift not in refusals:
        notices.append(drift)
    return Snapshot(inputs, zone, rules, user, agents, notices, refusals, drift, unusable)


def _user_layers(inputs: Inputs, now: datetime, zone: tzinfo, seconds_left: float) -> list[Layer]:
    payload, workspace, settings = inputs.payload, inputs.workspace, inputs.settings
    place = (inputs.caller.space, workspace.shown)
    fixed = settings.prompt_order == "cache"
    before = [
        people.caller_layer(inputs.caller),
        conversation.run_budget_layer(now, seconds_left),
        *conversation.task_layers(settings.scheduled_task if inputs.task else ""),
        *memory_layers(workspace),
        *episode_layers(workspace, payload.prompt),
        *conversation.history_layers(
            payload.messages, zone, settings.history_speakers or (), *place
        ),
        *conversation.ambient_layers(payload.messages, zone),
    ]
    after = [
        *people.member_layers(inputs.roster, fixed_order=fixed),
        *people.note_layers(
            workspace, inputs.roster, payload.prompt, settings.member_notes, fixed_order=fixed
        ),
        *conversation.preference_layers(payload.preferences),
        *conversation.attachment_layers(payload.attachments, *place),
        *conversation.anchor_layers(payload.anchor_messages, zone),
        *conversation.message_layers(payload.prompt),
    ]
    return [*before, *recall_layers(settings, payload, before + after, zone), *after]


def _with_unique_ids(layers: list[Layer]) -> list[Layer]:
    """Add `~2`, `~3` and so on to duplicate ids. A layer that is sent keeps the plain id."""
    seen: Counter[str] = Counter()
    unique = list(layers)
    for index, layer in sorted(enumerate(layers), key=lambda pair: not pair[1].sent):
        seen[layer.id] += 1
        if seen[layer.id] > 1:
            unique[index] = replace(layer, id=f"{layer.id}~{seen[layer.id]}")
    return unique


def for_cache(layers: list[Layer]) -> list[Layer]:
    """Put the most stable layers first, for PROMPT_ORDER=cache.

    A provider's prompt cache applies only up to the first character at which two prompts differ.
    """
    system, skills, user = [], [], []
    by_permission = {}
    for layer in layers:
        if layer.id in _BY_CALLER:
            by_permission[layer.id] = layer
        elif layer.id == platform.REPLY_ANCHOR:
            user.append(replace(layer, kind=layer.kind._replace(prompt="user")))
        elif kinds.SKILL.name in (layer.kind.name, layer.wraps):
            skills.append(layer)
        elif layer.kind.prompt == "system":
            system.append(replace(layer, shared=True))
        else:
            user.append(replace(layer, shared=True) if layer.kind.name in _LASTING else layer)
    user.sort(key=lambda layer: _USER_ORDER.index(layer.wraps or layer.kind.name))
    sections = [by_permission[name] for name in _BY_CALLER if name in by_permission]
    return [*system, *_shared_skills_first(skills), *sections, *user]


def _shared_skills_first(catalogue: list[Layer]) -> list[Layer]:
    """Put the skills that have commands last, as some callers may not be shown them."""
    tags = [layer for layer in catalogue if layer.wraps]
    skills = [
        replace(layer, shared=not skill_commands.commands(layer))
        for layer in catalogue
        if not layer.wraps
    ]
    skills.sort(key=lambda layer: not layer.shared)
    is_shared = any(layer.sent and layer.shared for layer in skills)
    return [*(replace(tag, shared=is_shared) for tag in tags[:1]), *skills, *tags[1:]]


def gather_inputs(settings: Settings, payload: Payload) -> Inputs:
    workspace = os.path.abspath(payload.space_workspace)
    if not os.path.isdir(workspace):
        raise EntryError(
            f"The workspace {workspace} is missing. "
            "Mount it, or correct spaceWorkspace in input.json."
        )
    caller, roster, notices = identify(payload, settings)
    if (forgotten := settings.forgotten_messages) == "all":
        payload = payload.model_copy(update={"messages": [], "anchor_messages": []})
        notices = [*notices, _ALL_HIDDEN]
    else:
        payload = payload.without_messages(set(forgotten))
    return Inputs(
        settings,
        payload,
        caller,
        roster,
        global_dir=Mount("global", settings.global_dir, str(settings.global_dir)),
        workspace=Mount("space", Path(workspace), workspace),
        docs=str(settings.docs_dir) if os.path.exists(settings.docs_dir / "README.md") else None,
        notices=notices,
    )
