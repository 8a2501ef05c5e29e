"""The memory that a run's container needs: `./build.sh && python -m benchmarks.memory [IMAGE]`."""

import sys
import tempfile
import threading
from pathlib import Path

from agent_entry import IMAGE
from agent_entry.cli.image.scripted import ScriptedModel, Step
from tests.support.bot import bash
from tests.support.container import ContainerBot

RUNS = 3
TASK = "Look around."
# The kernel's own high-water mark, under either version of cgroups.
PEAK = "cat /sys/fs/cgroup/memory.peak /sys/fs/cgroup/memory/memory.max_usage_in_bytes"


def peak_megabytes(image, subagents):
    all_started = threading.Barrier(subagents or 1)

    def script(request):
        if request.tool_results:
            return Step("Done.")
        if subagents and TASK not in request.user:
            tasks = [{"agent": "helper", "task": TASK}] * subagents
            return Step(tools=[("subagent", {"tasks": tasks})])
        all_started.wait(timeout=120)
        return bash("sleep 1")

    with tempfile.TemporaryDirectory() as folder, ScriptedModel(script) as model:
        bot = ContainerBot(Path(folder), image)
        bot.write_global("agents/helper.md", "---\nname: helper\ndescription: Helps\n---\nHelp.")
        bot.flags = {"entrypoint": ["sh", "-c", f"agent-entry; {PEAK} 2>&-; true"]}
        with bot.cleanup:
            container = bot.start(model, AGENT_SECRETS="private")
            assert bot.finish(container, model).reply == "Done."
            return int(container.get_logs()[0]) / 1e6


if __name__ == "__main__":
    for subagents in (0, 1, 4):
        peaks = [peak_megabytes((sys.argv[1:] or [IMAGE])[0], subagents) for _ in range(RUNS)]
        print(f"{subagents} subagents at once: {min(peaks):.0f} to {max(peaks):.0f} MB")
