"""`inbox` and `outbox`, which the host empties and attaches from, following a link as its own."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from agent_entry.errors import EntryError
from agent_entry.notices import Notice


def remove_links(workspace: Path) -> list[Notice]:
    """Returns a notice for each."""
    # The agent may have locked the folder, which does not stop a host that runs as root.
    if not os.access(workspace, os.W_OK | os.X_OK):
        with suppress(OSError):
            workspace.chmod(workspace.stat().st_mode | stat.S_IRWXU)
    notices = []
    for box in filter(os.path.islink, (workspace / "inbox", workspace / "outbox")):
        try:
            box.unlink()
        except OSError as error:
            raise EntryError(
                f"{box} is a link, and cannot be removed ({error.strerror}). Remove it by hand."
            ) from None
        notices.append(
            Notice(
                "symlink_removed",
                f"{box.name} was a link, and is removed: "
                "through it the host would attach or delete its own files.",
            )
        )
    return notices
