"""Run a command for people, as they would."""

import ctypes
import gc
import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import ExitStack, chdir
from datetime import datetime
from pathlib import Path
from select import select
from tempfile import TemporaryFile
from unittest import mock

import pytest
from rich.cells import cell_len

from agent_entry.cli import main as cli
from agent_entry.cli.traces.read import record_of
from agent_entry.cli.traces.recorded import kind_of
from agent_entry.runtime.record.redact import Redactor
from agent_entry.runtime.record.trace import Tracer
from tests.support import forked
from tests.support.bot import AGENT_ENTRY, FIXTURES, write

TRACE_V1 = FIXTURES / "trace-v1.jsonl"
# With the fields that the first release did not write.
TRACE_V1_FULL = TRACE_V1.with_name("trace-v1-full.jsonl")
# Escapes that clear the screen and set the title, a bidi override, and rich's markup.
HOSTILE = "\x1b[2J\x1b]0;owned\x07 \x9b31m \u202e [bold red]loud[/nothing] :smile:"
_START_NO_PROCESS = [("check",), ("status",), ("approve",), ("memory",), ("traces",)]


def _environ(env):
    return {"PATH": os.defpath} | {name: str(value) for name, value in (env or {}).items()}


def in_process(main, arguments, env, cwd=None):
    """Run a program's `main` here, which saves Python's start. It has no input."""
    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile()) for _ in range(2)]
        for descriptor, (name, file) in enumerate(zip(("stdout", "stderr"), files, strict=True), 1):
            stack.callback(os.close, saved := os.dup(descriptor))
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(file.fileno(), descriptor)
            stream = stack.enter_context(open(descriptor, "w", encoding="utf-8", closefd=False))
            stack.enter_context(mock.patch.object(sys, name, stream))
        stack.enter_context(mock.patch.dict(os.environ, env, clear=True))
        stack.enter_context(mock.patch.object(sys, "argv", arguments))
        stack.enter_context(chdir(cwd or "."))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        try:
            code = main()
        except SystemExit as ended:
            code = ended.code
        sys.stdout.flush()
        sys.stderr.flush()
        printed = [os.pread(file.fileno(), 1 << 28, 0) for file in files]
    return subprocess.CompletedProcess(arguments, code, *printed)


def call(*arguments, env=None, stdin=b"", code=0, program=False, **options):
    """With `code=None`, any exit status will do.

    A command that starts no process runs in this one, and any other in a fork. It is the real
    program if `program` asks for that, or a variable or an option concerns the process itself.
    """
    command, env = [AGENT_ENTRY, *map(str, arguments)], _environ(env)
    plain = options.keys() <= {"cwd"} and forked.suits(env) and not program
    light = arguments[:1] in _START_NO_PROCESS and "export" not in arguments
    if plain and (light or "--help" in arguments):
        done = in_process(cli.main, command, env, **options)
    elif plain:
        done = forked.run(command, env, stdin=stdin, **options)
    else:
        done = subprocess.run(command, env=env, input=stdin, capture_output=True, **options)
    # Decoded here, as text mode would change line ends.
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert code in (None, done.returncode), done.stderr
    assert "Traceback" not in done.stderr
    return done


def call_json(*arguments, **options):
    return json.loads(call(*arguments, "--json", **options).stdout)


def on_a_terminal(*arguments, env=None, cwd=None, columns=80):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    environ = _environ(env) | {"TERM": "xterm-256color"}
    command = [AGENT_ENTRY, *map(str, arguments)]
    terminal = Path(os.ttyname(theirs))
    process, shown = (
        forked.start(command, environ, cwd, [terminal, terminal, Path(os.devnull)]),
        b"",
    )
    while process.is_alive() | bool(ready := select([ours], [], [], 0.01)[0]):
        shown += os.read(ours, 65536) if ready else b""
    os.close(ours)
    os.close(theirs)
    assert process.exitcode == 0
    return shown.decode().replace("\r\n", "\n")


def widest(output):
    return max(map(cell_len, output.split("\n")))


def words(output):
    """The output without its wrapping and padding."""
    return " ".join(output.split())


def at_start_up(folder, code):
    """Variables under which Python runs `code` first, to stand for a different machine."""
    return {"PYTHONPATH": write(folder / "site/sitecustomize.py", code).parent}


def fixture_lines(path=TRACE_V1):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line]


def as_trace(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def rewritten(lines, scratch):
    """As today's writer gives these lines, but at their own times."""
    run, context, *rest = lines
    tracer = Tracer(Redactor({}), on_fault=pytest.fail)
    tracer.open(scratch)
    for line in (run | {"message": context["blocks"][-1]["text"]}, context, *rest):
        fields = record_of(line).model_dump(by_alias=True, exclude={"ts"})
        for layer in fields.get("blocks") or ():
            layer.setdefault("kind", kind_of(layer["id"]))
        tracer.write(**fields)
    return [new | {"ts": old["ts"]} for old, new in zip(lines, fixture_lines(scratch), strict=True)]


def without_privilege():
    """For `preexec_fn`: root too is then held to a file's mode."""
    drop_from_bounding_set, dac_override, dac_read_search = 24, 1, 2
    if os.geteuid() == 0:
        for capability in (dac_override, dac_read_search):
            assert ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0) == 0


def assert_nothing_is_lost(lines, shown):
    """Every value in a trace's lines is in what `traces show --json` gave."""
    run, context, *events = ({n: v for n, v in line.items() if n != "v"} for line in lines)
    _assert_holds(shown["run"] | {"ts": shown["started"], "event": "run"}, run)
    first = {"blocks": shown["first_blocks"] or shown["blocks"]}
    first["notices"] = shown["notices"][: len(context["notices"])]
    _assert_holds(shown | first | {"ts": context["ts"], "event": "context"}, context)
    _assert_holds(shown["events"], events)


def _assert_holds(read, written):
    if isinstance(written, dict):
        for name, value in written.items():
            # A layer leaves out those of its newer fields that are empty.
            _assert_holds(read.get(name, ""), value)
    elif isinstance(written, list):
        for pair in zip(read, written, strict=True):
            _assert_holds(*pair)
    elif isinstance(written, str) and re.fullmatch(r"\d{4}-\S+\+00:00", written):
        assert datetime.fromisoformat(read) == datetime.fromisoformat(written)
    else:
        assert read == written
