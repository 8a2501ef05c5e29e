"""The facts about a run that head both a trace and an inspection."""

from pathlib import Path
from typing import Any

from agent_entry import __version__
from agent_entry.context.snapshot import Inputs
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
        "build": f"{__version__}+{commit}" if commit else __version__,
    }
