"""The paths that the model sees, and where they are in a scratch copy.

A copy mirrors a container's file tree: /spaces/main is at ROOT/spaces/main. It holds only the
mounts, and every symlink in it points inside it. So a path that begins with ROOT and has no `..`
cannot escape, whichever other spellings of the path pi tries.
"""

import os
import re
from typing import NamedTuple

from agent_entry.runtime.prompt.files import tool_path

HOME = "/home/mercury"


class Places(NamedTuple):
    workspace: str
    global_dir: str
    docs: str | None
    # Where pi's preamble says that pi is installed. None keeps this machine's path.
    pi: str | None

    def allow(self, root: str, path: str, *, writing: bool) -> str | None:
        """Return the path to give pi in place of the model's, or None if it is out of bounds."""
        try:
            absolute = tool_path(path, self.workspace, HOME)
            real = os.path.realpath(root + absolute)
        except ValueError:  # A NUL, or a malformed URL.
            return None
        folders = [self.workspace] if writing else [self.workspace, self.global_dir, self.docs]
        if not any(f"{real}/".startswith(f"{root}{folder}/") for folder in folders if folder):
            return None
        # A plain relative path stays, as a subagent may have a working directory of its own.
        plain = path in (".", absolute.removeprefix(f"{self.workspace}/"))
        return path if plain and re.match(r"[\w.]", path) else root + absolute
