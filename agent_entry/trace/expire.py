"""Remove old traces, and nothing else."""

import os
import re
from contextlib import suppress
from pathlib import Path

_DAY_SECONDS = 86_400
_CONTAINER_NAME = re.compile(r"mercury-(?:.+-)?\d{13}-\d+\.jsonl")
_FIRST_LINE = re.compile(rb'\{(?=[^\n]*"v":\s*\d)(?=[^\n]*"ts":)(?=[^\n]*"event":)')


def is_trace(entry: os.DirEntry[str]) -> bool:
    """Whether a file is a trace, judging by the host's naming scheme or else by its first line.

    The name alone is enough, because a killed run may leave the file empty.
    """
    if not entry.name.endswith(".jsonl") or not entry.is_file(follow_symlinks=False):
        return False
    if _CONTAINER_NAME.fullmatch(entry.name):
        return True
    with suppress(OSError), open(entry, "rb") as file:
        return bool(_FIRST_LINE.match(file.read(200)))
    return False


def expire(folder: Path, ttl_days: float, now: float) -> list[str]:
    """Delete traces older than `ttl_days`, and return their names. Concurrent calls are safe."""
    removed = []
    oldest = now - ttl_days * _DAY_SECONDS
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.stat(follow_symlinks=False).st_mtime < oldest and is_trace(entry):
                    os.unlink(entry)
                    removed.append(entry.name)
    return sorted(removed)
