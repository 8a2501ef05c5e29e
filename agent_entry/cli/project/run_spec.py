"""Describe a run without the host: what the host and the companion would give its container.

`check`, `approve`, `dump`, `inspect` and every trial start from `build_spec`, so they all agree on
what a run gets.
"""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from agent_entry.cli.project import environment, recall, startup
from agent_entry.cli.project.database import HOST_VERSION, OWN_AMBIENT_BUDGET, Row, Space, Version
from agent_entry.cli.project.mounts import Overlay, OverlayMount, inside
from agent_entry.cli.project.project import Project
from agent_entry.cli.project.run_vars import Variables, in_zone, payload_rows
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.loop.deadline import Deadline
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.payload import Payload, identify
from agent_entry.runtime.pi.locate import IMAGE_HOME
from agent_entry.runtime.prompt.conversation import local_zone
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.prompt.instructions import NAMES
from agent_entry.runtime.prompt.snapshot import Inputs
from agent_entry.runtime.settings import Model, Settings
from agent_entry.runtime.text import counted, first_few, repair
from agent_entry.runtime.trial.hooks import Output, Overrides, Paths

GLOBAL_MOUNT = "/home/mercury/.pi/agent"
DOCS_MOUNT = "/docs/mercury"

# The host mounts only these entries of the global folder, and not the `auth.json` beside them.
_MOUNTED = (".pi", "AGENTS.md", "skills", "agents", "commands", "prompts", "extensions")
# A run would read these as instructions, but never finds them in the global folder.
UNMOUNTED = tuple(name for name in NAMES if name not in _MOUNTED)

_NOT_MOUNTED = Notice(
    "The host does not mount this file, so no run gets its instructions.",
    "Move its text into AGENTS.md in the same folder, and delete it.",
    code="not_mounted",
)
_PREVIEW = Notice(
    "`inspect` lacks what extensions add: text, permissions and denied programs.", code="preview"
)
_NO_COMPANION = Notice(
    "The companion is missing, so runs lack what it adds, and so does this report.",
    "Add it with `agent-entry install`.",
    code="no_companion",
)
# HOST_PROMPT_PARTS is not listed, as it does not change the prompt.
_FROM_THE_COMPANION = ("SPACE_MEMBERS", "PERSONA_EXCLUSIVE", "SCHEDULED_TASK")


@dataclass(frozen=True)
class RunSpec:
    # Without the variables that hold paths. Never print it, as it may hold keys.
    environ: dict[str, str] = field(repr=False)
    payload: dict[str, Any]
    # What lies at each path that the model sees. One mount may lie inside another.
    mounts: dict[str, Overlay]
    overrides: Overrides
    # What was assumed, and how the live bot's run may differ.
    notices: list[Notice]

    def with_overrides(self, **changes: Any) -> Self:
        return replace(self, overrides=self.overrides.model_copy(update=changes))

    def without(self, *patterns: str) -> Self:
        return self.with_overrides(without=[*self.overrides.without, *patterns])

    def with_files(self, files: Mapping[str, bytes | None]) -> Self:
        """Return the spec with these files laid over the workspace. None removes a file."""
        workspace = self.overrides.paths.workspace
        overlays = {f"{workspace}/{path}": content for path, content in files.items()}
        return replace(self, mounts=self.mounts | overlays)

    @property
    def chain(self) -> list[Model]:
        return [Model(**model) for model in json.loads(self.environ["MODEL_CHAIN"])]

    @property
    def models(self) -> list[str]:
        return list(map(str, self.chain))

    @property
    def workspace(self) -> Mount:
        return self._in_place("space", self.overrides.paths.workspace)

    @cached_property
    def inputs(self) -> Inputs:
        """The inputs of a run that reads the mounts in place, without a copy."""
        settings, payload = Settings.load(self.environ), Payload.model_validate(self.payload)
        caller, roster, notices = identify(payload, settings)
        global_dir = self._in_place("global", self.overrides.paths.global_dir)
        return self.overrides.apply(
            Inputs(settings, payload, caller, roster, global_dir, self.workspace, None, notices)
        )

    def _in_place(self, name: str, shown: str) -> Mount:
        # The global folder is not itself a mount. It is read all the same, so that a report can
        # explain a misnamed file in it.
        mounted = self.mounts.get(shown)
        root = mounted if isinstance(mounted, Path) else Path(self.overrides.file_sources[shown])
        overlays = {
            at: one
            for at, one in inside(self.mounts, shown).items()
            # Docker follows a symlink that it is told to mount, wherever that leads.
            if one != root / at or (os.path.islink(root / at) and os.path.exists(root / at))
        }
        if self.mounts.get(shown, root) is None:
            overlays[""] = None
        return self.overrides.name_mount(OverlayMount(name, root, shown, overlays=overlays), shown)


