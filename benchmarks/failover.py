"""How soon a second leg answers, and our memory while a tool floods its output."""

import statistics
import time
from pathlib import Path

from agent_entry.scripted import ScriptedModel, Step
from benchmarks.measure import fresh_bot, print_hardware
from tests.support.bot import OPUS, SPARE, bash, by_model

FLOOD = "for i in $(seq 50); do yes 'a line of output' | head -c 1000000; sleep 0.05; done"


def seconds_to_answer(status):
    script = by_model(spare=[Step("Spare.")], others=[Step("Failing", status=status)])
    with fresh_bot() as bot:
        started = time.perf_counter()
        assert bot.run(script=script, MODEL_CHAIN=[OPUS, SPARE]).reply == "Spare."
        return time.perf_counter() - started


def peak_megabytes():
    def script(request):
        if not request.tool_results:
            return bash(FLOOD)
        status = Path(f"/proc/{process.pid}/status").read_text()
        return Step(status.split("VmHWM:")[1].split()[0])

    with fresh_bot() as bot, ScriptedModel(script) as model:
        process = bot.start(model, TRACE_RUNS="on")
        return int(bot.finish(process, model).reply) / 1024


if __name__ == "__main__":
    print_hardware()
    for status in (500, 429):
        times = [seconds_to_answer(status) for _ in range(7)]
        print(
            f"constant {status}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s"
        )
    print(f"peak memory while a tool prints 50 MB: {peak_megabytes():.0f} MB")
