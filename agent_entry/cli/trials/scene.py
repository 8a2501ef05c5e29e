"""Describe a run without the host, from a situation and the project's current files."""

import json
import posixpath
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from agent_entry.cli.project import Project, RunPlan, credentials, global_skills, variables
from agent_entry.cli.project.layered import NOTHING, Overlay, inside, mount
from agent_entry.cli.project.plan import DOCS_MOUNT, GLOBAL_MOUNT
from agent_entry.cli.project.space import DEFAULT_WINDOW
from agent_entry.cli.trials.situation import Situation, in_zone, payload_rows
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Payload, identify
from agent_entry.runtime.pi.locate import IMAGE_HOME
from agent_entry.runtime.prompt.conversation import attachment_path, local_zone
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.prompt.instructions import NAMES
from agent_entry.runtime.prompt.snapshot import Inputs
from agent_entry.runtime.settings import Model, Settings
from agent_entry.runtime.text import first_few
from agent_entry.runtime.trial.hooks import Orders, Output, Places

# A model without prices costs nothing, so --max-cost alone would not end a runaway.
MOST_TURNS = 25

# The host mounts only these entries of the global folder, and not the `auth.json` beside them.
_MOUNTED = (".pi", "AGENTS.md", "skills", "agents", "commands", "prompts", "extensions")
# Variables that give access to the host or to the project's traces.
_OUTWARD = ("API_URL", "API_SOCKET", "CALLER_TOKEN", "TRACE_DIR", "CONTAINER_NAME")
_FROM_THE_COMPANION = ("SPACE_MEMBERS", "PERSONA_EXCLUSIVE", "SCHEDULED_TASK")
# Notices to drop: the report already names the caller and the space, and a trial is no preview.
_NEEDLESS = ("preview", "no_companion", "default_space", "default_caller")


@dataclass(frozen=True)
class Scene:
    payload: dict[str, Any]
    # A container's variables, with the keys, and without its paths.
    environ: dict[str, str] = field(repr=False)
    # What lies at each path that the model sees. One may lie inside another.
    mounts: dict[str, Overlay]
    orders: Orders
    notices: list[Notice]
    # Where to edit a layer or the caller's `permissions`. Overrides the source that a run reports.
    sources: dict[str, str] = field(default_factory=dict)
    # Takes the run's cost so far, and returns whether the run may send another request.
    may_ask: Callable[[float], bool] = field(default=lambda _: True, repr=False, compare=False)
    # The next turn of a test, before this turn's reply and files are added to it.
    following: Self | None = None
    # How many earlier turns the host would give the next turn.
    window: int = DEFAULT_WINDOW

    def but(self, **orders: Any) -> Self:
        return replace(self, orders=self.orders.model_copy(update=orders))

    def without(self, *patterns: str) -> Self:
        return self.but(without=[*self.orders.without, *patterns])

    def with_files(self, files: Mapping[str, bytes | None]) -> Self:
        """Return a scene with these files laid over the workspace. None removes a file."""
        layers = {
            f"{self.orders.places.workspace}/{path}": NOTHING if content is None else content
            for path, content in files.items()
        }
        return replace(self, mounts=self.mounts | layers)

    def next_turn(self, reply: str, written: Mapping[str, bytes | None]) -> Self | None:
        if not (following := self.following):
            return None
        payload, rows = self.payload, self.payload["messages"]
        now = round(self.orders.now.timestamp() * 1e3)
        at = max([now, *(row["createdAt"] + 2 for row in rows)])
        asked = {"role": "user", "content": payload["prompt"], "createdAt": at}
        rows = [*rows, asked | {"attachments": payload["attachments"]}]
        rows += [{"role": "assistant", "content": reply, "createdAt": at + 1}] if reply else []
        asked_at = [index for index, row in enumerate(rows) if row["role"] == "user"]
        if len(asked_at) > self.window:
            rows = rows[asked_at[-self.window] :] if self.window else []
        speakers = json.loads(self.environ["HISTORY_SPEAKERS"])
        if "PERSONA_EXCLUSIVE" in self.environ:  # Only the companion sets it, or names speakers.
            speakers.append(
                {"at": at, "id": payload["callerId"], "name": payload.get("authorName")}
            )
        own = inside(following.mounts, following.orders.places.workspace)
        return replace(
            following,
            payload=following.payload | {"messages": rows},
            environ=following.environ | {"HISTORY_SPEAKERS": json.dumps(speakers)},
            mounts=self.with_files(written).mounts,
        ).with_files({path: one for path, one in own.items() if isinstance(one, bytes)})

    @property
    def models(self) -> list[str]:
        return [str(Model(**model)) for model in json.loads(self.environ["MODEL_CHAIN"])]

    @property
    def workspace(self) -> Mount:
        shown = self.orders.places.workspace
        return self._mount("space", shown, self.mounts.get(shown))

    def inputs(self, environ: Mapping[str, str]) -> Inputs:
        """Return the inputs for a run that reads the mounts in place, without a copy."""
        settings, payload, places = (
            Settings.load(environ),
            Payload(**self.payload),
            self.orders.places,
        )
        caller, roster, notices = identify(payload, settings)
        one_of_its = self.mounts.get(f"{places.global_dir}/.pi")
        root = one_of_its.parent if isinstance(one_of_its, Path) else None
        global_dir = self._mount("global", places.global_dir, root)
        return Inputs(
            settings, payload, caller, roster, global_dir, self.workspace, places.docs, notices
        )

    def _mount(self, name: str, shown: str, root: Overlay | None) -> Mount:
        root = root if isinstance(root, Path) else NOTHING
        layers = {at: one for at, one in inside(self.mounts, shown).items() if one != root / at}
        return mount(name, root, shown, layers)


