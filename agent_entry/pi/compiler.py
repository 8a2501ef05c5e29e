"""Compile an installed pi with Bun into one program, which starts in half of Node's time.

The image's build runs this too: `python -m agent_entry.pi.compiler LAUNCHER BUN`.
"""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from agent_entry.errors import EntryError
from agent_entry.pi.compile_cache import warm_up

_ENTRY = Path(__file__).with_name("compiled.mjs")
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
    (home / _WORKER).write_text(f'import "../../{_PACKAGE}/dist/utils/image-resize-worker.js";\n')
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


if __name__ == "__main__":
    compile_pi(Path(sys.argv[1]), Path(sys.argv[2]))
