"""A container that runs out of memory or disk still gives a true result."""

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import bash
from tests.support.container import IO_DIR, call

FILL_TMP = bash("cat /dev/zero >/tmp/filler")


def test_pi_killed_at_the_memory_limit_names_the_limit(bot):
    if call("docker", "info", "--format", "{{.MemoryLimit}}").stdout.strip() != "true":
        pytest.skip("this engine cannot limit memory")
    bot.flags = {"mem_limit": "200m", "memswap_limit": "200m"}
    # The read tool runs inside pi, and takes in the whole of what begins as a photo.
    photo = bash(r"printf '\xff\xd8\xff\xe0' >big.jpg; truncate -s 400M big.jpg")
    steps = photo, Step(tools=[("read", {"path": "big.jpg"})]), Step("Read.")
    on_node = {"PI_BIN": "/usr/local/bin/pi", "MODEL_RETRY_MAX_PER_LEG": 0}
    assert "memory limit" in bot.run(*steps, **on_node).error
    # The compiled pi sees that it would not fit.
    assert "not enough memory" in bot.run(*steps).tool_results[1]


def test_a_tool_that_fills_tmp_does_not_lose_the_answer(bot):
    bot.tmpfs["/tmp"] = "size=4m"
    ran = bot.run(FILL_TMP, Step("The disk is full. " * 1000))
    if ran.result["ok"]:
        assert ran.reply.startswith("The disk is full.")
        assert "No space left" in ran.tool_results[0]
    else:
        assert "/tmp" in ran.error


def test_a_tmp_without_room_to_start_is_named(bot):
    bot.tmpfs["/tmp"] = "size=4k"
    assert "/tmp" in bot.run().error


def test_a_trace_that_fills_the_io_directory_leaves_room_for_the_result(bot):
    # A tmpfs ends with its container, so a shell carries the files in and out.
    script = (
        f"cp /io/input.json {IO_DIR}; agent-entry; status=$?; "
        f"cp {IO_DIR}/result.json /io; exit $status"
    )
    bot.flags = {"entrypoint": ["sh", "-c", script]}
    bot.mounts[bot.io] = ("/io", "rw")
    bot.tmpfs[IO_DIR] = "size=128k,uid=1000"
    steps = [bash(f"seq -f %0{width}g 1000") for width in range(40, 44)]
    ran = bot.run(*steps, Step("Counted."), TRACE_RUNS="true")
    assert ran.reply == "Counted."
    assert sum(map(len, ran.tool_results)) > 128 * 1024
