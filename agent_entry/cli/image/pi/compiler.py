"""Compile an installed pi with Bun into one program, which starts in half of Node's time.

The image's build runs this module with the arguments `LAUNCHER [BUN]`.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.errors import EntryError

_ENTRY = Path(__file__).with_name("compiled.mjs")
_RESIZER = Path(__file__).with_name("compiled_resizer.mjs")
_PACKAGE = "node_modules/@earendil-works/pi-coding-agent"
# pi asks for this very path. Were it not in the program, Bun would run a file of that name from
# the working directory.
_WORKER = "src/utils/image-resize-worker.ts"
_FLAGS = (
    *("--compile", "--bytecode", "--format=esm", "--splitting"),
    *("--minify-syntax", "--minify-whitespace"),
    # Otherwise a file in the working directory could run code in pi, or set its variables.
    *("--no-compile-autoload-bunfig", "--no-compile-autoload-dotenv"),
    "--compile-exec-argv=--no-install",
)


def compile_pi(launcher: Path, bun: Path) -> None:
    """Compile the pi in the launcher's folder, write the launcher, and try it.

    The folder must not move afterwards: the program loads a WebAssembly file by its full path.
    """
    home = launcher.parent
    # pi looks for its manual and its themes beside the program.
    program, themes = home / _PACKAGE / "pi", home / _PACKAGE / "theme"
    themes.unlink(missing_ok=True)
    themes.symlink_to("dist/modes/interactive/theme")
    shutil.copyfile(_ENTRY, home / _ENTRY.name)
    (home / _WORKER).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_RESIZER, home / _WORKER)
    done = subprocess.run(
        [bun, "build", *_FLAGS, _ENTRY.name, _WORKER, "--outfile", program],
        cwd=home,
        env={},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        raise EntryError(f"Bun ended with status {done.returncode}. {done.stderr.strip()[-500:]}")
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n')
    launcher.chmod(0o755)
    warm_up(launcher)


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
    # The image's build warms up the pi that it names, or compiles it if it also names a Bun.
    if sys.argv[2:]:
        compile_pi(Path(sys.argv[1]), Path(sys.argv[2]))
    else:
        warm_up(Path(sys.argv[1]))