def build_spec(
    project: Project,
    given: Variables,
    *,
    model: Model | None = None,
    fallbacks: bool = True,
    host_version: Version = HOST_VERSION,
    restarted: bool = False,
    paths: Paths | None = None,
    docs: Path | None = None,
) -> RunSpec:
    """Return the run for a message or task. The project supplies whatever is not `given`.

    With `restarted`, the run gets the skills that the host's next start will copy. `paths` are
    those that the model sees, by default a container's, and `docs` is the manual to mount.
    """
    space, given, notices = project.resolve(given)
    role = given.role or space.role(given.caller or "", project.admins)
    permissions, permissions_source = space.permissions(role, project.profile)
    chain, of_models = ([model], []) if model else environment.models_of(project, space)
    absent, configured = only_by_companion(project), environment.passed_settings(project)
    passed = {name: text for name, text in configured.items() if name not in absent}
    settings = project.settings(*passed)
    zone, _ = local_zone(settings)
    now = in_zone(given.now or datetime.now(UTC), zone)
    history, speakers, of_history = _history(project, space, given, host_version, now, zone)
    recalled, of_recall = recall.variables(project, space, given, permissions, settings, now)
    if not (project.has_companion or given.older or given.recalled):
        recalled, of_recall = {}, []
    of_caller = environment.of_caller(space, given, permissions)

    environ = {
        **passed,
        **environment.host_text(project, space, given.extensions),
        **environment.of_models(project, chain if fallbacks else chain[:1]),
        **{name: text for name, text in of_caller.items() if name not in absent},
        **speakers,
        **recalled,
    }
    payload: dict[str, Any] = _payload(space, given, role) | {
        "messages": history,
        "anchorMessages": payload_rows(given.reply_to, now, zone),
    }
    if "roles.list" in permissions:
        payload["members"] = space.members  # A real run could ask the host.

    paths = paths or Paths(payload["spaceWorkspace"], GLOBAL_MOUNT, DOCS_MOUNT, str(IMAGE_HOME))
    mounts = _mounts(project, space.id, paths, docs, restarted=restarted)
    sources = {at: one for at, one in mounts.items() if isinstance(one, Path)}
    sources[paths.global_dir] = project.global_dir
    layer_sources = {"members": "space_roles (mrctl roles)"} | project.sources(space.id)
    if "active-profile.json" in permissions_source and "host.profile" in layer_sources:
        permissions_source = f"member_permissions in {layer_sources['host.profile']}"
    overrides = Overrides(
        paths=paths,
        now=now,
        seconds_left=int(Deadline.of_run(settings, time.monotonic()).seconds_left),
        commands={
            command.strip(): Output(known.output, known.failed)
            for command, known in given.commands.items()
        },
        fallbacks=fallbacks,
        file_sources={at: os.fspath(path) for at, path in sources.items()},
        layer_sources=layer_sources,
        permissions_source=permissions_source,
    )
    notices += [*_restart_needed(project), *of_models, *of_history, *of_recall]
    notices += _caveats(project)
    spec = RunSpec(environ, payload, mounts, overrides, notices)
    return spec.with_files({path: text.encode() for path, text in given.files.items()})


def only_by_companion(project: Project) -> set[str]:
    """Return the variables that this project's runs lack, because it has no companion."""
    if project.has_companion:
        return set()
    config, zone = project.config, "DEFAULT_TIMEZONE"
    is_lost = config.find(zone) and not (zone in config.from_env and config.passes_all)
    return {*_FROM_THE_COMPANION, *([zone] if is_lost else [])}


def unmounted_instructions(project: Project) -> list[Notice]:
    """Return a notice for each global instructions file that no run gets."""
    names = sorted({path.name for path in project.global_dir.glob("*")} & {*UNMOUNTED})
    paths = [project.global_dir / name for name in names] if project.hosted else []
    return [_NOT_MOUNTED.about(project.shorten(str(path))) for path in paths if _is_lost(path)]


