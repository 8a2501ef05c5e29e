"""What AGENT_NETWORK costs in the image: `python -m benchmarks.network [IMAGE]`.

Each side has `shared` secrets and its key in a variable, so that `open` runs no shell wrapper.
"""

import re
import statistics
import sys
import tempfile
import threading
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path

import docker

from agent_entry.scripted import ScriptedModel, Step, in_order
from benchmarks.measure import print_hardware, print_ratio, rounds
from benchmarks.startup import PAIRS, exchange
from tests.support.bot import bash, write
from tests.support.container import ContainerBot

COMMANDS = 20
MEGABYTE = bytes(10**6)


class Download(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        for _ in range(100):
            self.wfile.write(MEGABYTE)


def environ(bot, model, policy):
    providers = {"anthropic": {"baseUrl": model.providers()["anthropic"]["baseUrl"]}}
    return bot.environ(MODEL_PROVIDERS=providers, ANTHROPIC_API_KEY="k", AGENT_NETWORK=policy)


def main(image):
    with (
        tempfile.TemporaryDirectory() as root,
        closing(docker.from_env()) as engine,
        HTTPServer(("127.0.0.2", 0), Download) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bot, port = ContainerBot(Path(root), image), server.server_port
        bot.mounts[write(bot.root / "hosts", "127.0.0.2 files.test\n")] = ("/etc/hosts", "ro")
        bot.write_input()

        def compare(title, pairs, steps, measure=lambda seconds, _: seconds, policy="files.test"):
            def run(policy):
                with ScriptedModel(in_order(*steps, Step("Hello"))) as model:
                    seconds = exchange(engine, bot, environ(bot, model, policy), image)
                    return measure(seconds, model.requests[-1].tool_results)

            times = rounds(pairs, limited=partial(run, policy), open=partial(run, "open"))
            print(title)
            print_ratio(times, "limited", "open")

        def per_command(_, results):
            moments = list(map(float, results))
            return statistics.median(b - a for a, b in pairwise(moments))

        def per_download(_, results):
            return statistics.median(map(float, re.findall(r"100000000 (\S+)", results[0])))

        compare("A one-word exchange", PAIRS, [])
        clock = [bash(f"echo $EPOCHREALTIME # {number}") for number in range(COMMANDS)]
        compare("From one command to the next", 5, clock, per_command)
        curl = f"curl -so /dev/null -w '%{{size_download}} %{{time_total}}\\n' files.test:{port};"
        for entry in (f"127.0.0.2:{port}", f"files.test:{port}"):
            compare(f"100 MB, allowed as {entry}", 5, [bash(curl * 7)], per_download, entry)


if __name__ == "__main__":
    print_hardware()
    main(sys.argv[1] if sys.argv[1:] else "mercury-agent:python")
