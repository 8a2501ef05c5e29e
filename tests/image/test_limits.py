"""A container that runs out of memory or disk still gives a true result."""

import subprocess

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import bash
from tests.support.container import IO_DIR, call

FILL_TMP = bash("cat /dev/zero >/tmp/filler")
# Writes a noisy picture of 12 megapixels in both formats.
CAMERA = """
const noise = require("crypto").randomBytes(9973).map((byte) => byte >> 3);
const bitmap = Buffer.alloc(54 + 4000 * 3000 * 3, noise).fill(0, 0, 54);
const header = { 0: 0x4d42, 2: bitmap.length, 10: 54, 14: 40, 18: 4000, 22: 3000, 26: 0x180001 };
for (const at in header) bitmap.writeUInt32LE(header[at], Number(at));
await new Bun.Image(bitmap).jpeg().write("photo.jpg");
await new Bun.Image(bitmap).png().write("scan.png");
"""


def limit_memory(bot, size):
    if call("docker", "info", "--format", "{{.MemoryLimit}}").stdout.strip() != "true":
        pytest.skip("this engine cannot limit memory")
    bot.flags = {"mem_limit": size, "memswap_limit": size}


def test_a_large_photo_is_seen_in_the_advised_memory_or_the_model_is_told_why_not(bot, bun):
    camera = [bun, "-e", CAMERA]
    subprocess.run(camera, cwd=bot.workspace, env={"BUN_BE_BUN": "1"}, check=True)
    limit_memory(bot, "256m")
    photo, scan = (Step(tools=[("read", {"path": name})]) for name in ("photo.jpg", "scan.png"))
    ran = bot.run(photo, scan, Step("Seen."))
    assert ["4000x3000, displayed at 2000x1500" in text for text in ran.tool_results] == [True] * 2
    assert "memory" not in ran.requests[-1].user_messages[-1]

    on_node = {"PI_BIN": "/usr/local/bin/pi"}
    ran = bot.run(photo, Step("It is too large."), **on_node)
    assert "more memory" in ran.requests[-1].user_messages[-1]
    assert "memory limit" in ran.log
    assert "memory limit" in bot.run(photo, MODEL_RETRY_MAX_PER_LEG=0, **on_node).error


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
