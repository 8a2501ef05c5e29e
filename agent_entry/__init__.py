"""The agent container for the Mercury chat-bot host."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

__version__ = "0.1.0"
# The tag that build.sh gives the image by default.
IMAGE = "mercury-agent:python"


def keep_released_names(module: str) -> None:
    """Keep the released names that moved out of `module` importable. `released` lists them."""

    def find(name: str) -> object:
        # Python itself asks for private names, and for a submodule that it has yet to import.
        folders = vars(sys.modules[module]).get("__path__", [])
        if name.startswith("_") or PathFinder.find_spec(name, folders):
            raise AttributeError(name)
        return import_module("agent_entry.released").moved_name(module, name)

    vars(sys.modules[module])["__getattr__"] = find


class _MovedModules:
    """An import finder for modules that have moved since a release.

    It is last in `sys.meta_path`, so only an import that would otherwise fail loads the table.
    """

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not name.startswith("agent_entry."):
            return None
        spec: ModuleSpec | None = import_module("agent_entry.released").moved_module(name)
        return spec


sys.meta_path.append(_MovedModules())
