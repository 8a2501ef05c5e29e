"""What the record adds to a run, and how long `status` takes over 100,000 runs."""

import json
import os
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.pi.events import measured
from agent_entry.runtime.record.run_record import RunRecord
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds, timed
from tests.support.bot import AGENT_ENTRY, FIXTURES, bash
from tests.support.companion_host import RUNS, CompanionHost
from tests.support.project import Club

RECORDS, SPACES = 100_000, 200


def one_run(bot, *, recorded):
    if recorded:  # As the companion does.
        (bot.io / "record.jsonl").touch()
    return timed(lambda: bot.run(bash("echo hello"), Step("Fine.")).reply)


def writer_ms(folder, runs=1000):
    """The CPU time of writing such a run's record, which is too small for the pairs to show."""
    line = {"leg": "a/b", "subagent": None, "usage": measured(None) | {"inputTokens": 1}}
    started = time.process_time()
    for _ in range(runs):
        (folder / "record.jsonl").touch()
        record = RunRecord(folder)
        record.add("start", chain=["a/b"])
        for event in ("attempt", "response", "response", "result"):
            record.add(event, **line)
    return (time.process_time() - started) * 1000 / runs


def fill(club):
    """All the runs are in the last six days, so `status` counts every one."""
    sample = json.loads((FIXTURES / "records-v1.jsonl").read_text().split("\n")[1])
    now, days = datetime.now(UTC), {}
    for number in range(RECORDS):
        at = now - timedelta(days=6) * (1 - number / RECORDS)
        own = {"ts": at.isoformat(), "name": f"run-{number}", "space": f"dm-{number % SPACES}"}
        days.setdefault(at.date(), []).append(json.dumps(sample | own))
    for day, lines in days.items():
        club.write(f"{RUNS}/{day}.jsonl", "\n".join(lines))
    for number in range(SPACES):
        club.write(f".mercury/spaces/dm-{number}/AGENTS.md", "")


def print_times(club, command, repeats):
    def once():
        before = os.times()
        words = [AGENT_ENTRY, *command.split()]
        subprocess.run(words, cwd=club.root, capture_output=True, check=True)
        *_, user, system, elapsed = (b - a for a, b in zip(before, os.times(), strict=True))
        return elapsed, user + system

    elapsed, cpu = map(statistics.median, zip(*(once() for _ in range(repeats)), strict=True))
    print(f"{command}: {elapsed:.2f} s, with {cpu:.2f} s of CPU time")


if __name__ == "__main__":
    pairs = int(sys.argv[1]) if sys.argv[1:] else 100
    print_hardware()
    with fresh_bot() as bot:
        run = partial(one_run, bot)
        times = rounds(
            pairs, recorded=partial(run, recorded=True), plain=partial(run, recorded=False)
        )
        print_ratio(times, "recorded", "plain")
        print(f"Writing the record: {writer_ms(bot.io):.2f} ms of CPU time")
        fill(club := Club(bot.root / "club"))
        host, started = CompanionHost(club, bot.env["PI_BIN"]), time.perf_counter()
        host.start().stop()
        print(f"The companion rebuilt its summary in {time.perf_counter() - started:.2f} s")
        assert sum(row["week"]["runs"] for row in host.status(0)["spaces"]) == RECORDS
        print_times(club, "status", 5)
        print_times(club, "traces stats", 1)
