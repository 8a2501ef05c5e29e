"""Turn the run that the host would start into one that is safe to try, and that has the keys."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from agent_entry.cli.project import Project, environment, startup
from agent_entry.cli.project.run_spec import RunSpec, build_spec
from agent_entry.cli.project.run_vars import Variables
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt.conversation import attachment_path
from agent_entry.runtime.settings import Model
from agent_entry.runtime.text import first_few
from agent_entry.runtime.trial.hooks import Paths

# A model without prices costs nothing, so --max-cost alone would not end a runaway.
MOST_TURNS = 25

# Variables that give access to the host or to the project's traces.
_OUTWARD = ("API_URL", "API_SOCKET", "CALLER_TOKEN", "TRACE_DIR", "TRACE_RUNS", "CONTAINER_NAME")
# Notices to drop: the report already names the caller and the space, and a trial is no preview.
_NEEDLESS = ("preview", "no_companion", "default_space", "default_caller")


def trial_spec(
    project: Project,
    given: Variables,
    users_variables: Mapping[str, str],
    *,
    model: Model | None = None,
    fallbacks: bool = False,
    paths: Paths | None = None,
    docs: Path | None = None,
) -> RunSpec:
    """Return the spec for a trial. `users_variables` may hold keys that the project lacks.

    Unless `fallbacks` is set, the spec has only the first model, which is the one under test.
    """
    # A trial uses the profile that the host's next start will load, so it needs those skills too.
    spec = build_spec(
        project, given, model=model, fallbacks=fallbacks, restarted=True, paths=paths, docs=docs
    )
    keys, of_keys = environment.credentials(project, users_variables)
    known = {"MAX_RUN_TURNS": str(MOST_TURNS)} | keys | spec.environ
    providers = {one.provider for one in spec.chain}
    notices = [
        *(one for one in spec.notices if one.code not in _NEEDLESS),
        *_doubts(project, given, spec),
        *(notice for provider, notice in of_keys if provider in providers),
    ]
    environ = {name: value for name, value in known.items() if name not in _OUTWARD}
    return replace(spec, environ=environ, notices=notices)


def _doubts(project: Project, given: Variables, spec: RunSpec) -> list[Notice]:
    """Return notices about anything that could make a test pass for an unintended reason."""
    space, workspace, notices = project.space(spec.payload["spaceId"]), spec.workspace, []
    if given.role and given.role not in space.roles:
        cause = f"{space.id} has no role '{given.role}', so it has no permissions."
        notices.append(Notice(cause, f"Choices: {', '.join(space.roles)}.", code="unknown_role"))
    if (given.older or given.recalled) and not project.has_companion:
        cause = "Without the companion, the live bot recalls no older messages."
        notices.append(Notice(cause, "Add it with `agent-entry install`.", code="no_companion"))
    for file in given.attachments:
        shown = attachment_path(file.path, space.id, workspace.shown)
        if "\0" in shown or not workspace.exists(posixpath.relpath(shown, workspace.shown)):
            cause = f"The attachment {shown} does not exist, so the bot cannot open it."
            notices.append(Notice(cause, code="unknown_attachment"))
    if names := first_few([path.name for path in startup.hand_placed_skills(project)], 5):
        cause = f"No extension has these skills, so the next start deletes them: {names}."
        notices.append(Notice(cause, code="skill_without_extension"))
    return notices
