"""A run's name, and where its trace goes."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent_entry.notices import Notice
from agent_entry.settings import Settings

_CONTAINER_NAME = re.compile(r"mercury-(?:[\w.-]+-)?\d+-\d+")


@dataclass(frozen=True)
class Place:
    """Where a trace goes. Old traces expire from `folder`; `file` is None for an untraced run."""

    folder: Path | None = None
    file: Path | None = None
    notices: tuple[Notice, ...] = ()


def run_name(settings: Settings, nonce: str, now: float) -> str:
    name = settings.container_name or _name_from_mounts(settings.machine.io_dir)
    name = name or f"run-{int(now * 1000)}-{nonce or os.urandom(8).hex()}"
    return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip(".")[:200] or "run"


def _name_from_mounts(io_dir: Path | None) -> str:
    """Return the container's name from the source of the IO directory's mount, or "".

    The host names that directory after the container, and passes the name in no other way.
    """
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            source, mount_point = line.split(" ")[3:5]
            if mount_point == str(io_dir) and _CONTAINER_NAME.fullmatch(Path(source).name):
                return Path(source).name
    return ""


def trace_place(settings: Settings, name: str, workspace: Path | None) -> Place:
    io_dir, folder, tracing = (
        settings.machine.io_dir,
        settings.machine.trace_dir,
        settings.trace_runs,
    )
    if folder is None:
        if tracing and io_dir is None:
            return Place(
                notices=(
                    Notice(
                        "TRACE_RUNS is on, but has nowhere to write. Set TRACE_DIR.",
                        code="trace_nowhere",
                    ),
                )
            )
        return Place(file=io_dir / "trace.jsonl" if tracing and io_dir else None)
    notices: tuple[Notice, ...] = ()
    if workspace and (workspace / folder).is_relative_to(workspace):
        # Otherwise the agent could symlink the folder elsewhere, and have us write and delete
        # there.
        folder = Path(os.path.realpath(workspace / folder))
        if not folder.is_relative_to(workspace.resolve()):
            return Place(
                notices=(
                    Notice(
                        "TRACE_DIR leads out of the workspace and is not used. Make it absolute.",
                        code="trace_nowhere",
                    ),
                )
            )
        if tracing:
            notices = (
                Notice(
                    "TRACE_DIR is in the workspace, where later runs for any caller can read it.",
                    code="trace_in_workspace",
                ),
            )
    elif not folder.is_absolute():
        return Place()
    return Place(folder, folder / f"{name}.jsonl" if tracing else None, notices)
