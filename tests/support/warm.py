"""What the fork server does once, so that no fork has to: all that a run imports or builds late."""

import gc
import sys
from importlib import import_module
from pkgutil import walk_packages

from pydantic import BaseModel

import agent_entry

OURS = (found.name for found in walk_packages(agent_entry.__path__, "agent_entry."))
LATE = (
    *(name for name in OURS if not name.endswith("__main__")),
    *("anyio._backends._asyncio", "jinja2", "markdown_it", "yaml"),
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
