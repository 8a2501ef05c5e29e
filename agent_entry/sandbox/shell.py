"""Run a shell in a further Landlock domain, as `pi.guard` directs through GUARD_ variables.

The kernel lets no process trace another outside its domain, nor open its memory, environment or
descriptors. It can refuse signals too. Every command pays for this file's imports.
"""

import ctypes
import os
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_MOVE_FILES = 1 << 13
_SIGNALS = 1 << 1
_SIGPIPE, _SIGXFSZ = 13, 25


def main() -> None:
    del os.environ["GUARD_PYTHON"]
    shell, scope = os.environ.pop("GUARD_SHELL"), os.environ.pop("GUARD_SCOPE")
    # The operator's own, without those that were added for pi.
    os.environ["NODE_OPTIONS"] = os.environ.pop("GUARD_NODE_OPTIONS")
    if not os.environ["NODE_OPTIONS"]:
        del os.environ["NODE_OPTIONS"]
    libc = ctypes.CDLL(None, use_errno=True)

    def call(*arguments: object) -> int:
        if (result := libc.syscall(*arguments)) < 0:
            sys.exit(f"The command was not run: Landlock says {os.strerror(ctypes.get_errno())}.")
        return int(result)

    # A domain must govern something. This one governs one right, and grants it everywhere.
    governed = (ctypes.c_uint64 * 3)(_MOVE_FILES, 0, _SIGNALS if scope == "all" else 0)
    ruleset = call(_CREATE_RULESET, governed, ctypes.c_size_t(ctypes.sizeof(governed)), 0)
    everywhere = (ctypes.c_uint64 * 2)(_MOVE_FILES, os.open("/", os.O_PATH))
    call(_ADD_RULE, ruleset, _PATH_BENEATH, everywhere, 0)
    call(_RESTRICT_SELF, ruleset, 0)
    # Python ignores these, and the command would inherit that.
    for number in (_SIGPIPE, _SIGXFSZ):
        libc.signal(number, None)
    os.execv(shell, [shell, *sys.argv[1:]])


if __name__ == "__main__":
    main()
