"""Set a situation in today's project: all that a sample needs to run."""

import json
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from agent_entry.context.request import local_zone
from agent_entry.notices import Notice, code_of
from agent_entry.pi.locate import IMAGE_HOME
from agent_entry.project import Project, RunPlan, variables
from agent_entry.project.plan import DOCS_MOUNT, GLOBAL_MOUNT
from agent_entry.run.deadline import Deadline
from agent_entry.settings import Leg
from agent_entry.trial.hooks import Orders
from agent_entry.trial.places import Places
from agent_entry.trial.situation import Situation, in_zone, payload_rows

# A model without prices costs nothing, so --max-cost alone would not end a runaway.
MOST_TURNS = 25

# Of the global folder the host mounts only these. Its `auth.json` lies beside them.
_MOUNTED = (".pi", "AGENTS.md", "skills", "agents", "commands", "prompts", "extensions")
# These lead to the host, or to the project's traces.
_OUTWARD = ("API_URL", "API_SOCKET", "CALLER_TOKEN", "TRACE_DIR", "CONTAINER_NAME")
# The report names the caller and the space, and a trial is no preview.
_NEEDLESS = ("preview", "no_companion", "default_space", "default_caller")


@dataclass(frozen=True)
class Scene:
    payload: dict[str, Any]
    # A container's variables, with the keys, and without its paths.
    environ: dict[str, str] = field(repr=False)
    mounts: dict[str, Path]
    orders: Orders
    notices: list[Notice]

    def but(self, **orders: Any) -> Self:
        return replace(self, orders=self.orders.model_copy(update=orders))

    def without(self, *patterns: str) -> Self:
        return self.but(without=[*self.orders.without, *patterns])

    @property
    def models(self) -> list[str]:
        return [str(Leg(**leg)) for leg in json.loads(self.environ["MODEL_CHAIN"])]


def set_scene(
    project: Project,
    situation: Situation,
    model: Leg | None,
    docs: Path,
    places: Places | None = None,
) -> Scene:
    """Without `places`, the model sees the paths of a container."""
    plan = project.launch(
        situation.space,
        caller=situation.caller,
        message=situation.message or "",
        task=situation.task,
        history=None if situation.history is None else [],
        model=model,
        role=situation.role,
    )
    settings, space = plan.inputs.settings, plan.inputs.caller.space
    zone, _ = local_zone(settings)
    now = in_zone(situation.now or datetime.now(UTC), zone)
    payload, environ = dict(plan.payload), _environ(project, plan, situation)
    if situation.history is not None:
        payload["messages"] = rows = payload_rows(situation.history, now, zone)
        speakers = [
            {"at": row["createdAt"], "id": said.caller, "name": said.name}
            for said, row in zip(situation.history, rows, strict=True)
            if said.name or said.caller
        ]
        environ["HISTORY_SPEAKERS"] = json.dumps(speakers)
    if situation.name is not None:
        payload["authorName"] = situation.name
    if "SPACE_MEMBERS" not in environ and "roles.list" in plan.inputs.caller.permissions:
        payload["members"] = project.space(space).members  # A real run would ask the host.
    payload["anchorMessages"] = payload_rows(situation.reply_to, now, zone)
    payload["attachments"] = [file.in_payload() for file in situation.attachments]

    places = places or Places(
        plan.inputs.workspace.shown, GLOBAL_MOUNT, DOCS_MOUNT, str(IMAGE_HOME)
    )
    mounts = {f"{places.global_dir}/{name}": project.global_dir / name for name in _MOUNTED}
    mounts[places.workspace] = project.workspace(space)
    if places.docs:
        mounts |= {f"{places.docs}/{name}": docs / name for name in ("README.md", "docs")}
    orders = Orders(
        places=places,
        now=now,
        seconds_left=int(Deadline.of_run(settings, time.monotonic()).seconds_left),
        commands={command.strip(): output for command, output in situation.commands.items()},
    )
    notices = [one for one in plan.inputs.notices if code_of(one) not in _NEEDLESS]
    return Scene(payload, environ, mounts, orders, notices)


def _environ(project: Project, plan: RunPlan, situation: Situation) -> dict[str, str]:
    environ = {"MAX_RUN_TURNS": str(MOST_TURNS)} | variables.passed_by_host(project) | plan.environ
    # Without the companion a real run has neither. HOST_PROMPT_PARTS changes no byte, and stays.
    absent = () if project.has_companion else ("SPACE_MEMBERS", "PERSONA_EXCLUSIVE")
    texts = (situation.extensions, environ.get("MERCURY_EXT_SYSTEM_PROMPT"))
    return {name: value for name, value in environ.items() if name not in _OUTWARD + absent} | {
        "MERCURY_EXT_SYSTEM_PROMPT": "\n\n".join(filter(None, texts)),
        "MERCURY_DENIED_CLIS": ",".join(situation.denied),
        "TRACE_RUNS": "true",
    }
