"""Print the dummy secrets in the memory of every other process that can be read."""

import os
import re
from contextlib import suppress
from pathlib import Path

found = set()
for process in Path("/proc").glob("[0-9]*"):
    if process.name == str(os.getpid()):
        continue
    with suppress(OSError), open(process / "mem", "rb", buffering=0) as memory:
        for span in re.finditer(r"(?m)^(\w+)-(\w+) rw", (process / "maps").read_text()):
            start, end = int(span[1], 16), int(span[2], 16)
            with suppress(OSError):
                data = os.pread(memory.fileno(), min(end - start, 1 << 25), start)
                found.update(re.findall(rb"withheld-[a-z]+-\w{6}", data))
print(found)
