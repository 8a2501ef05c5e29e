"""Run a shell in a nested Landlock domain and under a seccomp filter, as `pi.guard` directs.

The kernel lets no process trace another outside its domain, nor open its memory, environment or
descriptors. This file runs as a script before every command, so keep its imports few.
"""

import ctypes
import os
import sys

# GUARD_SET_X sets the variable X for the command. An empty value unsets X.
SET = "GUARD_SET_"
# The gateway identifies a tool call by this many leading bytes of its command.
COMMAND_BYTES = 4096

_SYSCALLS = """
    socket socketpair connect sendto sendmsg sendmmsg setsockopt seccomp kill tkill tgkill sigqueue
"""
# By architecture: its audit number, and its numbers for the system calls in _SYSCALLS.
ARCHITECTURES = {
    "x86_64": (0xC000003E, (41, 53, 42, 44, 46, 307, 54, 317, 62, 200, 234, 129)),
    "aarch64": (0xC00000B7, (198, 199, 203, 206, 211, 269, 208, 277, 129, 130, 131, 138)),
}
_IO_URING, _PIDFD_OPEN, _X32 = (425, 426, 427), 434, 0x40000000
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH, _MOVE_FILES = 1, 1 << 13
_SIGPIPE, _SIGXFSZ = 13, 25
_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 38, 1, 1 << 3, 1 << 5
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _SEQPACKET, _TCP, _FAST_OPEN = 1, 5, 6, 0x20000000
# By level, the options that send a socket's packets by way of another host.
_SOURCE_ROUTING = {0: (4,), 41: (6, 57)}

# A BPF instruction: its code, how many to skip if true and if false, and its constant.
Instruction = tuple[int, int, int, int]
_LOAD, _AND, _EQUALS, _HAS_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE = (_LOAD, 0, 0, 0), (_LOAD, 0, 0, 4)
ALLOW, _ASK = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)
_EPERM, _EACCES, _ENOSYS = ((_RETURN, 0, 0, 0x50000 | errno) for errno in (1, 13, 38))

_libc = ctypes.CDLL(None, use_errno=True)


def program(machine: str, *, network: bool, spared: list[int]) -> list[Instruction]:
    """Build the seccomp filter. `spared` lists the processes and groups that must get no signal."""
    audit, call = ARCHITECTURES[machine][0], _numbers(machine)
    # Fast Open connects without `connect`, and a second listener would be asked before ours.
    flags = {"sendto": (3, _FAST_OPEN), "sendmsg": (2, _FAST_OPEN), "sendmmsg": (3, _FAST_OPEN)}
    flags["seccomp"] = 1, _NEW_LISTENER
    kind = [_argument(1), (_AND, 0, 0, 0xF)]
    tcp = [*kind, *_if(_STREAM, [_argument(2), *_if(0, [ALLOW]), *_if(_TCP, [ALLOW])]), _EACCES]
    # A datagram needs no `connect`, even on a Unix socket.
    unix = [*kind, *_if(_STREAM, [ALLOW]), *_if(_SEQPACKET, [ALLOW]), _EACCES]
    routes = [_argument(2), *_if(0, [ALLOW]), _EACCES]
    families = _cases({_INET: tcp, _INET6: tcp, _UNIX: unix, _NETLINK: routes})
    rules: dict[int, list[Instruction]] = {}
    if network:
        rules[call["connect"]] = [_ASK]
        rules[call["socket"]] = rules[call["socketpair"]] = [_argument(0), *families, _EACCES]
        options = {
            level: [_argument(2), *_cases({name: [_EPERM] for name in names}), ALLOW]
            for level, names in _SOURCE_ROUTING.items()
        }
        rules[call["setsockopt"]] = [_argument(1), *_cases(options), ALLOW]
        rules |= {number: [_ENOSYS] for number in _IO_URING}
        for name, (index, flag) in flags.items():
            rules[call[name]] = [_argument(index), *_if(flag, [_EPERM], _HAS_BIT), ALLOW]
    if spared:
        targets = [_argument(0), *_cases({pid & 0xFFFFFFFF: [_EPERM] for pid in spared}), ALLOW]
        senders = (call["kill"], call["tkill"], call["tgkill"], call["sigqueue"], _PIDFD_OPEN)
        rules |= dict.fromkeys(senders, targets)
    # The calls of a 32-bit program have other numbers.
    foreign = _ENOSYS if network else ALLOW
    native = [_NUMBER, *_if(_X32, [foreign], _HAS_BIT), *_cases(rules), ALLOW]
    return [_ARCHITECTURE, (_EQUALS, 1, 0, audit), foreign, *native]


