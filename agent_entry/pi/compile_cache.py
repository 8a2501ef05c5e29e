"""Fill Node's compile cache, which a sandboxed pi can read but not write.

The image's build runs this too: `python -m agent_entry.pi.compile_cache LAUNCHER`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_entry.errors import EntryError
from agent_entry.scripted import ScriptedModel, Step, in_order


def warm_up(launcher: Path) -> None:
    """Run pi once in each of two API formats, since Node caches only the code that it has loaded.

    Raises `EntryError` if pi gives no answer, so this also tests a new launcher.
    """
    for model in ("anthropic/claude-opus-4-8", "scripted/scripted-model"):
        script = in_order(Step(tools=[("bash", {"command": "true"})]), Step("ready"))
        with ScriptedModel(script) as server, tempfile.TemporaryDirectory() as folder:
            Path(folder, "models.json").write_text(json.dumps({"providers": server.providers()}))
            # Every run loads the bridge, and with it pi's loader of extensions.
            extension = Path(folder, "empty.mjs")
            extension.write_text("export default () => {}")
            flags = ("--print", "--offline", "--no-session", "--extension", str(extension))
            done = subprocess.run(
                [launcher, *flags, "--model", model],
                input="Ready?",
                capture_output=True,
                text=True,
                cwd=folder,
                env={"PATH": os.defpath, "HOME": folder, "PI_CODING_AGENT_DIR": folder},
            )
        if done.stdout.strip() != "ready":
            raise EntryError(
                f"pi was installed but does not run. It said: {done.stderr.strip()[-500:]}"
            )


if __name__ == "__main__":
    warm_up(Path(sys.argv[1]))
