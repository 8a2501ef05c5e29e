"""What the fork server does once, so that no fork has to: all that a run imports or builds late."""

import gc
import sys
from importlib import import_module

from pydantic import BaseModel

from agent_entry.cli import main as cli

LATE = (
    *(f"agent_entry.cli.commands.{name}" for name in cli.COMMANDS if name != "verify"),
    *("agent_entry.runtime.message", "agent_entry.runtime.sandbox.forwarding"),
    *(
        "agent_entry.cli.image.scripted",
        "agent_entry.cli.traces.schema",
        "jinja2",
    ),
    *(
        "anyio._backends._asyncio",
        "markdown_it",
        "yaml",
    ),
    *(["landlockpy"] if sys.platform == "linux" else []),
    "tests.support.forked",
)


def build(model):
    for one in model.__subclasses__():
        if one.__module__.startswith("agent_entry"):
            one.model_rebuild()
        build(one)


for name in LATE:
    import_module(name)
build(BaseModel)
gc.freeze()
