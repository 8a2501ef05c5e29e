"""What the benchmarks share."""

import os
import platform
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from agent_entry.cli.image.pi.install import ensure_pi
from tests.support.bot import Bot


def print_hardware():
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t :")
    print(
        f"{os.cpu_count()} x {cpu}, Linux {platform.release()}, Python {platform.python_version()}"
    )


@contextmanager
def fresh_bot():
    with tempfile.TemporaryDirectory() as root:
        yield Bot(Path(root), ensure_pi(os.environ), "auto")


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def rounds(count, **contenders):
    """Each contender returns its seconds. They take turns, so that drift hits them all alike."""
    times = {name: [] for name in contenders}
    for number in range(count + 1):
        for name in list(contenders)[:: 1 if number % 2 else -1]:
            times[name].append(contenders[name]())
    return {name: seconds[1:] for name, seconds in times.items()}  # The first round warms caches.


def print_ratio(times, ours, theirs):
    ratios = [a / b for a, b in zip(times[ours], times[theirs], strict=True)]
    low, median, high = statistics.quantiles(ratios, n=4)
    a, b = (1000 * statistics.median(times[name]) for name in (ours, theirs))
    print(
        f"{ours} / {theirs}: {median:.3f} (quartiles {low:.3f} to {high:.3f}; "
        f"{a:.0f} ms / {b:.0f} ms; {len(ratios)} pairs)"
    )