def scene_of(project: Project, plan: RunPlan, places: Places | None = None) -> Scene:
    """Return the scene of the run that the host would start.

    Without `places`, the model sees a container's paths.
    """
    inputs, space = plan.inputs, project.space(plan.inputs.caller.space)
    places = places or Places(inputs.workspace.shown, GLOBAL_MOUNT, DOCS_MOUNT, str(IMAGE_HOME))
    in_global = {name: project.global_dir / name for name in _MOUNTED}
    unmounted = {path.name for path in project.global_dir.glob("*")} & {*NAMES} - {*_MOUNTED}
    in_global |= dict.fromkeys(unmounted, NOTHING)
    in_global |= project.global_layers
    mounts: dict[str, Overlay] = {
        **{f"{places.global_dir}/{at}": one for at, one in in_global.items()},
        places.workspace: project.workspace(space.id),
        **{f"{places.workspace}/{at}": one for at, one in project.space_layers(space.id).items()},
    }
    payload, sources = dict(plan.payload), {"permissions": inputs.caller.permissions_source}
    if inputs.roster.source:
        sources["members"] = inputs.roster.source
    if "roles.list" in inputs.caller.permissions:
        payload["members"] = space.members  # A real run could ask the host.
    orders = Orders(
        places=places,
        now=datetime.now(UTC),
        seconds_left=int(Deadline.of_run(inputs.settings, time.monotonic()).seconds_left),
    )
    sources |= project.sources(space.id)
    return Scene(payload, dict(plan.environ), mounts, orders, inputs.notices, sources)


