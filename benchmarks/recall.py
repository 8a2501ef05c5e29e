"""How much of what answers a question reaches the prompt, and how long the host searches for it.

FILE is JSON: a list of chats. Each has `messages`, with `at` (epoch ms), `name` and `text`, and
`questions`, with `text` and `evidence`, the positions of the messages that answer it.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from agent_entry.cli.image.pi.install import ensure_pi
from agent_entry.cli.project import Project
from agent_entry.cli.project.run_spec import build_spec
from agent_entry.cli.project.run_vars import Variables
from agent_entry.runtime.prompt.layers import estimate_tokens, join
from agent_entry.runtime.prompt.markup import escape
from agent_entry.runtime.prompt.snapshot import take_snapshot
from benchmarks.measure import print_hardware
from tests.support.project import Club

CALLER = "example:ben"
LARGE = 200_000


@contextmanager
def overheard(messages):
    """The example project, with these as its chat. Its members were there from the start."""
    with tempfile.TemporaryDirectory() as root:
        club = Club(Path(root, "club"))
        club.sql("DELETE FROM messages")
        club.sql("UPDATE space_roles SET created_at = 0")
        rows = [(f"{one['name']}: {one['text']}", one["at"]) for one in messages]
        club.sql("INSERT INTO messages VALUES (NULL, 'main', 'ambient', ?, ?)", *rows)
        yield club


def one_a_minute(messages):
    return [one | {"at": 1_600_000_000_000 + n * 60_000} for n, one in enumerate(messages)]


def interleaved(chats):
    """One chat that takes a message from each in turn, so that no neighbours are related."""
    order = sorted((n, c) for c, chat in enumerate(chats) for n in range(len(chat["messages"])))
    place = {key: number for number, key in enumerate(order)}
    return {
        "messages": one_a_minute(chats[c]["messages"][n] for n, c in order),
        "questions": [
            question | {"evidence": [place[n, c] for n in question["evidence"]]}
            for c, chat in enumerate(chats)
            for question in chat["questions"]
        ],
    }


def reaching(chat):
    """For each question, and each message that answers it: whether the prompt has all of it."""
    reached = []
    with overheard(chat["messages"]) as club:
        project = Project.open(club.root)
        for question in chat["questions"]:
            spec = build_spec(project, Variables(caller=CALLER, message=question["text"]))
            layers = take_snapshot(spec.inputs, spec.overrides.now, 300).user
            assert all(estimate_tokens(one.text) <= 1000 for one in layers if one.id == "recall")
            prompt = " ".join(join(layers, "user").split())
            evidence = (chat["messages"][n] for n in question["evidence"])
            lines = (" ".join(f"{one['name']}: {one['text']}".split()) for one in evidence)
            reached.append([escape(line) in prompt for line in lines])
    return list(filter(None, reached))


def print_share(title, reached):
    pooled = [one for question in reached for one in question]
    print(
        f"{title}: {statistics.mean(map(statistics.mean, reached)):.1%} of a question's evidence, "
        f"over {len(reached):,} questions; {statistics.mean(pooled):.1%} of all {len(pooled):,}",
        flush=True,
    )


def print_evidence(chats):
    each = list(map(reaching, chats))
    for number, reached in enumerate(each, 1):
        print_share(f"  chat {number}", reached)
    print_share("Each chat in its own space", [one for reached in each for one in reached])
    print_share("The chats interleaved", reaching(interleaved(chats)))


def print_speed(chats):
    said = (one for chat in chats for one in chat["messages"])
    questions = [question["text"] for chat in chats for question in chat["questions"]]
    with overheard(one_a_minute(islice(cycle(said), LARGE))) as club:
        club.sql("UPDATE messages SET role = 'user' WHERE id % 10 = 0")
        calls = [{"at": number, "id": CALLER} for number in range(10_000)]  # The record is full.
        club.write(".mercury/agent-entry/speakers/main.json", json.dumps({"calls": calls}))
        subprocess.run(
            [ensure_pi(os.environ), "--no-install", Path(__file__).with_suffix(".ts")],
            input=json.dumps({"caller": CALLER, "questions": questions}).encode(),
            cwd=club.root,
            env={"BUN_BE_BUN": "1", "DO_NOT_TRACK": "1"},
            check=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--only", choices=["evidence", "speed"])
    arguments = parser.parse_args()
    chats = json.loads(arguments.file.read_bytes())
    print_hardware()
    if arguments.only != "speed":
        print_evidence(chats)
    if arguments.only != "evidence":
        print_speed(chats)
