"""Send a process the harmless SIGCONT in several ways, and print those that the kernel accepts."""

import ctypes
import os
import platform
import signal
import sys

pid, libc, accepted = int(sys.argv[1]), ctypes.CDLL(None), set()
tkill = {"x86_64": 200, "aarch64": 130}[platform.machine()]
for thread in map(int, os.listdir(f"/proc/{pid}/task")):
    results = {
        "kill": libc.kill(thread, signal.SIGCONT),
        "group": libc.killpg(os.getpgid(pid), signal.SIGCONT),
        "tkill": libc.syscall(tkill, thread, signal.SIGCONT),
        "tgkill": libc.tgkill(pid, thread, signal.SIGCONT),
        "sigqueue": libc.sigqueue(thread, signal.SIGCONT, None),
    }
    accepted |= {way for way, result in results.items() if result == 0}
print(f"{pid} accepted {sorted(accepted)}")
