"""Gather a run's inputs: settings, payload, caller and mounted folders."""

import os
from pathlib import Path

from agent_entry.context.files import Mount
from agent_entry.context.snapshot import Inputs
from agent_entry.errors import EntryError
from agent_entry.host.caller import identify
from agent_entry.host.payload import Payload
from agent_entry.settings import Settings


def gather_inputs(settings: Settings, payload: Payload) -> Inputs:
    workspace = os.path.abspath(payload.space_workspace)
    if not os.path.isdir(workspace):
        raise EntryError(
            f"The workspace {workspace} is missing. "
            "Mount it, or correct spaceWorkspace in input.json."
        )
    machine = settings.machine
    caller, roster, notices = identify(payload, settings)
    return Inputs(
        settings,
        payload,
        caller,
        roster,
        global_dir=Mount("global", machine.global_dir, str(machine.global_dir)),
        workspace=Mount("space", Path(workspace), workspace),
        docs=str(machine.docs_dir) if os.path.exists(machine.docs_dir / "README.md") else None,
        notices=notices,
    )
