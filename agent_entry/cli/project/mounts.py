"""What a run has mounted, and how to read those mounts in place, without copying them."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent_entry.runtime.prompt.files import Mount

# A file, a folder or a file's content. None hides whatever is beneath it.
Overlay = Path | bytes | None


def inside(mounts: Mapping[str, Overlay], folder: str) -> dict[str, Overlay]:
    """Return the mounts under `folder`, keyed by their paths relative to it."""
    start = f"{folder}/"
    return {at.removeprefix(start): one for at, one in mounts.items() if at.startswith(start)}


@dataclass
class OverlayMount(Mount):
    """A mount with other files and folders laid over it."""

    # Keyed by path in the mount. The overlay with the longest path wins.
    overlays: Mapping[str, Overlay] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._beneath = Mount(self.name, self.root, self.shown)
        self._empty = Mount(self.name, Path(os.devnull), self.shown)
        self._mounts: dict[str, tuple[Mount, str]] = {}
        self._children: dict[str, set[str]] = {}
        for path, overlay in self.overlays.items():
            exists = overlay.exists() if isinstance(overlay, Path) else overlay is not None
            while path and exists:
                path, name = posixpath.split(path)
                self._children.setdefault(path, set()).add(name)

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
            name for name in mount.names(inner) if posixpath.join(folder, name) not in self.overlays
        )
        return sorted({*kept, *self._children.get(folder, ())})

    def _read_bytes(self, path: str, limit: int) -> bytes:
        if isinstance(content := self.overlays.get(path), bytes):
            return content[:limit]
        mount, inner = self._route(path)
        return mount._read_bytes(inner, limit)

    def _holds_text(self, path: str) -> bool:
        return isinstance(self.overlays.get(path), bytes)

    def _route(self, path: str) -> tuple[Mount, str]:
        """Return the plain mount that holds `path`, and the path within that mount."""
        at = path
        while at and (at not in self.overlays or self._holds_text(at)):
            at = at.rpartition("/")[0]
        if at not in self.overlays:
            return self._beneath, path
        if not isinstance(overlay := self.overlays[at], Path):
            return self._empty, path
        if at not in self._mounts:
            shown, real = posixpath.join(self.shown, at), overlay.resolve()
            self._mounts[at] = (
                (Mount(self.name, real, shown), "")
                if real.is_dir()
                else (Mount(self.name, real.parent, posixpath.dirname(shown)), real.name)
            )
        mount, start = self._mounts[at]
        return mount, (start + path.removeprefix(at)).lstrip("/")
