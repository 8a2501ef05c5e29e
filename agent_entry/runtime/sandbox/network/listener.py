"""The seccomp listener: receive and answer the system calls that the kernel holds."""

import errno
import fcntl
import os
import re
import select
import socket
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address
from pathlib import Path

from agent_entry.runtime.network_policy import Address, address_of
from agent_entry.runtime.sandbox import shell

# The proxy's address. Nothing listens there; the gateway recognises it. The addresses after it are
# placeholders for host names.
PROXY = IPv4Address("198.18.0.1"), 3128

# From linux/seccomp.h.
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_SET_FD = _CONTINUE = 1
# The first that can put a descriptor into a held process.
_OLDEST_LINUX = (5, 9)
_MOST_ADDRESS_BYTES = 128
_IP_BYTES: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


def obstacle() -> str:
    """Return why commands cannot be filtered by a listener here, or "" if they can."""
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < _OLDEST_LINUX:
        return "this kernel has no usable seccomp listener, as with gVisor or Linux before 5.9"
    with suppress(OSError, ValueError):
        if int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) > 1:
            return "kernel.yama.ptrace_scope is over 1, which hides where commands connect"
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

    def __iter__(self) -> Iterator["HeldCall"]:
        """Yield each held call, until the last process under the filter has exited."""
        poll = select.poll()
        poll.register(self.descriptor, select.POLLIN)
        while poll.poll()[0][1] & select.POLLIN:
            notification = bytearray(_NOTIFICATION.size)
            try:
                fcntl.ioctl(self.descriptor, _RECEIVE, notification)
            except OSError:  # Its process has gone.
                continue
            yield HeldCall(self, *_NOTIFICATION.unpack(notification))


class HeldCall:
    """One system call that the kernel is holding.

    A `connect` is answered and never resumed, because its address could change after the check.
    """

    def __init__(self, listener: Listener, id: int, pid: int, number: int, *arguments: int) -> None:
        self._listener, self._id, self.pid, self.arguments = listener, id, pid, arguments
        calls = shell.numbers(os.uname().machine)
        self.name = next(name for name in calls if calls[name] == number)
        self._fd = arguments[0] & 0xFFFFFFFF
        self.flags = 0

    @property
    def inode(self) -> int:
        """The inode of the call's socket, or 0 if the process hides it."""
        with suppress(OSError):
            return os.stat(f"/proc/{self.pid}/fd/{self._fd}").st_ino
        return 0

    def read_address(self) -> bytes:
        """Return the socket address of a `connect` or `sendto`, and set `flags`."""
        at, size = self.arguments[4:6] if self.name == "sendto" else self.arguments[1:3]
        about = Path(f"/proc/{self.pid}/fdinfo/{self._fd}").read_text()
        self.flags = int(re.findall(r"^flags:\s*(\d+)", about, re.MULTILINE)[0], 8)
        return self.read(at, min(size, _MOST_ADDRESS_BYTES) if at else 0)

    def read(self, at: int, size: int) -> bytes:
        with self._memory(os.O_RDONLY) as memory:
            return os.pread(memory, size, min(at, 2**62))

    def write(self, at: int, data: bytes) -> None:
        with self._memory(os.O_WRONLY) as memory:
            os.pwrite(memory, data, min(at, 2**62))

    @contextmanager
    def _memory(self, mode: int) -> Iterator[int]:
        memory = os.open(f"/proc/{self.pid}/mem", mode)
        try:
            if not self.is_pending():  # Then the pid might belong to another process.
                raise OSError(errno.ESRCH, "the caller has gone")
            yield memory
        finally:
            os.close(memory)

    def is_pending(self) -> bool:
        with suppress(OSError):
            fcntl.ioctl(self._listener.descriptor, _IS_VALID, struct.pack("Q", self._id))
            return True
        return False

    @property
    def is_blocking(self) -> bool:
        return not self.flags & os.O_NONBLOCK

    def swap_in(self, given: socket.socket, number: int | None = None) -> None:
        """Make `given` the caller's descriptor `number`, by default the call's own."""
        given.setblocking(self.is_blocking)
        number = self._fd if number is None else number
        fields = self._id, _SET_FD, given.fileno(), number, self.flags & os.O_CLOEXEC
        fcntl.ioctl(self._listener.descriptor, _ADD_FD, struct.pack("Q4I", *fields))

    def succeed(self, value: int) -> None:
        self._send(value, 0, 0)

    def answer(self, error: int) -> None:
        self._send(0, -error, 0)

    def resume(self) -> None:
        self._send(0, 0, _CONTINUE)

    def _send(self, value: int, error: int, flags: int) -> None:
        with suppress(OSError):  # Its process has gone.
            answer = struct.pack("QqiI", self._id, value, error, flags)
            fcntl.ioctl(self._listener.descriptor, _SEND, answer)


def ip_and_port(raw: bytes) -> tuple[Address | None, int]:
    """Parse a socket address. One of another family has no IP address."""
    family = int.from_bytes(raw[:2], sys.byteorder)
    return address_of(raw[_IP_BYTES.get(family, slice(0))]), int.from_bytes(raw[2:4])


def start(room: threading.Semaphore, work: Callable[[], None], seconds: float = 0) -> bool:
    """Run `work` in a thread if `room` has a slot within `seconds`. Return whether it started.

    I/O and parsing errors are ignored, because a tool may hang up or send nonsense at any point.
    """

    def run() -> None:
        try:
            with suppress(OSError, ValueError, RuntimeError, struct.error):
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
