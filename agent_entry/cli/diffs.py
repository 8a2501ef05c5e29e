"""Line diffs of texts, and of a space's files since their approval."""

import difflib
from contextlib import suppress

from agent_entry.runtime.prompt import approval
from agent_entry.runtime.prompt.files import Mount, Unreadable
from agent_entry.runtime.text import decode


def diff(old: str, new: str, context: int = 1) -> list[str]:
    """Return the hunks of a unified diff. Only LF ends a line, and a final LF is a difference."""
    before, after = (text.split("\n") if text else [] for text in (old, new))
    return list(difflib.unified_diff(before, after, n=context, lineterm=""))[2:]


def approval_diff(approved: str, current: str) -> list[str]:
    return diff(approved.removesuffix("\n"), current.removesuffix("\n"))


def since_approval(global_dir: Mount, workspace: Mount, space: str) -> dict[str, list[str]]:
    """Return a diff from the approved copy of each changed or missing file, by source."""
    found = {}
    with suppress(Unreadable):
        record = approval.read_record(global_dir, workspace, space)
        for file in record.files if record else ():
            if not file.in_place() and (kept := file.kept(workspace)):
                found[file.source] = approval_diff(decode(kept).text, decode(file.current()).text)
    return found
