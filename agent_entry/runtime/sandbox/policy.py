"""What the agent may touch, whichever sandbox enforces it."""

import os
from dataclasses import dataclass
from pathlib import Path

from agent_entry.runtime.early_settings import IN_IMAGE, EarlySettings
from agent_entry.runtime.errors import EntryError


@dataclass(frozen=True)
class Policy:
    """The paths that a sandbox treats specially, with symlinks resolved.

    Every other path may be read and executed, but not written.
    """

    writable: list[Path]
    read_only: list[Path]
    hidden: list[Path]
    denied: list[Path]
    environment: dict[str, str]
    # A folder where pi can create its lock directories, but no confined process can change a file.
    sealed: Path | None = None


def make_policy(
    settings: EarlySettings, workspace: Path, scratch: Path, sealed: Path | None
) -> Policy:
    workspace, scratch = workspace.resolve(), scratch.resolve()
    hidden = [settings.io_dir.resolve()] if settings.io_dir else []
    if workspace in hidden:
        raise EntryError("IO_DIR is the workspace, which the agent can write. Use two folders.")
    if settings.trace_dir and settings.trace_dir.is_absolute():
        traces = _real(settings.trace_dir)
        hidden += [] if traces.is_relative_to(workspace) else [traces]
    # In the image the host's own read-only mounts protect these, and HOME can stay whole.
    read_only = [] if IN_IMAGE else [_real(settings.global_dir), _real(settings.docs_dir)]
    denied = _denied_files(settings)

    environment = {}
    writable = [workspace, scratch]
    if IN_IMAGE and os.access(settings.home, os.W_OK):
        writable.append(home := settings.home.resolve())
        if any(path.is_relative_to(home) for path in hidden + denied):
            # Landlock will grant what is in HOME now, but not HOME itself.
            for name in (".cache", ".config", ".local", ".npm"):
                (home / name).mkdir(exist_ok=True)
    else:
        environment["HOME"] = _made(scratch / "home")
        environment["PATH"] = f"{scratch}/home/.local/bin{os.pathsep}{settings.path}"
    for shared in (Path("/tmp").resolve(), Path("/dev/shm").resolve()):
        if shared.is_dir() and not any(
            path.is_relative_to(shared) for path in hidden + read_only + denied
        ):
            writable.append(shared)
    if scratch.parent not in writable:
        environment["TMPDIR"] = _made(scratch / "tmp")
    return Policy(writable, read_only, hidden, denied, environment, sealed)


def _denied_files(settings: EarlySettings) -> list[Path]:
    """Return the real file behind each denied name, in every PATH folder and the usual others."""
    folders = [Path(folder) for folder in settings.path.split(os.pathsep) if folder]
    folders += [settings.home / ".local/bin", settings.home / ".bun/bin"]
    folders += map(Path, ("/usr/local/bin", "/usr/local/sbin", "/usr/sbin", "/usr/bin"))
    files = {_real(folder / name) for name in settings.denied for folder in folders}
    return sorted(file for file in files if os.path.isfile(file))


def _real(path: Path) -> Path:
    # Unlike Path.resolve, this does not fail on a symlink loop.
    return Path(os.path.realpath(path))


def _made(folder: Path) -> str:
    folder.mkdir()
    return str(folder)
