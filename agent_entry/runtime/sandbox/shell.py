"""Run a shell in a nested Landlock domain and under a seccomp filter, as `ShellWrapper` directs.

The kernel lets no process trace another outside its domain, nor open its memory, environment or
descriptors. This file runs as a script before every command, so keep its imports few.
"""

import ctypes
import os
import sys

# GUARD_SET_X sets the variable X for the command. An empty value unsets X.
SET = "GUARD_SET_"
# A file in the sealed folder. While commands must wait, it is locked and not empty.
HOLD = "hold"
# The gateway identifies a tool call by this many leading bytes of its command.
COMMAND_BYTES = 4096
# The values of GUARD_NETWORK that name no gateway.
OPEN, CLOSED = "open", "closed"
# The stand-ins for UDP sockets get these numbers, so that calls on other sockets are not held up.
UDP_DESCRIPTORS = range(896, 1024)

# By architecture: its audit number, and its column in _SYSCALLS.
ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_SYSCALLS = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "setsockopt": (54, 208),
    "bind": (49, 200),
    "getsockname": (51, 204),
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "seccomp": (317, 277),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "sigqueue": (129, 138),
    "tgsigqueue": (297, 240),
    "prlimit": (302, 261),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
}
_IO_URING, _PIDFD_SEND_SIGNAL, _X32 = (425, 426, 427), 424, 0x40000000
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH, _MOVE_FILES = 1, 1 << 13
_SIGPIPE, _SIGXFSZ = 13, 25
_NO_NEW_PRIVS, _SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 38, 1, 1 << 3, 1 << 5
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _DATAGRAM, _SEQPACKET, _TCP, _UDP, _FAST_OPEN = 1, 2, 5, 6, 17, 0x20000000
# By level, the options that send a socket's packets by way of another host.
_SOURCE_ROUTING = {0: (4,), 41: (6, 57)}
# These choose the process that gets a signal when a descriptor is ready.
_SET_OWNER, _SET_OWNER_EX, _OWNER_IOCTLS = 8, 15, (0x8901, 0x8902)
_EINVAL, _LOCK_SHARED = 22, 1

# A BPF instruction: its code, how many to skip if true and if false, and its constant.
Instruction = tuple[int, int, int, int]
_LOAD, _AND, _EQUALS, _HAS_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE = (_LOAD, 0, 0, 0), (_LOAD, 0, 0, 4)
ALLOW, _ASK = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FC00000)
_EPERM, _EACCES, _ENOSYS = ((_RETURN, 0, 0, 0x50000 | errno) for errno in (1, 13, 38))

_libc = ctypes.CDLL(None, use_errno=True)


def can_filter() -> bool:
    return sys.platform == "linux" and os.uname().machine in ARCHITECTURES


def program(machine: str, network: str, spared: list[int]) -> list[Instruction]:
    """Build the seccomp filter.

    `network` is OPEN, CLOSED or the gateway's name. `spared` lists the processes and groups that
    must get no signal.
    """
    call = numbers(machine)
    rules = _signal_rules(call, spared) | ({} if network == OPEN else _network_rules(call, network))
    # The calls of a 32-bit program have other numbers.
    foreign = ALLOW if network == OPEN else _ENOSYS
    native = [_NUMBER, *_if(_X32, [foreign], _HAS_BIT), *_cases(rules), ALLOW]
    return [_ARCHITECTURE, (_EQUALS, 1, 0, ARCHITECTURES[machine][0]), foreign, *native]


def _signal_rules(call: dict[str, int], spared: list[int]) -> dict[int, list[Instruction]]:
    targets = [*_cases({pid & 0xFFFFFFFF: [_EPERM] for pid in spared}), ALLOW]
    # A lowered limit on CPU time ends in a signal too.
    senders = ("kill", "tkill", "tgkill", "sigqueue", "tgsigqueue", "prlimit")
    owners = {_SET_OWNER: [_argument(2), *targets], _SET_OWNER_EX: [_EPERM]}
    return {call[name]: [_argument(0), *targets] for name in senders} | {
        call["fcntl"]: [_argument(1), *_cases(owners), ALLOW],
        call["ioctl"]: [_argument(1), *_cases({one: [_EPERM] for one in _OWNER_IOCTLS}), ALLOW],
        _PIDFD_SEND_SIGNAL: [_ENOSYS],
    }


def _network_rules(call: dict[str, int], network: str) -> dict[int, list[Instruction]]:
    def by_kind(kinds: dict[int, list[Instruction]]) -> list[Instruction]:
        return [_argument(1), (_AND, 0, 0, 0xF), *_cases(kinds), _EACCES]

    def by_protocol(usual: int, then: Instruction) -> list[Instruction]:
        return [_argument(2), *_cases({0: [then], usual: [then]}), _EACCES]

    # A datagram needs no `connect`, even on a Unix socket. So no command gets a real one.
    local = {
        _UNIX: by_kind({_STREAM: [ALLOW], _SEQPACKET: [ALLOW]}),
        _NETLINK: by_protocol(0, ALLOW),
    }
    ip = by_kind({_STREAM: by_protocol(_TCP, ALLOW), _DATAGRAM: by_protocol(_UDP, _ASK)})
    families = local if network == CLOSED else local | {_INET: ip, _INET6: ip}
    # The gateway imitates some calls if they are on a stand-in.
    on_udp = [_argument(0), (_AND, 0, 0, 2**32 - len(UDP_DESCRIPTORS))]
    on_udp += [*_if(UDP_DESCRIPTORS[0], [ALLOW if network == CLOSED else _ASK]), ALLOW]
    options = {
        level: [_argument(2), *_cases({name: [_EPERM] for name in names}), *on_udp]
        for level, names in _SOURCE_ROUTING.items()
    }
    rules = {
        # Even a Unix socket may lead to the host's API.
        call["connect"]: [_EACCES if network == CLOSED else _ASK],
        call["socket"]: [_argument(0), *_cases(families), _EACCES],
        call["socketpair"]: [_argument(0), *_cases(local), _EACCES],
        call["setsockopt"]: [_argument(1), *_cases(options), *on_udp],
        **{call[name]: on_udp for name in ("bind", "getsockname", "recvfrom", "recvmsg")},
    }
    # Fast Open connects without `connect`, and a second listener would be asked before ours.
    flags = {"sendto": (3, _FAST_OPEN), "sendmsg": (2, _FAST_OPEN), "sendmmsg": (3, _FAST_OPEN)}
    for name, (index, flag) in (flags | {"seccomp": (1, _NEW_LISTENER)}).items():
        otherwise = on_udp if name == "sendto" else [ALLOW]
        rules[call[name]] = [_argument(index), *_if(flag, [_EPERM], _HAS_BIT), *otherwise]
    return rules | {number: [_ENOSYS] for number in _IO_URING}


