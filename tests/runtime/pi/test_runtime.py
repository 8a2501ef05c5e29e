"""The compiled pi: what cannot get into it, and that it behaves as pi on Node does."""

import socket
import struct
import subprocess
import threading
import zlib
from contextlib import contextmanager, suppress

import pytest

from agent_entry.cli.image.scripted import Step
from tests.support.bot import bash, write
from tests.support.host import host_message

READ_IMAGE = ("read", {"path": "wide.png"})


def wide_png():
    """pi shrinks it, in a worker thread."""

    def chunk(kind, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4000, 2, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(2 * 4001)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def launcher(bot, script):
    """A pi that first runs some shell, which the entrypoint cannot filter."""
    path = write(bot.root / "pi", f'#!/bin/sh\n{script}\nexec {bot.env["PI_BIN"]} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def planted(bot):
    """A script that leaves `ran` in the workspace."""
    bot.write("wide.png", wide_png())
    return bot.write("planted.js", f'require("fs").writeFileSync("{bot.workspace}/ran", "")')


def test_a_large_photo_that_was_taken_sideways_is_shown_upright(bot, bun, pi_on_node):
    bot.write("wide.png", wide_png())
    convert = [bun, "-e", 'await new Bun.Image("wide.png").resize(4000, 40).jpeg().write("a.jpg")']
    subprocess.run(convert, cwd=bot.workspace, env={"BUN_BE_BUN": "1"}, check=True)
    turned = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    exif = b"\xff\xd8\xff\xe1" + struct.pack(">H", len(turned) + 2) + turned
    bot.write("a.jpg", exif + (bot.workspace / "a.jpg").read_bytes()[2:])
    for pi in (bot.env["PI_BIN"], pi_on_node):
        ran = bot.run(Step(tools=[("read", {"path": "a.jpg"})]), Step("Fine."), PI_BIN=pi)
        assert "original 40x4000, displayed at 20x2000" in ran.tool_results[0]


def test_setup_has_compiled_pi(pi):
    assert pi.read_text().endswith('/pi-coding-agent/pi "$@"\n')


def test_buns_variables_reach_the_tools_but_neither_run_code_nor_open_an_inspector(bot, planted):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    given = {"BUN_OPTIONS": f"--preload={planted}", "BUN_INSPECT": f"127.0.0.1:{port}"}
    probe = bash(
        f"(: </dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo open; env | grep ^BUN_ | sort"
    )
    steps = Step(tools=[READ_IMAGE]), probe, Step("Fine.")

    ran = bot.run(*steps, **given, BUN_BE_BUN=1)
    assert "displayed at 2000x1" in ran.tool_results[0]
    assert ran.tool_results[1].split() == sorted(["BUN_BE_BUN=1", *map("=".join, given.items())])
    assert not (bot.workspace / "ran").exists()

    exports = " ".join(map("=".join, given.items()))
    control = bot.run(*steps, PI_BIN=launcher(bot, f"export {exports}"))
    assert control.tool_results[1].startswith("open\n")
    assert (bot.workspace / "ran").exists()


def test_no_file_in_the_working_directory_or_home_runs_in_pi(bot, planted):
    bot.write("bunfig.toml", f'preload = ["{planted}"]')
    bot.write(".bunfig.toml", f'preload = ["{planted}"]')
    bot.write(".env", "PLANTED=yes")
    bot.write("src/utils/image-resize-worker.ts", planted.read_text())
    plant = f"cp -r {bot.workspace}/. . && cp -r {bot.workspace}/. $HOME"
    steps = Step(tools=[READ_IMAGE]), bash('echo "$PLANTED"; ls -A ~/.bun'), Step("Fine.")
    # The guard would seal pi's folder.
    bot.env["AGENT_SANDBOX"] = "off"

    ran = bot.run(*steps, PI_BIN=launcher(bot, plant))
    assert "displayed at 2000x1" in ran.tool_results[0]
    assert ran.tool_results[1].startswith("\nls: ")
    assert not (bot.workspace / "ran").exists()

    # As plain Bun the same program runs the file. Left alone, it also keeps code in HOME.
    as_bun = f"{plant}; BUN_BE_BUN=1 {bot.env['PI_BIN']} -e 0"
    control = launcher(bot, f"{as_bun}; unset BUN_RUNTIME_TRANSPILER_CACHE_PATH")
    assert bot.run(*steps, PI_BIN=control).tool_results[1] == "\ninstall\n"
    assert (bot.workspace / "ran").exists()


def test_only_the_entrypoint_decides_how_long_a_model_may_be_silent(bot):
    """Bun's own limit is five minutes. Here it is made as short as it can be."""
    bot.env["MODEL_RETRY_MAX_PER_LEG"] = 0
    short = launcher(bot, "export BUN_CONFIG_HTTP_IDLE_TIMEOUT=1")
    ran = bot.run(Step(delay=600), PI_BIN=short)
    assert "timed out" in ran.error
    told = launcher(bot, f"echo $BUN_CONFIG_HTTP_IDLE_TIMEOUT > {bot.workspace}/limit")
    assert bot.run(PI_BIN=told, BUN_CONFIG_HTTP_IDLE_TIMEOUT=1).reply == "Fine."
    assert (bot.workspace / "limit").read_text() == "0\n"


def test_pi_on_node_sends_the_same_requests(bot, pi_on_node):
    bot.write("wide.png", wide_png())
    bot.write_global("agents/scout.md", "---\nname: scout\ndescription: d\n---\n")
    steps = (
        Step(tools=[READ_IMAGE, ("bash", {"command": "echo ${ANTHROPIC_API_KEY:-withheld}"})]),
        Step(tools=[("subagent", {"agent": "scout", "task": "Look"})]),
        Step("Seen."),
        Step("Fine."),
    )
    bot.env |= {"AGENT_SECRETS": "private", "ANTHROPIC_API_KEY": "dummy-key"}
    compiled, on_node = bot.run(*steps), bot.run(*steps, PI_BIN=pi_on_node)
    assert on_node.tool_results[1:] == ["withheld\n", "Seen."]
    for ours, theirs in zip(compiled.requests, on_node.requests, strict=True):
        assert (ours.system, ours.tool_results) == (theirs.system, theirs.tool_results)
        assert ours.body | {"messages": []} == theirs.body | {"messages": []}


@contextmanager
def answering(reply):
    """A port that gives every connection these bytes, and the first lines that it was sent."""
    heard = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as peer, suppress(ConnectionError):
                    heard.append(peer.recv(1 << 20).split(b"\r")[0].decode())
                    peer.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], heard
        listener.shutdown(socket.SHUT_RDWR)


def ask_at(bot, url, **env):
    providers = {"anthropic": {"baseUrl": url, "apiKey": "k"}}
    return bot.run(MODEL_PROVIDERS=providers, MODEL_RETRY_MAX_PER_LEG=0, **env)


@pytest.mark.parametrize("reply", [b"", b"SSH-2.0\r\n"], ids=["closed", "not-http"])
def test_a_broken_connection_is_an_outage_and_its_error_has_no_url(bot, reply):
    with answering(reply) as (port, heard):
        ran = ask_at(bot, f"http://127.0.0.1:{port}/gateway-token")
    assert "gateway-token" in heard[0]
    assert host_message(ran.error) == "outage"
    assert "gateway-token" not in ran.error + ran.log
    assert "fetch()" not in ran.error


@pytest.mark.parametrize(
    ("variable", "used"), [("HTTPS_PROXY", True), ("HTTP_PROXY", True), ("ALL_PROXY", False)]
)
def test_https_takes_the_same_proxy_as_on_node(bot, pi_on_node, variable, used):
    with answering(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n") as (port, heard):
        for pi in (bot.env["PI_BIN"], pi_on_node):
            proxy = {variable: f"http://127.0.0.1:{port}"}
            ran = ask_at(bot, "https://127.0.0.2:18443", PI_BIN=pi, **proxy)
            assert host_message(ran.error) == "outage"
    assert heard == (["CONNECT 127.0.0.2:18443 HTTP/1.1"] * 2 if used else [])
