"""The host extension that tells a container what Mercury 0.9.0 does not, and keeps its traces."""

import hashlib
import os
from pathlib import Path

from agent_entry.errors import EntryError
from agent_entry.project.atomic import publish
from agent_entry.project.config import read_text

_SOURCES = Path(__file__).parent / "extension"


def install(folder: Path) -> list[str]:
    """Gives the names of the files that it wrote. If any file is not ours it writes none."""
    # The host loads index.ts, so that comes last, once all that it imports is there.
    sources = sorted(_SOURCES.glob("*.ts"), key=lambda path: (path.name == "index.ts", path))
    wanted = {folder / source.name: _signed(read_text(source)) for source in sources}
    for path in wanted:
        if os.path.lexists(path) and not _is_ours(path):
            raise EntryError(
                f"{path} was edited, or not written by agent-entry, so nothing was installed. "
                "Move it out of the way, and run this again."
            )
    outdated = [path for path, text in wanted.items() if read_text(path) != text]
    for path in outdated:
        publish(path, wanted[path])
    return [path.name for path in outdated]


def _signed(body: str) -> str:
    """The first line tells an untouched file of any release from one that holds someone's work."""
    digest = hashlib.sha256(body.encode()).hexdigest()[:16]
    return f"// Written by `agent-entry install`, checksum {digest}\n{body}"


def _is_ours(path: Path) -> bool:
    text = read_text(path)
    return not path.is_symlink() and text == _signed(text.partition("\n")[2])