def _is_lost(path: Path) -> bool:
    """Whether the file is not also AGENTS.md, by a link or on a case-insensitive file system."""
    with suppress(OSError):
        return not path.samefile(path.with_name("AGENTS.md")) and path.is_file()
    return path.is_file()


def _mounts(
    project: Project, space: str, paths: Paths, docs: Path | None, *, restarted: bool
) -> dict[str, Overlay]:
    """Return every mount of a run, keyed by the path that the model sees."""
    in_global: dict[str, Overlay] = dict.fromkeys(UNMOUNTED)
    mounts: dict[str, Overlay] = {paths.workspace: project.workspace(space)}
    if project.hosted:
        in_global |= {name: project.global_dir / name for name in _MOUNTED}
    else:  # Whatever a host has left in a profile's folder is no part of the profile.
        mounts[paths.global_dir] = None
    in_global |= project.global_overlays
    if restarted:
        in_global |= startup.skills_at_next_start(project)
    mounts |= {f"{paths.global_dir}/{at}": one for at, one in in_global.items()}
    mounts |= {f"{paths.workspace}/{at}": one for at, one in project.space_overlays(space).items()}
    if docs and paths.docs:
        mounts |= {f"{paths.docs}/{name}": docs / name for name in ("README.md", "docs")}
    return mounts


def _payload(space: Space, given: Variables, role: str) -> dict[str, Any]:
    return {
        "spaceId": space.id,
        "spaceWorkspace": f"/spaces/{space.id}",
        "prompt": repair(given.message or ""),
        "callerId": given.caller,
        "callerRole": role,
        **({"authorName": given.name} if given.name is not None else {}),
        "attachments": [file.in_payload() for file in given.attachments],
        "preferences": space.preferences(),
        "claimedEnvSources": {},
        "nonce": "0" * 16,
    }


def _history(
    project: Project,
    space: Space,
    given: Variables,
    host_version: Version,
    now: datetime,
    zone: tzinfo,
) -> tuple[list[Row], dict[str, str], list[Notice]]:
    """Return the payload's history rows, the variable that names their speakers, and notices."""
    if given.history is not None:
        rows = payload_rows(given.history, now, zone)
        speakers = [
            {"at": row["createdAt"], "id": said.caller, "name": said.name, "task": said.scheduled}
            for said, row in zip(given.history, rows, strict=True)
            if said.name or said.caller or said.scheduled
        ]
        return rows, {"HISTORY_SPEAKERS": json.dumps(speakers)}, []
    window = project.config.get("CONTEXT_WINDOW_SIZE")
    rows = space.history(window, host_version)
    lost = _turns(space.history(window, OWN_AMBIENT_BUDGET)) - _turns(rows)
    try:
        forgotten = set(recall.forgotten(project.data_dir))
    except EntryError as error:
        return [], {}, [Notice(f"No earlier message is sent: {error}", code="history_hidden")]
    rows = [row for row in rows if row["id"] not in forgotten]
    pushed_out = Notice(
        f"Overheard messages have pushed {counted(lost, 'earlier turn')} out of the history, as "
        "Mercury 0.9.0 counts them against the window.",
        "Raise context.window_size, or turn ambient.enabled off. For a later host, give "
        "--host-version 0.16.",
        code="history_pushed_out",
    )
    named = environment.speakers(project, space, rows) if project.has_companion else {}
    return rows, named, [pushed_out] if lost else []


def _turns(rows: list[Row]) -> int:
    return sum(row["role"] == "user" for row in rows)


def _restart_needed(project: Project) -> list[Notice]:
    files = [project.shorten(str(one.file)) for one in project.awaiting_restart]
    text = f"The live bot may differ until the host restarts and loads {first_few(files, 5)}."
    return [Notice(text, code="restart_needed")] if files else []


def _caveats(project: Project) -> list[Notice]:
    return [
        _PREVIEW,
        *([] if project.has_companion else [_NO_COMPANION]),
        *project.caveats(),
        *(
            Notice(project.shorten(str(fault)), code="trace_setting")
            for fault in environment.tracing_faults(project).values()
        ),
        *(why.about(project.shorten(str(path))) for path, why in project.flaws()),
        *unmounted_instructions(project),
    ]
