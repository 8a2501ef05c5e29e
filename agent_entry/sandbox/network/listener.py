"""The seccomp listener: receive and answer the `connect` calls that the kernel holds."""

import errno
import fcntl
import os
import re
import select
import socket
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

from agent_entry.errors import EntryError
from agent_entry.sandbox import landlock, shell
from agent_entry.sandbox.choose import Sandbox

# The proxy's address. Nothing listens there; the gateway recognises it. The addresses after it are
# placeholders for host names.
PROXY = IPv4Address("198.18.0.1"), 3128

# From linux/seccomp.h.
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QI20x6Q")
_SET_FD = 1
_MOST_ADDRESS_BYTES = 128


def require_support(sandbox: Sandbox) -> None:
    if cause := _obstacle(sandbox):
        raise EntryError(
            f"AGENT_NETWORK cannot be enforced here: {cause}. "
            "Change that, or set MERCURY_AGENT_NETWORK=open."
        )


def _obstacle(sandbox: Sandbox) -> str:
    if sandbox.kind == "off" or landlock.abi() < landlock.MIN_ABI:
        return "it needs a sandbox, and Linux 5.19 or later with Landlock, which gVisor lacks"
    if not sandbox.sealed:
        return "it needs a writable /var/tmp, where tools cannot change pi's settings"
    if os.uname().machine not in shell.ARCHITECTURES:
        return "it needs an x86-64 or arm64 processor"
    with suppress(OSError, ValueError):
        if int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) > 1:
            return "it needs kernel.yama.ptrace_scope to be 0 or 1, to see where tools connect"
    problems: list[str] = []

    def probe() -> None:
        try:
            os.close(shell.load([shell.ALLOW], listen=True))
        except OSError as error:
            hint = "; WSL2's mirrored networking blocks it" if error.errno == errno.EBUSY else ""
            problems.append(f"the kernel refuses a seccomp listener ({error.strerror}){hint}")

    # A filter ends with the thread that loaded it.
    (thread := threading.Thread(target=probe)).start()
    thread.join()
    return "".join(problems)


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # Closed only after the last answer, or the number could be reused for another file.
        weakref.finalize(self, os.close, descriptor)
        if os.readlink(f"/proc/self/fd/{descriptor}") != "anon_inode:seccomp notify":
            raise OSError(errno.EINVAL, "it is no listener")

    def __iter__(self) -> Iterator["Held"]:
        """Yield each held call, until the last process under the filter has exited."""
        poll = select.poll()
        poll.register(self.descriptor, select.POLLIN)
        while poll.poll()[0][1] & select.POLLIN:
            notification = bytearray(_NOTIFICATION.size)
            try:
                fcntl.ioctl(self.descriptor, _RECEIVE, notification)
            except OSError:  # Its process has gone.
                continue
            yield Held(self, *_NOTIFICATION.unpack(notification)[:5])


class Held:
    """One `connect` call that the kernel is holding.

    The call is answered and never resumed, because its address could change after it was checked.
    """

    def __init__(self, listener: Listener, id: int, pid: int, fd: int, at: int, size: int) -> None:
        self._listener, self._id, self.pid = listener, id, pid
        self._fd, self._at, self._size = fd & 0xFFFFFFFF, at, min(size, _MOST_ADDRESS_BYTES)
        self.flags = self.inode = 0

    def read(self) -> bytes:
        """Return the socket address from the caller's memory, and set `flags` and `inode`."""
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            address = os.pread(memory.fileno(), self._size, min(self._at, 2**62))
        about = Path(f"/proc/{self.pid}/fdinfo/{self._fd}").read_text()
        fields = dict(re.findall(r"^(flags|ino):\s*(\d+)", about, re.MULTILINE))
        self.flags, self.inode = int(fields["flags"], 8), int(fields["ino"])
        # Check that the call is still pending, or the pid might belong to another process.
        fcntl.ioctl(self._listener.descriptor, _IS_VALID, struct.pack("Q", self._id))
        return address

    @property
    def is_blocking(self) -> bool:
        return not self.flags & os.O_NONBLOCK

    def swap_in(self, connection: socket.socket) -> None:
        connection.setblocking(self.is_blocking)
        fields = self._id, _SET_FD, connection.fileno(), self._fd, self.flags & os.O_CLOEXEC
        fcntl.ioctl(self._listener.descriptor, _ADD_FD, struct.pack("Q4I", *fields))

    def answer(self, error: int) -> None:
        with suppress(OSError):  # Its process has gone.
            fcntl.ioctl(
                self._listener.descriptor, _SEND, struct.pack("QqiI", self._id, 0, -error, 0)
            )


def start(room: threading.Semaphore, work: Callable[[], None], seconds: float = 0) -> bool:
    """Run `work` in a thread if `room` has a slot within `seconds`. Return whether it started.

    I/O and parsing errors are ignored, because a tool may hang up or send nonsense at any point.
    """

    def run() -> None:
        try:
            with suppress(OSError, ValueError, RuntimeError):
                work()
        finally:
            room.release()

    if not room.acquire(timeout=seconds):
        return False
    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # The container is at its process limit.
        room.release()
        return False
    return True
