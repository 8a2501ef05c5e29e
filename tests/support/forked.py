"""Run `agent-entry` in a fork of a process that has imported it, as imports are half of a run.

pi, the sandbox and all that the program starts are real. `/proc` shows the fork server's command
line and variables, so a test of those, or of start-up itself, needs the real program.
"""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, contextmanager
from multiprocessing import util
from pathlib import Path
from types import SimpleNamespace

from agent_entry.cli import main as cli
from agent_entry.cli.trials import sampler
from agent_entry.runtime.trial import worker

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.warm"])


def suits(env):
    """Python reads these as it starts."""
    return not any(name.startswith(("PYTHON", "LC_", "LANG")) for name in env)


def run(command, env, cwd=None, stdin=b""):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_bytes(stdin)
        process = start(command, env, cwd, streams)
        process.join(timeout=150)
        process.kill()
        process.join()
        printed = [stream.read_bytes() for stream in streams[1:]]
    return subprocess.CompletedProcess(command, process.exitcode, *printed)


def start(command, env, cwd, streams):
    """`streams` are the paths of its stdin, stdout and stderr."""
    process = _CONTEXT.Process(target=_main, args=(command, env, cwd or ".", streams))
    process.start()
    return process


def _main(command, env, cwd, streams):
    modes = zip(streams, "raa", strict=True)
    with ExitStack() as stack:
        _become(command, env, cwd, [stack.enter_context(s.open(m)).fileno() for s, m in modes])
    if command[1:2] in (["ask"], ["blame"], ["replay"], ["test"]):
        _fork_workers_too()
    sys.exit(cli.main())


def _become(command, env, cwd, descriptors):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    sys.argv, sys.stdin = command, os.fdopen(0, closefd=False)


def _fork_workers_too():
    """From a fork made now, as the command will have threads by the time that it needs one."""
    if sys.platform != "linux":  # Elsewhere a datagram is too small for the variables.
        return
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    if not (server := os.fork()):
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            order, descriptors, *_ = socket.recv_fds(theirs, 1 << 18, 3)
            if not os.fork():
                _work(json.loads(order), descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
    util.Finalize(None, os.kill, (server, signal.SIGKILL), exitpriority=0)

    @contextmanager
    def start(command, cwd, env, stderr, **_):
        (their_in, stdin), (stdout, their_out) = os.pipe(), os.pipe()
        order = json.dumps([command[2:], env, str(cwd)]).encode()
        socket.send_fds(ours, [order], [their_in, their_out, stderr.fileno()])
        os.close(their_in)
        os.close(their_out)
        with open(stdout, "rb", 0) as printed:
            with open(stdin, "wb", 0) as told:
                yield SimpleNamespace(stdin=told, stdout=printed)
            printed.read()  # Until it has ended.

    sampler.subprocess = SimpleNamespace(Popen=start, PIPE=None)


def _work(order, descriptors):
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        _become(*order, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        tempfile.tempdir = None
        worker.main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
