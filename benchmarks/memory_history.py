"""What the history of memory adds to a run that changes nothing, with 1,000 episodes."""

import statistics
import sys
import time
from functools import partial

from agent_entry.cli.image.scripted import Step
from agent_entry.runtime.prompt.files import Mount
from agent_entry.runtime.record.history import Author
from agent_entry.runtime.record.recorders import MemoryRecorder
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds, timed
from tests.support.bot import bash
from tests.support.people import at_start_up

# A run has no switch for it, so the recorder is disabled once it has been imported.
WITHOUT = """
import sys
from importlib.machinery import SourceFileLoader as Loader
def load(self, module, real=Loader.exec_module):
    real(self, module)
    if {disabled} and module.__name__ == "agent_entry.runtime.record.recorders":
        module.MemoryRecorder.begin = lambda *_: None
Loader.exec_module = load
"""


def alone(bot, commands):
    watch = MemoryRecorder()
    watch.begin(Mount("space", bot.workspace, str(bot.workspace)), Author("run", "a"), print)
    for _ in range(commands):
        watch.before_tool("bash")
        watch.after_tool("bash")
    watch.end()


def whole(bot, commands, env):
    return timed(lambda: bot.run(*[bash("true")] * commands, Step("Fine."), **env).reply)


if __name__ == "__main__":
    pairs = int(sys.argv[1]) if sys.argv[1:] else 100
    print_hardware()
    with fresh_bot() as bot:
        for number in range(1000):
            header = f"---\nstatus: active\nkeywords: [topic{number}]\nsummary: News.\n---\n"
            bot.write(f"knowledge/episodes/{number}.md", header)
        time.sleep(0.1)
        print(f"The first run's copy: {timed(partial(alone, bot, 0)) * 1e3:.0f} ms")
        on, off = (at_start_up(bot.root / str(x), WITHOUT.format(disabled=x)) for x in (0, 1))
        for commands in (0, 1):
            own = statistics.median(timed(partial(alone, bot, commands)) for _ in range(51))
            print(f"With {commands} commands, the history alone: {own * 1e3:.1f} ms")
            run = partial(whole, bot, commands)
            times = rounds(pairs, history=partial(run, on), without=partial(run, off))
            print_ratio(times, "history", "without")
