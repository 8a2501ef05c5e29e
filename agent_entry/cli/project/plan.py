"""Work out the payload and variables that the host and the companion would give a run."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from agent_entry.cli.project import models, variables
from agent_entry.cli.project.database import Row
from agent_entry.cli.project.folder import Folder
from agent_entry.cli.project.layered import mount
from agent_entry.cli.project.space import HOST_VERSION, OWN_AMBIENT_BUDGET, Space, Version
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Payload, identify
from agent_entry.runtime.prompt.snapshot import Inputs
from agent_entry.runtime.settings import Model, Settings
from agent_entry.runtime.text import counted, repair

GLOBAL_MOUNT = "/home/mercury/.pi/agent"
DOCS_MOUNT = "/docs/mercury"

PREVIEW_NOTICE = Notice(
    "A preview lacks what extensions add: text, permissions and denied programs.", code="preview"
)
_NO_COMPANION = Notice(
    "This preview assumes the companion. Add it with `agent-entry install`.", code="no_companion"
)
_PUSHED_OUT = (
    "Overheard messages have pushed {} out of the history, as Mercury 0.9.0 counts them against "
    "the window. Raise context.window_size, or turn ambient.enabled off. For a later host, give "
    "--host-version 0.16."
)


class Request(NamedTuple):
    space: Space
    caller: str
    name: str | None
    message: str
    notices: list[Notice]
    history: list[Row] | None = None
    host_version: Version = HOST_VERSION
    model: Model | None = None
    role: str | None = None


@dataclass(frozen=True)
class RunPlan:
    """What a container would be given for one message.

    `environ` has no provider keys, host address or paths (HOME, PATH, IO_DIR and the like).
    Never print it all the same, because its MODEL_PROVIDERS may hold a key.
    """

    environ: dict[str, str] = field(repr=False)
    payload: dict[str, Any]
    inputs: Inputs


def plan_run(folder: Folder, request: Request, task: str = "") -> RunPlan:
    space = request.space
    role = request.role or space.role(request.caller, folder.admins)
    permissions, source = space.permissions(role, folder.profile)
    chain, model_notices = (
        ([request.model], []) if request.model else models.models_of(folder, space)
    )
    environ = {
        **variables.passed_settings(folder),
        **variables.host_text(folder, space),
        **variables.of_models(folder, chain),
        "SPACE_ID": space.id,
        "CALLER_ID": request.caller,
        "CALLER_PERMISSIONS": ",".join(permissions),
        "PERSONA_EXCLUSIVE": str(space.exclusive).lower(),
        **({"SCHEDULED_TASK": task} if task else {}),
    }
    members = variables.compact_json(space.members)
    if len(members.encode()) <= variables.MAX_VARIABLE_BYTES:
        environ["SPACE_MEMBERS"] = members

    history, history_notices = _history(folder, request)
    if request.history is None:
        environ |= variables.speakers(folder, space, history)
    payload = _payload(request, role, history)
    notices = [*request.notices, *model_notices, *history_notices, *_caveats(folder)]
    inputs = _inputs(folder, space, Settings.load(environ), payload, notices)
    if profile := "active-profile.json" in source and folder.sources(space.id).get("host.profile"):
        source = f"member_permissions in {profile}"
    caller = replace(inputs.caller, permissions_source=source)
    return RunPlan(environ, payload, replace(inputs, caller=caller))


def _history(folder: Folder, request: Request) -> tuple[list[Row], list[Notice]]:
    if request.history is not None:
        return request.history, []
    window = folder.config.get("CONTEXT_WINDOW_SIZE")
    rows = request.space.history(window, request.host_version)
    lost = _turns(request.space.history(window, OWN_AMBIENT_BUDGET)) - _turns(rows)
    notice = Notice(_PUSHED_OUT.format(counted(lost, "earlier turn")), code="history_pushed_out")
    return rows, [notice] if lost else []


def _turns(rows: list[Row]) -> int:
    return sum(row["role"] == "user" for row in rows)


def _payload(request: Request, role: str, history: list[Row]) -> dict[str, Any]:
    space = request.space
    return {
        "spaceId": space.id,
        "spaceWorkspace": f"/spaces/{space.id}",
        "messages": history,
        "prompt": repair(request.message),
        "callerId": request.caller,
        "callerRole": role,
        **({"authorName": request.name} if request.name else {}),
        "preferences": space.preferences(),
        "claimedEnvSources": {},
        "nonce": "0" * 16,
    }


def _caveats(folder: Folder) -> list[Notice]:
    return [
        PREVIEW_NOTICE,
        *([] if folder.has_companion else [_NO_COMPANION]),
        *folder.caveats(),
        *(
            Notice(folder.shorten(str(fault)), code="trace_setting")
            for fault in variables.tracing_faults(folder).values()
        ),
        *(why.about(folder.shorten(str(path))) for path, why in folder.flaws()),
    ]


def _inputs(
    folder: Folder, space: Space, settings: Settings, fields: dict[str, Any], notices: list[Notice]
) -> Inputs:
    payload = Payload.model_validate(fields)
    # A list too long for a variable still reaches a caller who may ask the host for it.
    listed = settings.space_members is not None or "roles.list" in (
        settings.caller_permissions or ()
    )
    asked = payload.model_copy(update={"members": space.members if listed else None})
    caller, roster, _ = identify(asked, settings)
    return Inputs(
        settings,
        payload,
        caller,
        replace(roster, source="space_roles (mrctl roles)" if listed else None),
        global_dir=mount("global", folder.global_dir, GLOBAL_MOUNT, folder.global_layers),
        workspace=mount(
            "space",
            folder.workspace(space.id),
            payload.space_workspace,
            folder.space_layers(space.id),
        ),
        docs=DOCS_MOUNT,
        notices=notices,
    )
