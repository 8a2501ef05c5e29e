"""What tracing adds to a run, and how long `traces list` takes over 10,000 traces."""

import statistics
import subprocess
from functools import partial

from agent_entry.scripted import Step
from benchmarks.assembly import fill
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds, timed
from tests.support.bot import AGENT_ENTRY, bash


def one_run(bot, tracing):
    steps = bash("echo hello"), Step("Fine.")
    return timed(lambda: bot.run(*steps, TRACE_RUNS=tracing, TRACE_DIR=bot.traces).reply)


if __name__ == "__main__":
    print_hardware()
    with fresh_bot() as bot:
        fill(bot, scale=1)
        times = rounds(
            100, traced=partial(one_run, bot, "on"), untraced=partial(one_run, bot, "off")
        )
        print_ratio(times, "traced", "untraced")

        traces = list(bot.traces.iterdir())
        content = traces[0].read_bytes()
        for number in range(10_000 - len(traces)):
            (bot.traces / f"mercury-1798188122469-{number}.jsonl").write_bytes(content)
        for flags in ([], ["--json"]):
            command = [AGENT_ENTRY, "traces", "list", "--dir", bot.traces, *flags]
            listing = partial(subprocess.run, command, capture_output=True, check=True)
            seconds = statistics.median(timed(listing) for _ in range(5))
            print(f"traces list {flags} over 10,000 of {len(content) // 1000} kB: {seconds:.2f} s")
