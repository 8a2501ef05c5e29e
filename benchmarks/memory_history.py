"""What the history adds to a run, with 1,000 episodes and 1,500 earlier changes.

The arguments are the number of pairs, and the seconds that the model takes for each response.
"""

import os
import statistics
import sys
import time
from dataclasses import replace
from functools import partial

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.record.history_db import Author
from agent_entry.runtime.record.watcher import Watcher
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds, timed
from tests.support.bot import bash
from tests.support.history import opened
from tests.support.people import at_start_up

# This adds up the watcher's CPU time in a real run. A run has no switch for the history, so for the
# comparison the watcher is kept from opening it.
HOOK = """
import sys, time
from importlib.machinery import SourceFileLoader as Loader
from types import SimpleNamespace
spent = 0
def counted(method):
    def call(*arguments, **options):
        global spent
        start = spent - time.thread_time()  # One of these methods may call another.
        result = method(*arguments, **options)
        spent = start + time.thread_time()
        if method.__name__ == "end":
            with open("{log}", "a") as log:
                print(spent, file=log)
        return result
    return call
def load(self, module, real=Loader.exec_module):
    real(self, module)
    if module.__name__ == "{module}":
        for name in ("begin", "before_tool", "prepare", "after_tool", "check", "end"):
            setattr(module.Watcher, name, counted(getattr(module.Watcher, name)))
        if {disabled}:
            module.Watcher._take_lock = module.Watcher._open = lambda *_: None
            module.History = lambda _: SimpleNamespace(exists=False, is_behind=False)
Loader.exec_module = load
"""
WORK = {"no tool": [], "one command": ["true"], "one edit": ["date +%N >MEMORY.md"]}


def fill(bot):
    bot.write("MEMORY.md", "Nothing yet.")
    history = opened(bot.workspace)
    for number in range(500):
        author = Author(f"run-{number}", "api:bob", "Bob")
        history.add("MEMORY.md", b"%d" % number, b"%d" % (number + 1), author)
    for number in range(1000):
        header = f"---\nstatus: active\nkeywords: [topic{number}]\nsummary: News.\n---\n"
        bot.write(f"knowledge/episodes/{number}.md", header)
    began = time.process_time()
    history.look(Author())
    history.save()
    print(f"Copying the episodes: {(time.process_time() - began) * 1e3:.0f} ms")


def whole(bot, commands, delay, env):
    steps = [replace(step, delay=delay) for step in (*map(bash, commands), Step("Fine."))]
    time.sleep(0.06)  # A file that is younger than this would be read again.
    return timed(lambda: bot.run(*steps, **env).reply)


def take_median(log):
    seconds = statistics.median(map(float, log.read_text().split()))
    log.unlink()
    return seconds


if __name__ == "__main__":
    pairs = int(sys.argv[1]) if sys.argv[1:] else 100
    delay = float(sys.argv[2]) if sys.argv[2:] else 0
    print_hardware()
    with fresh_bot() as bot:
        fill(bot)
        logs = [bot.root / f"{number}.log" for number in (0, 1)]
        on, off = (
            at_start_up(
                bot.root / log.stem,
                HOOK.format(disabled=log.stem, module=Watcher.__module__, log=log),
            )
            for log in logs
        )
        for name, commands in WORK.items():
            run, before = partial(whole, bot, commands, delay), sum(os.times()[2:4])
            times = rounds(pairs, history=partial(run, on), without=partial(run, off))
            added = take_median(logs[0]) - take_median(logs[1])
            whole_run = (sum(os.times()[2:4]) - before) / (2 * pairs + 2)
            print(f"With {name}, CPU time: {added * 1e3:.1f} ms of {whole_run * 1e3:.0f}")
            print_ratio(times, "history", "without")
