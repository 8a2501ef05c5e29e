"""What the history adds to a run, with 1,000 episodes and 500 earlier changes."""

import os
import statistics
import sys
import time
from functools import partial

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.record.watcher import Watcher
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds, timed
from tests.support.bot import bash
from tests.support.history import Run
from tests.support.people import at_start_up

# A run has no switch for it, so the watcher is kept from opening the history.
WITHOUT = """
import sys
from importlib.machinery import SourceFileLoader as Loader
def load(self, module, real=Loader.exec_module):
    real(self, module)
    if {disabled} and module.__name__ == "{module}":
        module.Watcher._open = lambda *_, **__: None
Loader.exec_module = load
"""
WORK = {"no tool": [], "one command": ["true"], "one edit": ["date +%N >MEMORY.md"]}


def alone(inputs, commands):
    """Return the watcher's CPU time, without that of the commands."""
    began = time.process_time()
    memory = inputs.workspace.root / "MEMORY.md"
    with Run(inputs, is_admin=True) as run:
        for command in commands:
            run.tool(
                lambda edits=command != "true": edits and memory.write_text(os.urandom(8).hex())
            )
    return time.process_time() - began


def whole(bot, commands, env):
    time.sleep(0.06)  # A file that is younger than this would be read again.
    return timed(lambda: bot.run(*map(bash, commands), Step("Fine."), **env).reply)


if __name__ == "__main__":
    pairs = int(sys.argv[1]) if sys.argv[1:] else 100
    print_hardware()
    with fresh_bot() as bot:
        inputs = bot.snapshot().inputs
        for _ in range(500):
            alone(inputs, WORK["one edit"])
        for number in range(1000):
            header = f"---\nstatus: active\nkeywords: [topic{number}]\nsummary: News.\n---\n"
            bot.write(f"knowledge/episodes/{number}.md", header)
        time.sleep(0.1)
        print(f"Copying the episodes: {alone(inputs, []) * 1e3:.0f} ms")
        on, off = (
            at_start_up(bot.root / str(x), WITHOUT.format(disabled=x, module=Watcher.__module__))
            for x in (0, 1)
        )
        for name, commands in WORK.items():
            own = statistics.median(alone(inputs, commands) for _ in range(51))
            print(f"With {name}, CPU time in the history: {own * 1e3:.1f} ms")
            run = partial(whole, bot, commands)
            times = rounds(pairs, history=partial(run, on), without=partial(run, off))
            print_ratio(times, "history", "without")