def load(instructions: list[Instruction], *, listen: bool) -> int:
    """Apply a filter to this thread. With `listen`, return the listener's file descriptor."""
    words = [code | true << 16 | false << 24 | k << 32 for code, true, false, k in instructions]
    array = (ctypes.c_uint64 * len(words))(*words)
    header = (ctypes.c_uint64 * 2)(len(words), ctypes.addressof(array))
    _forbid_new_privileges()
    seccomp = numbers(os.uname().machine)["seccomp"]
    try:
        return _call(seccomp, _SET_FILTER, _NEW_LISTENER | _WAIT_KILLABLE if listen else 0, header)
    except OSError as error:
        if not listen or error.errno != _EINVAL:
            raise
        return _call(seccomp, _SET_FILTER, _NEW_LISTENER, header)  # Before Linux 5.19.


def main() -> None:
    names = "PYTHON", "SHELL", "DOMAIN", "SPARED", "NETWORK", "HOLD"
    ours = (SET, *(f"GUARD_{name}" for name in names))
    given = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(ours)}
    for name, value in given.items():
        if name.startswith(SET):
            os.environ.pop(name.removeprefix(SET), None)
            os.environ.update({name.removeprefix(SET): value} if value else {})
    try:
        if "GUARD_DOMAIN" in given:
            _enter_domain()
        # Landlock could confine signals too, but then no command could end an earlier one's job.
        if "GUARD_SPARED" in given:
            pids = [*map(int, given["GUARD_SPARED"].split()), os.getppid()]
            _enter_filter(given.get("GUARD_NETWORK", OPEN), _ids_of(pids))
        if "GUARD_HOLD" in given:
            _wait_for_release(given["GUARD_HOLD"])
    except OSError as error:
        sys.exit(f"The command was not run, as it could not be confined: {error.strerror}.")
    # Python ignores these, and the command would inherit that.
    for number in (_SIGPIPE, _SIGXFSZ):
        _libc.signal(number, None)
    os.execv(given["GUARD_SHELL"], [given["GUARD_SHELL"], *sys.argv[1:]])


def _wait_for_release(hold: str) -> None:
    descriptor = os.open(hold, os.O_RDONLY)
    _libc.flock(descriptor, _LOCK_SHARED)
    if os.read(descriptor, 1):  # The lock went because the entrypoint was killed.
        raise OSError(0, "the run has ended")


def _forbid_new_privileges() -> None:
    _libc.prctl(_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _enter_domain() -> None:
    """Enter a nested Landlock domain that adds no restriction on files.

    A domain must handle some right, so this one handles a single right and grants it everywhere.
    """
    governed = (ctypes.c_uint64 * 1)(_MOVE_FILES)
    ruleset = _call(_CREATE_RULESET, governed, ctypes.c_size_t(ctypes.sizeof(governed)), 0)
    everywhere = (ctypes.c_uint64 * 2)(_MOVE_FILES, os.open("/", os.O_PATH))
    _call(_ADD_RULE, ruleset, _PATH_BENEATH, everywhere, 0)
    _forbid_new_privileges()
    _call(_RESTRICT_SELF, ruleset, 0)


def _ids_of(pids: list[int]) -> list[int]:
    """Return the ids by which `kill` can reach the processes, their groups and their threads.

    At most 110 are listed, because a BPF jump has a limited range.
    """
    threads = [int(name) for pid in pids for name in os.listdir(f"/proc/{pid}/task")]
    ids = dict.fromkeys((-1, *pids, *(-os.getpgid(pid) for pid in pids), *threads))
    return list(filter(None, ids))[:110]


def _enter_filter(network: str, spared: list[int]) -> None:
    instructions = program(os.uname().machine, network, spared)
    if network in (OPEN, CLOSED):
        load(instructions, listen=False)
        return
    import _socket  # `socket` takes five times as long to import.

    line = _socket.socket(_UNIX, _SEQPACKET)
    line.connect(f"\0{network}")
    listener = load(instructions, listen=True)
    rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder)
    line.sendmsg([b"." + os.fsencode(sys.argv[-1])[:COMMAND_BYTES]], [rights])
    # A command that held its own listener could answer its own calls.
    os.close(listener)
    if not line.recv(1):
        raise OSError(0, "too many earlier commands are still running")
    line.close()


def numbers(machine: str) -> dict[str, int]:
    return {name: row[ARCHITECTURES[machine][1]] for name, row in _SYSCALLS.items()}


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
