"""How soon a second model answers, and our memory while a tool floods its output."""

import time
from pathlib import Path

from agent_entry.cli.image.scripted import ScriptedModel, Step
from benchmarks.measure import fresh_bot, print_hardware, print_ratio, rounds
from tests.support.bot import OPUS, SPARE, bash, by_model

FLOOD = "for i in $(seq 50); do yes 'a line of output' | head -c 1000000; sleep 0.05; done"


# The waits before the two retries of a model that has a fallback.
WAITS = 0.3 + 0.6


def seconds_to_answer(first):
    script = by_model(spare=[Step("Fine.")], others=[first])
    with fresh_bot() as bot:
        started = time.perf_counter()
        assert bot.run(script=script, MODEL_CHAIN=[OPUS, SPARE]).reply == "Fine."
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
    times = rounds(
        20,
        healthy=lambda: seconds_to_answer(Step("Fine.")),
        limited=lambda: seconds_to_answer(Step("Slow down", status=429)),
        down=lambda: seconds_to_answer(Step("Failing", status=500)) - WAITS,
    )
    print_ratio(times, "limited", "healthy")
    print_ratio(times, "down", "healthy")
    print(f"peak memory while a tool prints 50 MB: {peak_megabytes():.0f} MB")
