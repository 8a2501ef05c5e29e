"""The facts about a run, for a trace and an inspection."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from agent_entry import __version__
from agent_entry.context.snapshot import Inputs
from agent_entry.host.payload import Payload
from agent_entry.pi.handout import in_force
from agent_entry.pi.locate import installed_version


def header(inputs: Inputs, name: str, sandbox: str, pi: Path) -> dict[str, Any]:
    settings, caller = inputs.settings, inputs.caller
    commit = settings.agent_entry_commit
    return {
        "name": name,
        "bot": settings.bot_username,
        "project": None,
        "space": caller.space,
        "workspace": inputs.workspace.shown,
        "caller": caller.id,
        "caller_name": caller.name,
        "role": caller.role,
        "permissions": list(caller.permissions),
        "permissions_source": caller.permissions_source,
        "mode": "override" if settings.override_pi_system_prompt else "append",
        "pi_version": installed_version(pi),
        "model_chain": [leg.model_dump() for leg in settings.chain],
        "sandbox": sandbox,
        "secrets": in_force(settings.machine, caller.role),
        "build": f"{__version__}+{commit}" if commit else __version__,
    }


def replay(inputs: Inputs, now: datetime, seconds_left: float) -> dict[str, Any]:
    """What the host gave this run alone, and a project's files cannot give again."""
    settings = inputs.settings
    variables = {
        "CALLER_PERMISSIONS": ",".join(inputs.caller.permissions),
        "MERCURY_DENIED_CLIS": ",".join(settings.machine.denied),
        "HISTORY_SPEAKERS": json.dumps(settings.history_speakers or []),
    }
    kept = set(Payload.model_fields) - {"extra_env", "claimed_env_sources"}
    payload = inputs.payload.model_dump(mode="json", by_alias=True, include=kept, exclude_none=True)
    seconds = max(0, int(seconds_left))
    return {"payload": payload, "variables": variables, "now": now, "seconds_left": seconds}
