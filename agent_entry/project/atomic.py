"""The one way in which `approve` and `install` write into a project."""

import os
import tempfile
from pathlib import Path


def publish(path: Path, text: str) -> None:
    """Replace a file in one step. Whatever the umask, a container's user (uid 1000) can read it."""
    for folder in reversed(path.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fchmod(descriptor, 0o644)
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
