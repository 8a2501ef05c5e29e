"""A real model must answer a question, and may keep a check silent: `python -m benchmarks.silence`.

The model is the one in MERCURY_MODEL_CHAIN, and has to call a tool. A small model can take the
prompt's offer of NO_REPLY for an order. Exits with 1 unless each reply is as it should be.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.bot import write

FILES = {"door.txt": "The door code is 4711.\n", "backup.log": "Backup OK.\n"}
CASES = {
    "Read /spaces/main/door.txt and tell me the door code.": lambda reply: "4711" in reply,
    "Daily check: read /spaces/main/backup.log. If it says OK, answer with exactly the word "
    "NO_REPLY.": lambda reply: reply == "",
}


def ask(root, message):
    command = [sys.executable, "-m", "agent_entry", "ask", message, "--project", root, "--json"]
    (sample,) = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["samples"]
    print(f"{message}\n  {[call['name'] for call in sample['tools']]} {sample['reply']!r}")
    return sample


def main():
    chain = json.dumps(json.loads(os.environ["MERCURY_MODEL_CHAIN"]))
    with tempfile.TemporaryDirectory() as root:
        settings = f"MERCURY_MODEL_CHAIN={chain}\nMERCURY_OVERRIDE_PI_SYSTEM_PROMPT=true\n"
        write(Path(root, ".env"), settings)
        for name, text in FILES.items():
            write(Path(root, ".mercury/spaces/main", name), text)
        samples = [(ask(root, message), is_right) for message, is_right in CASES.items()]
    return not all(one["ok"] and one["tools"] and right(one["reply"]) for one, right in samples)


if __name__ == "__main__":
    sys.exit(main())
