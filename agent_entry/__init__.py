"""The agent container for the Mercury chat-bot host."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

__version__ = "0.1.0"


def keep_released_names(module: str) -> None:
    """Have a module answer for the names that have left it. `released` lists them."""

    def find(name: str) -> object:
        # Python itself asks for private names, and for a submodule that it has yet to import.
        folders = vars(sys.modules[module]).get("__path__", [])
        if name.startswith("_") or PathFinder.find_spec(name, folders):
            raise AttributeError(name)
        return import_module("agent_entry.released").moved_name(module, name)

    vars(sys.modules[module])["__getattr__"] = find


class _MovedModules:
    """Python asks this last, so only an import that would fail loads the table."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not name.startswith("agent_entry."):
            return None
        spec: ModuleSpec | None = import_module("agent_entry.released").moved_module(name)
        return spec


sys.meta_path.append(_MovedModules())
