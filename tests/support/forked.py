"""Run `agent-entry` in a fork of a process that has imported it, as imports are half of a run.

pi, the sandbox and all that the program starts are real. `/proc` shows the fork server's command
line and variables, so a test of those, or of start-up itself, needs the real program.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agent_entry import cli

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(f"agent_entry.commands.{name}" for name in cli.COMMANDS if name != "verify"),
        "agent_entry.run.process.message",
        "agent_entry.scripted",
    ]
)


def suits(env):
    """Python reads these as it starts."""
    return not any(name.startswith(("PYTHON", "LC_", "LANG")) for name in env)


def run(command, env, cwd=None, stdin=b""):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_bytes(stdin)
        process = _CONTEXT.Process(target=_main, args=(command, env, cwd or ".", streams))
        process.start()
        process.join(timeout=150)
        process.kill()
        process.join()
        printed = [stream.read_bytes() for stream in streams[1:]]
    return subprocess.CompletedProcess(command, process.exitcode, *printed)


def _main(command, env, cwd, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for descriptor, (stream, mode) in enumerate(zip(streams, "raa", strict=True)):
        with stream.open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv, sys.stdin = command, os.fdopen(0, closefd=False)
    sys.exit(cli.main())
