"""What AGENT_NETWORK costs in the image: `python -m benchmarks.network [IMAGE]`.

Each side has `shared` secrets and its key in a variable, so that `open` runs no shell wrapper.
"""

import re
import ssl
import statistics
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path

import docker

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from benchmarks.measure import print_hardware, print_ratio, rounds
from benchmarks.startup import PAIRS, exchange
from tests.support.bot import bash, write
from tests.support.container import ContainerBot

COMMANDS = 20
MEGABYTE = bytes(10**6)


class Download(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.send_header("Content-Length", 10**8)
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
        HTTPServer(("127.0.0.2", 0), Download) as plain,
        HTTPServer(("127.0.0.2", 0), Download) as secure,
    ):
        make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key -out cert"
        subprocess.run(make.split(), cwd=root, check=True, capture_output=True)
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(
            f"{root}/cert", f"{root}/key"
        )
        secure.socket = tls.wrap_socket(secure.socket, server_side=True)
        for server in (plain, secure):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        bot = ContainerBot(Path(root), image)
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
        curl = "curl -skw '%{size_download} %{time_total}\\n'"
        for title, options in {
            "over TLS, into a file": f"-o /tmp/file https://files.test:{secure.server_port}",
            "in the clear, into a file": f"-o /tmp/file http://files.test:{plain.server_port}",
            "in the clear, thrown away": f"-o /dev/null http://files.test:{plain.server_port}",
        }.items():
            entry = options.partition("://")[2]
            compare(f"100 MB {title}", 7, [bash(f"{curl} {options};" * 5)], per_download, entry)


if __name__ == "__main__":
    print_hardware()
    main(sys.argv[1] if sys.argv[1:] else "mercury-agent:python")