def set_scene(
    project: Project,
    situation: Situation,
    model: Model | None,
    docs: Path,
    places: Places | None = None,
    *,
    fallbacks: bool = False,
    shell_variables: Mapping[str, str] | None = None,
) -> Scene:
    """Return the scene for a trial.

    Unless `fallbacks` is set, the scene has only the first model, which is the one under test.
    """
    plan = project.launch(
        situation.space,
        caller=situation.caller,
        message=situation.message or "",
        task=situation.task,
        history=None if situation.history is None else [],
        model=model,
        role=situation.role,
    )
    scene, settings = scene_of(project, plan, places), plan.inputs.settings
    models = settings.chain if fallbacks else settings.chain[:1]
    keys, of_keys = credentials.for_a_run(project, shell_variables or {})
    environ = _environ(
        project, keys | plan.environ | variables.of_models(project, models), situation
    )
    zone, _ = local_zone(settings)
    now = in_zone(situation.now or scene.orders.now, zone)
    payload, places = scene.payload, scene.orders.places
    if situation.history is not None:
        payload["messages"] = rows = payload_rows(situation.history, now, zone)
        speakers = [
            {"at": row["createdAt"], "id": said.caller, "name": said.name}
            for said, row in zip(situation.history, rows, strict=True)
            if said.name or said.caller
        ]
        environ["HISTORY_SPEAKERS"] = json.dumps(speakers)
    if situation.name is not None or situation.scheduled:
        payload["authorName"] = "" if situation.scheduled else situation.name
    payload["anchorMessages"] = payload_rows(situation.reply_to, now, zone)
    payload["attachments"] = [file.in_payload() for file in situation.attachments]
    # A trial uses the profile that the host's next start will load, so it needs those skills too.
    skills = global_skills.at_next_start(project)
    scene.mounts.update({f"{places.global_dir}/{at}": skill for at, skill in skills.items()})
    if places.docs:
        scene.mounts.update(
            {f"{places.docs}/{name}": docs / name for name in ("README.md", "docs")}
        )
    if "SPACE_MEMBERS" not in environ and "members" not in payload:
        scene.sources.pop("members", None)

    commands = {
        command.strip(): Output(one.output, one.failed)
        for command, one in situation.commands.items()
    }
    scene = scene.but(now=now, commands=commands, fallbacks=fallbacks)
    scene = scene.with_files({path: text.encode() for path, text in situation.files.items()})
    notices = [one for one in scene.notices if one.code not in _NEEDLESS]
    notices += _doubts(project, situation, scene)
    notices += [
        notice for provider, notice in of_keys if provider in {choice.provider for choice in models}
    ]
    window = project.space(payload["spaceId"]).window(project.config.get("CONTEXT_WINDOW_SIZE"))
    return replace(scene, environ=environ, notices=notices, window=window)


def _environ(project: Project, given: dict[str, str], situation: Situation) -> dict[str, str]:
    environ = {"MAX_RUN_TURNS": str(MOST_TURNS)} | given
    environ |= {"SCHEDULED_TASK": situation.scheduled} if situation.scheduled else {}
    # Only the companion sets these. HOST_PROMPT_PARTS stays, as it does not change the prompt.
    absent = () if project.has_companion else _FROM_THE_COMPANION
    texts = (situation.extensions, environ.get("MERCURY_EXT_SYSTEM_PROMPT"))
    return {name: value for name, value in environ.items() if name not in _OUTWARD + absent} | {
        "MERCURY_EXT_SYSTEM_PROMPT": "\n\n".join(filter(None, texts)),
        "MERCURY_DENIED_CLIS": ",".join(situation.denied),
        "TRACE_RUNS": "true",
    }


def _doubts(project: Project, situation: Situation, scene: Scene) -> list[Notice]:
    """Return notices about anything that could make a test pass for an unintended reason."""
    space, workspace, notices = project.space(scene.payload["spaceId"]), scene.workspace, []
    if situation.role and situation.role not in space.roles:
        choices = f"Choices: {', '.join(space.roles)}."
        text = f"{space.id} has no role '{situation.role}', so it has no permissions. {choices}"
        notices.append(Notice(text, code="unknown_role"))
    for file in situation.attachments:
        shown = attachment_path(file.path, space.id, workspace.shown)
        if "\0" in shown or not workspace.exists(posixpath.relpath(shown, workspace.shown)):
            text = f"The attachment {shown} does not exist, so the bot cannot open it."
            notices.append(Notice(text, code="unknown_attachment"))
    if names := [path.name for path in global_skills.placed_by_hand(project)]:
        text = (
            f"No extension has these skills, so the next start deletes them: {first_few(names, 5)}."
        )
        notices.append(Notice(text, code="skill_without_extension"))
    return notices
