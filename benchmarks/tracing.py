"""What tracing adds to a run, and how long `traces list` and `stats` take over 10,000 traces."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from agent_entry.cli.image.scripted import Step
from benchmarks.assembly import fill
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds, timed
from tests.support.bot import AGENT_ENTRY, bash
from tests.support.people import TRACE_V1


def one_run(bot, tracing):
    steps = bash("echo hello"), Step("Fine.")
    return timed(lambda: bot.run(*steps, TRACE_RUNS=tracing, TRACE_DIR=bot.traces).reply)


def read_many(title, content):
    print(f"10,000 traces of {len(content) // 1000} kB, {title}")
    with tempfile.TemporaryDirectory() as folder:
        for number in range(10_000):
            Path(folder, f"mercury-1798188122469-{number}.jsonl").write_bytes(content)

        def command(name):
            words = [AGENT_ENTRY, "traces", name, "--dir", folder]
            return timed(partial(subprocess.run, words, capture_output=True, check=True))

        times = rounds(5, stats=partial(command, "stats"), list=partial(command, "list"))
        print_ratio(times, "stats", "list")


if __name__ == "__main__":
    pairs = int(sys.argv[1]) if sys.argv[1:] else 100
    print_hardware()
    with fresh_bot() as bot:
        fill(bot, scale=1)
        times = rounds(
            pairs, traced=partial(one_run, bot, "on"), untraced=partial(one_run, bot, "off")
        )
        print_ratio(times, "traced", "untraced")
        read_many("with a digest", next(bot.traces.iterdir()).read_bytes())
    read_many("without a digest", TRACE_V1.read_bytes())