def load(instructions: list[Instruction], *, listen: bool) -> int:
    """Apply a filter to this thread. With `listen`, return the listener's file descriptor."""
    words = [code | true << 16 | false << 24 | k << 32 for code, true, false, k in instructions]
    array = (ctypes.c_uint64 * len(words))(*words)
    header = (ctypes.c_uint64 * 2)(len(words), ctypes.addressof(array))
    _libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = _NEW_LISTENER | _WAIT_KILLABLE if listen else 0
    return _call(_numbers(os.uname().machine)["seccomp"], _SET_FILTER, flags, header)


def main() -> None:
    ours = (SET, "GUARD_PYTHON", "GUARD_SHELL", "GUARD_SCOPE", "GUARD_GATEWAY")
    given = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(ours)}
    for name, value in given.items():
        if name.startswith(SET):
            os.environ.pop(name.removeprefix(SET), None)
            os.environ.update({name.removeprefix(SET): value} if value else {})
    try:
        _enter_domain()
        # Landlock could confine signals too, but then no command could end an earlier one's job.
        spared = _ids_of(os.getppid()) if given["GUARD_SCOPE"] == "all" else []
        if gateway := given.get("GUARD_GATEWAY"):
            _filter_network(gateway, spared)
        elif spared:
            load(program(os.uname().machine, network=False, spared=spared), listen=False)
    except OSError as error:
        sys.exit(f"The command was not run, as it could not be confined: {error.strerror}.")
    # Python ignores these, and the command would inherit that.
    for number in (_SIGPIPE, _SIGXFSZ):
        _libc.signal(number, None)
    os.execv(given["GUARD_SHELL"], [given["GUARD_SHELL"], *sys.argv[1:]])


def _enter_domain() -> None:
    """Enter a nested Landlock domain that adds no restriction on files.

    A domain must handle some right, so this one handles a single right and grants it everywhere.
    """
    governed = (ctypes.c_uint64 * 1)(_MOVE_FILES)
    ruleset = _call(_CREATE_RULESET, governed, ctypes.c_size_t(ctypes.sizeof(governed)), 0)
    everywhere = (ctypes.c_uint64 * 2)(_MOVE_FILES, os.open("/", os.O_PATH))
    _call(_ADD_RULE, ruleset, _PATH_BENEATH, everywhere, 0)
    _call(_RESTRICT_SELF, ruleset, 0)


def _ids_of(pid: int) -> list[int]:
    """Return the ids by which `kill` can reach a process: its own, its group's, -1, its threads'.

    At most 100 threads are listed, because a BPF jump has a limited range.
    """
    threads = [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    return list(filter(None, (pid, -os.getpgid(pid), -1, *threads[:100])))


def _filter_network(gateway: str, spared: list[int]) -> None:
    import _socket  # `socket` takes five times as long to import.

    line = _socket.socket(_UNIX, _SEQPACKET)
    line.connect(f"\0{gateway}")
    listener = load(program(os.uname().machine, network=True, spared=spared), listen=True)
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder)
    line.sendmsg([b"." + os.fsencode(sys.argv[-1])[:COMMAND_BYTES]], [rights])
    # A command that held its own listener could answer its own calls.
    os.close(listener)
    if not line.recv(1):
        raise OSError(0, "too many earlier commands are still running")
    line.close()


def _numbers(machine: str) -> dict[str, int]:
    return dict(zip(_SYSCALLS.split(), ARCHITECTURES[machine][1], strict=True))


def _argument(index: int) -> Instruction:
    """Return the instruction that loads an argument's low 32 bits, which are all of an `int`."""
    return _LOAD, 0, 0, 16 + 8 * index


def _if(value: int, then: list[Instruction], test: int = _EQUALS) -> list[Instruction]:
    return [(test, 0, len(then), value), *then]


def _cases(cases: dict[int, list[Instruction]]) -> list[Instruction]:
    return [instruction for value, then in cases.items() for instruction in _if(value, then)]


def _call(*arguments: object) -> int:
    if (result := _libc.syscall(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


if __name__ == "__main__":
    main()
