"""Confinement by Landlock, which needs no privilege and so works in plain Docker."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from agent_entry.runtime.sandbox.policy import Policy

# Before ABI 2 no file could be moved between folders.
MIN_ABI = 2
TRUNCATE_ABI = 3
SIGNAL_ABI = 6

_CAPABILITY_VERSION = 0x20080522
# CHOWN, DAC_OVERRIDE and FOWNER. Root keeps these, because Landlock still limits its file access.
_FILE_CAPABILITIES = 0b1011
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts")


def abi() -> int:
    """The kernel's Landlock version; 0 if it has none or the container's profile blocks it."""
    if sys.platform != "linux":
        return 0
    import landlockpy
    from landlockpy import _syscall

    # Otherwise landlockpy runs ldconfig to find the C library, which delays pi's start.
    _syscall._libc = _syscall._libc or ctypes.CDLL(None, use_errno=True)
    try:
        return landlockpy.abi_version()
    except OSError:
        return 0


def prepare(policy: Policy) -> Callable[[], None]:
    """Build the ruleset, and return the function that a child process calls to apply it.

    The rules are built now, before the agent can move any file.
    """
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    read = AccessFS.READ_FILE | AccessFS.EXECUTE
    write = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    reshape = AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.MAKE_SYM | AccessFS.MAKE_FIFO
    reshape |= AccessFS.MAKE_SOCK | AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR | AccessFS.REFER
    # Listing folders stays unrestricted: it could be withheld from one only by withholding it
    # from / too, which breaks `ls /`, `find /` and module lookups that walk upwards.
    ruleset = Ruleset(
        handled_fs=read | write | reshape | AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK,
        handled_net=AccessNet.NONE,
        scoped=Scope.SIGNAL,
    )

    def grant(root: Path, access: AccessFS, but: list[Path]) -> None:
        for path in _around(root, but):
            with suppress(FileNotFoundError, PermissionError):
                ruleset.allow_path(path, access if path.is_dir() else access & (read | write))

    secret = policy.hidden + policy.denied
    grant(Path("/"), read, but=secret)
    for root in policy.writable:
        grant(root, read | write | reshape, but=secret + policy.read_only)
    if policy.sealed:
        grant(policy.sealed, read | AccessFS.MAKE_DIR | AccessFS.REMOVE_DIR, but=[])
    for device in _DEVICES:
        grant(Path("/dev", device), write, but=[])
    # Loaded now: a child must take no lock that another thread could hold as we fork.
    libc = ctypes.CDLL(None)

    def restrict() -> None:
        ruleset.restrict()
        if os.geteuid() == 0:
            _drop_capabilities(libc)

    return restrict


def _drop_capabilities(libc: ctypes.CDLL) -> None:
    """Drop all but the file capabilities, or root could read another process's environment."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    effective, permitted = sets[0] & _FILE_CAPABILITIES, sets[1] & _FILE_CAPABILITIES
    if libc.capset(header, (ctypes.c_uint32 * 6)(effective, permitted)):
        raise OSError("capset failed")


def _around(root: Path, exceptions: list[Path]) -> Iterator[Path]:
    """Yield the paths that together cover `root` except for `exceptions`.

    Landlock has no deny rules and grants whole subtrees, so an exception's siblings are granted.
    """
    inside = [path for path in exceptions if path.is_relative_to(root)]
    if not inside:
        yield root
    elif root not in inside:
        # A rule applies to an inode, so a hard link to a denied file must not get one.
        files = [path.stat() for path in inside if path.is_file()]
        on_the_way = {path.relative_to(root).parts[0] for path in inside}
        with suppress(OSError), os.scandir(root) as entries:
            for entry in entries:
                if entry.name in on_the_way:
                    yield from _around(root / entry.name, inside)
                elif not entry.is_symlink() and all(entry.inode() != f.st_ino for f in files):
                    yield root / entry.name
