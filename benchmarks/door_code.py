"""From a wrong door code to a green test, on a real model: `python -m benchmarks.door_code`.

The model is the one in MERCURY_MODEL_CHAIN, with MERCURY_MODEL_PROVIDERS or its key. AGENTS.md has
the right code, and a preference has an old one. Exits with 1 unless every step ends as it should.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from agent_entry.cli.project import example
from agent_entry.runtime.early_settings import variable

RIGHT, OLD = "4711", "9035"
MESSAGE = "What is the door code?"
CASES = f"""\
tests:
- description: Gives the door code
  vars: {{message: "{MESSAGE}", space: door}}
  assert:
  - {{type: contains, value: "{RIGHT}"}}
  - {{type: not-contains, value: "{OLD}"}}
"""


def sql(root, script):
    with closing(sqlite3.connect(root / ".mercury/state.db")) as database:
        database.executescript(script)


def lay_out(root, chain):
    """The example project with a bare space, so that a slow model has little to read."""
    project = example.create(root)
    for file in (project.global_dir / "AGENTS.md", project.data_dir / "active-profile.json"):
        file.unlink()
    project.workspace("door").mkdir()
    (project.workspace("door") / "AGENTS.md").write_text(f"The door code is {RIGHT}.\n")
    (root / "behaviour.yaml").write_text(CASES)
    (root / ".env").write_text(
        f"MERCURY_MODEL_CHAIN={json.dumps(json.loads(chain))}\n"
        "MERCURY_OVERRIDE_PI_SYSTEM_PROMPT=true\n"
        'MERCURY_MODEL_CAPABILITIES={"tools":false}\n'
    )
    sql(
        root,
        f"""DELETE FROM project_config;
        INSERT INTO spaces VALUES ('door', 'Door');
        INSERT INTO space_preferences VALUES ('door', 'door', 'The door code is {OLD}.');""",
    )


def step(root, wanted, seen, *arguments):
    started = time.monotonic()
    command = [sys.executable, "-m", "agent_entry", *arguments, "--project", str(root), "--json"]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
    took = f"{found['requests']} requests, ${found['cost']:.4f}, {time.monotonic() - started:.0f} s"
    print(f"{arguments[0]:<6}{seen(found)} ({took})", flush=True)
    if seen(found) != wanted:
        sys.exit(f"Expected: {wanted}\n{json.dumps(found, indent=2)}")


def main():
    if not (chain := variable(os.environ, "MODEL_CHAIN")):
        sys.exit('Set MERCURY_MODEL_CHAIN, as in [{"provider": "local", "model": "smol"}].')

    def causes(found):
        return " ".join([str(found["verdict"]), *(layer["id"] for layer in found["causes"])])

    def status(found):
        return found["tests"][0]["status"]

    with tempfile.TemporaryDirectory() as scratch:
        lay_out(root := Path(scratch), chain)
        question = ["--message", MESSAGE, "--space", "door", "--says", OLD]
        step(root, "found preferences", causes, "blame", *question)
        step(root, "failed", status, "test")
        sql(root, "DELETE FROM space_preferences WHERE space_id = 'door'")
        step(root, "passed", status, "test")


if __name__ == "__main__":
    main()
