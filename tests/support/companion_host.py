"""The installed companion, under real Bun, in a stand-in for a host that stays up."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from agent_entry.cli.project import example
from tests.support.bot import wait_for, write

OWNER = "example:ada"
RUNS = ".mercury/agent-entry/runs"
HOUR_MS = 3_600_000


class CompanionHost:
    """Keywords are settings, without their prefix. The owner has a direct chat, unless changed."""

    def __init__(self, club, bun, *, quick=True):
        self.club, self._bun, self._quick = club, bun, quick
        self._process, self._numbers = None, count(1)
        self.world = {"chats": [OWNER], "groups": ["main"], "aheadMs": 0}

    def start(self, lacking=(), **settings):
        """`lacking` names the functions that this host does not offer to extensions."""
        self.stop()
        env = {"PATH": os.defpath, "HOME": self.club.root.parent, "DO_NOT_TRACK": "1"}
        env |= {"BUN_BE_BUN": "1", "QUICK_POLLS": "1" if self._quick else ""}
        env |= {"LACKING": json.dumps(lacking)}
        env |= {f"MERCURY_{n}": text for n, text in ({"TRACE_RUNS": "off"} | settings).items()}
        command = [self._bun, "--no-install", Path(__file__).with_suffix(".ts")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, cwd=self.club.root, env=env, text=True, **pipes)
        self.hourly()
        return self

    def stop(self):
        """As by a power cut."""
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _ask(self, **request):
        print(json.dumps({"set": self.world} | request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def hourly(self):
        self._ask(hourly=True)

    def hours_pass(self, hours):
        self.world["aheadMs"] += hours * HOUR_MS

    def minutes_pass(self, minutes):
        self.hours_pass(minutes / 60)
        self._ask()
        time.sleep(0.03)  # For a poll.
        self._ask(minutes=True)

    @property
    def log(self):
        return self._ask()["log"]

    @property
    def sent(self):
        return self._ask()["sent"]

    @property
    def alerts(self):
        return [message["text"] for message in self.sent]

    def hook(self, space="main", caller=example.CALLER, prompt="Hi"):
        return self._ask(message={"spaceId": space, "callerId": caller, "prompt": prompt})

    @contextmanager
    def message(self, space="main", *, is_answered=False, **message):
        """Give the IO directory and the variables of a run, and end the run as the host does."""
        env = self.hook(space, **message)["env"]
        io = self.club.root / f".mercury/io/mercury-{time.time_ns() // 10**6}-{next(self._numbers)}"
        write(io / "input.json", json.dumps({"spaceId": space}))
        pending = self.club.root / RUNS / f"running/{io.name}.json"
        _soon(pending.exists)
        yield io, env
        is_silent = False
        with suppress(FileNotFoundError), pending.with_suffix(".jsonl").open("rb") as record:
            is_silent = b'"v":' not in record.read(65_536)
        shutil.rmtree(io)
        if self._process:
            if is_answered:
                self._ask(answered=space)
            elif is_silent:
                self.minutes_pass(1)  # The companion waits a little for word of an answer.
            _soon(lambda: not pending.exists())
            self._ask()

    def run(self, told, space="main", **message):
        """A run whose container writes `told`: a summary, or any bytes."""
        with self.message(space, **message) as (io, _):
            data = told if isinstance(told, bytes) else json.dumps({"v": 1} | told).encode()
            (io / "record.jsonl").write_bytes(data)

    def records(self):
        files = sorted((self.club.root / RUNS).glob("*.jsonl"))
        return [json.loads(one) for file in files for one in file.read_text().split("\n") if one]

    def status(self, code):
        return json.loads(self.club.command("status", "--json", code=code).stdout)


def _soon(condition):
    for _ in range(20):  # `wait_for` looks less often than most of these waits last.
        if condition():
            return
        time.sleep(0.002)
    wait_for(condition, 20)
