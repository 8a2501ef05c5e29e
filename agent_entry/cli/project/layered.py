"""A mount with other files and folders overlaid on it. All are read in place, without copying."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent_entry.runtime.prompt.files import Mount

# A file, a folder or a file's content. A path that does not exist hides what is beneath it.
Overlay = Path | bytes
NOTHING = Path("/dev/null/nothing")


def inside(layers: Mapping[str, Overlay], folder: str) -> dict[str, Overlay]:
    """Return the layers under `folder`, keyed by their paths relative to it."""
    start = f"{folder}/"
    return {at.removeprefix(start): one for at, one in layers.items() if at.startswith(start)}


def mount(name: str, root: Path, shown: str, layers: Mapping[str, Overlay]) -> Mount:
    return _LayeredMount(name, root, shown, layers) if layers else Mount(name, root, shown)


@dataclass
class _LayeredMount(Mount):
    # Keyed by path in the mount. The layer with the longest path wins.
    layers: Mapping[str, Overlay] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._beneath = Mount(self.name, self.root, self.shown)
        self._mounts: dict[str, tuple[Mount, str]] = {}
        self._children: dict[str, set[str]] = {}
        for path, layer in self.layers.items():
            while path and (isinstance(layer, bytes) or layer.exists()):
                path, name = posixpath.split(path)
                self._children.setdefault(path, set()).add(name)

    def source(self, path: str) -> str:
        mount, inner = self._route(path)
        return mount.source(inner)

    def is_folder(self, path: str) -> bool:
        mount, inner = self._route(path)
        return path in self._children or (not self._holds_text(path) and mount.is_folder(inner))

    def exists(self, path: str) -> bool:
        mount, inner = self._route(path)
        return path in self._children or self._holds_text(path) or mount.exists(inner)

    def dangles(self, path: str) -> bool:
        mount, inner = self._route(path)
        return not self._holds_text(path) and mount.dangles(inner)

    def real_folder(self, path: str) -> str:
        mount, inner = self._route(path)
        return mount.real_folder(inner)

    def names(self, folder: str) -> list[str]:
        mount, inner = self._route(folder)
        kept = (
            name for name in mount.names(inner) if posixpath.join(folder, name) not in self.layers
        )
        return sorted({*kept, *self._children.get(folder, ())})

    def _read_bytes(self, path: str, limit: int) -> bytes:
        if isinstance(content := self.layers.get(path), bytes):
            return content[:limit]
        mount, inner = self._route(path)
        return mount._read_bytes(inner, limit)

    def _holds_text(self, path: str) -> bool:
        return isinstance(self.layers.get(path), bytes)

    def _route(self, path: str) -> tuple[Mount, str]:
        """Return the plain mount that holds `path`, and the path within that mount."""
        at = path
        while at and not isinstance(self.layers.get(at), Path):
            at = at.rpartition("/")[0]
        if not isinstance(layer := self.layers.get(at), Path):
            return self._beneath, path
        if at not in self._mounts:
            shown, real = posixpath.join(self.shown, at), layer.resolve()
            self._mounts[at] = (
                (Mount(self.name, real, shown), "")
                if real.is_dir()
                else (Mount(self.name, real.parent, posixpath.dirname(shown)), real.name)
            )
        mount, start = self._mounts[at]
        return mount, (start + path.removeprefix(at)).lstrip("/")
