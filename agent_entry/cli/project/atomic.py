"""The atomic file writer that `approve` and `install` use to write into a project."""

import os
from pathlib import Path

from agent_entry.runtime.atomic import replace_file


def publish(path: Path, text: str) -> None:
    """Replace a file in one step. Whatever the umask, a container's user (uid 1000) can read it."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
    replace_file(path, text.encode(), lambda descriptor: os.fchmod(descriptor, 0o644))
