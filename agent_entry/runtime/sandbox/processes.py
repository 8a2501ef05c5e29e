"""Start confined processes, and make sure that none of their descendants outlives the run."""

import ctypes
import fcntl
import os
import resource
import signal
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import NamedTuple

from agent_entry.runtime.sandbox.choose import Sandbox
from agent_entry.runtime.sandbox.shell import HOLD, SET

# Node hides the lowest descriptors from its own children, but lets a high one leak to them.
CHANNEL_DESCRIPTOR = 3

_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE_SECONDS = 1.0
_LOOKS = 20


class Jobs(NamedTuple):
    """What the running commands and background jobs are doing."""

    command_lines: bytes
    # The device and inode of each file that one of them has open for writing.
    writing: set[tuple[int, int]]


class Processes:
    """Starts, reaps and kills the confined processes.

    It uses Popen, because anyio's open_process cannot apply Landlock between fork and exec.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        # Called when `end` or `end_all` has killed any job.
        self.on_jobs_killed: Callable[[Jobs], None] = lambda _jobs: None
        self._started: dict[int, Popen[bytes]] = {}
        self._held = ExitStack()
        if sandbox.sealed:
            (sandbox.sealed / HOLD).touch()
        # A shell that exec'd this process may have left children, which must not be killed.
        self._inherited = set(_children()[os.getpid()]) if _has_children() else set()
        if sys.platform == "linux":
            # Orphans now come to us instead of to init, however they detach themselves.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def start(
        self, command: list[str], cwd: Path, environment: dict[str, str], channel: int
    ) -> Popen[bytes]:
        def in_child() -> None:
            self.sandbox.restrict()
            # A core dump of pi would contain its keys.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(channel, CHANNEL_DESCRIPTOR)

        # If the shell wrapper sets the commands' PATH, pi keeps a PATH of its own.
        own_path = {"PATH": environment["PATH"]} if f"{SET}PATH" in environment else {}
        process = Popen(
            self.sandbox.command(command, cwd),
            cwd=cwd,
            env=environment | self.sandbox.environment | own_path,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            bufsize=0,
            pass_fds=[CHANNEL_DESCRIPTOR],
            preexec_fn=in_child,
            start_new_session=True,
        )
        self._started[process.pid] = process
        return process

    def output_of(
        self, command: str, cwd: Path, environment: dict[str, str], seconds: float
    ) -> str:
        """Run a confined shell command and return its stdout, or "" if it fails or times out."""
        with Popen(
            [*self.sandbox.prefix, "/bin/sh", "-c", command],
            cwd=cwd,
            env=environment | self.sandbox.environment,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=DEVNULL,
            preexec_fn=self.sandbox.restrict,
        ) as process:
            try:
                printed, _ = process.communicate(timeout=seconds)
            except TimeoutExpired:
                return ""
            finally:
                self.end(process)
        return "" if process.returncode else printed.decode(errors="replace").strip()

    def hold_commands(self) -> bool:
        """Make new commands wait in the shell wrapper. Return False if that cannot be done."""
        with suppress(OSError):
            if self.sandbox.sealed:
                hold = self._held.enter_context((self.sandbox.sealed / HOLD).open("r+b"))
                fcntl.flock(hold, fcntl.LOCK_EX | fcntl.LOCK_NB)
                hold.truncate(1)
                self._held.callback(hold.truncate, 0)
                return True
        return False

    def release_commands(self) -> None:
        self._held.close()

    def reap(self) -> None:
        """Collect children that have ended, or the agent would see them as still running."""
        for process in list(self._started.values()):
            if process.poll() is not None:
                del self._started[process.pid]
        if sys.platform == "linux":
            with suppress(ChildProcessError):
                while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    if ended.si_pid in self._started:
                        self._started.pop(ended.si_pid).poll()
                    else:
                        os.waitpid(ended.si_pid, 0)

    def end(self, process: Popen[bytes]) -> None:
        """End one process and what still descends from it."""
        if process.poll() is None:
            family = _families([process.pid], _children())
            jobs = self.jobs(among=family) if family[1:] else None
            _kill(family)
            process.wait()
            if jobs:
                self.on_jobs_killed(jobs)

    def end_all(self) -> None:
        jobs = self.jobs()
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < give_up:
            self.reap()
            children = _children() if _has_children() else defaultdict(list)
            ours = {*children[os.getpid()], *self._started} - self._inherited
            if not ours:
                break
            _kill(_families(list(ours), children))
            time.sleep(0.001)
        if jobs:
            self.on_jobs_killed(jobs)

    def jobs(self, among: list[int] | None = None) -> Jobs | None:
        """Return None if no command or job is running."""
        self.reap()
        running = self._tools()[0] if _has_children() else {}
        if not (tools := [pid for pid in running if among is None or pid in among]):
            return None
        lines, writing = [], set()
        for folder in (Path(f"/proc/{pid}") for pid in tools):
            with suppress(OSError):
                lines.append((folder / "cmdline").read_bytes())
                for descriptor in (folder / "fd").iterdir():
                    with suppress(OSError):
                        # The link's own mode shows how the file was opened.
                        if descriptor.lstat().st_mode & stat.S_IWUSR:
                            file = descriptor.stat()
                            writing.add((file.st_dev, file.st_ino))
        return Jobs(b"\0".join(lines), writing)

    def has_tools(self) -> bool:
        """Whether a command or a job may be running. Without /proc, that is always so."""
        self.reap()
        if sys.platform == "linux" and not _has_children():
            return False
        tools, saw_all = self._tools()
        return bool(tools) or not saw_all

    def end_tools(self) -> bool:
        """End every command and job, but not pi. Return whether there was any."""
        give_up, found = time.monotonic() + _PATIENCE_SECONDS, False
        while (tools := self._tools()[0]) and time.monotonic() < give_up:
            found = True
            # A signal to a group also reaches a child that is being forked.
            _kill([*{-process.group for process in tools.values() if process.group > 1}, *tools])
            time.sleep(0.001)
            self.reap()
        return found

    def _tools(self) -> tuple[dict[int, "_Process"], bool]:
        """Return the processes of commands and jobs, and whether every process was seen.

        pi starts each command in a session of its own, and no process can join pi's.
        """
        table, saw_all = _table()
        children = _children(table)
        roots = [pid for pid in children[os.getpid()] if pid not in self._inherited]
        ours = {*self._started, os.getsid(0)}
        family = _families(roots, children)
        return {pid: table[pid] for pid in family if table[pid].session not in ours}, saw_all


class _Process(NamedTuple):
    parent: int
    group: int
    session: int


def descends_from_us(pid: int) -> bool:
    """Whether `pid` is a descendant of this process, or no longer exists.

    A server that has daemonised may have called `listen` in a process that has since exited.
    """
    if pid and not os.path.exists(f"/proc/{pid}"):
        return True
    return pid in _families([os.getpid()], _children())[1:]


def _has_children() -> bool:
    if sys.platform != "linux":
        return False
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _table() -> tuple[dict[int, _Process], bool]:
    """Return the processes by id, and whether none can have been missed.

    A process that forks and exits can slip between the listing and the reading, so then this looks
    again. It reads only what is new, or on a busy machine another would end every time.
    """
    table: dict[int, _Process] = {}
    for _ in range(_LOOKS if sys.platform == "linux" else 0):
        # The child of a process that was missed has a new parent by now.
        table = {pid: one for pid, one in table.items() if one.parent in table or not one.parent}
        saw_all = True
        for pid in set(map(int, filter(str.isdigit, os.listdir("/proc")))) - table.keys():
            try:
                with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                    # The name before these fields is in parentheses, and may hold anything.
                    fields = file.read(512).rpartition(b")")[2].split()
                table[pid] = _Process(int(fields[1]), int(fields[2]), int(fields[3]))
            except PermissionError:
                pass
            except (OSError, IndexError):
                saw_all = False
        if saw_all:
            return table, True
    return table, False


def _children(table: dict[int, _Process] | None = None) -> defaultdict[int, list[int]]:
    children = defaultdict(list)
    for pid, process in (table or _table()[0]).items():
        children[process.parent].append(pid)
    return children


def _families(roots: list[int], children: defaultdict[int, list[int]]) -> list[int]:
    family = list(roots)
    for pid in family:
        family += children.pop(pid, ())
    return family


def _kill(pids: list[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
