"""A one-word exchange in the image, against bare pi: `python -m benchmarks.startup [IMAGE]`.

Each time runs from asking the engine to start a created container until the answer is in the IO
directory. Both sides get the same mounts, the same scripted model and a baked compile cache.
"""

import json
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import docker

from agent_entry.pi.locate import PACKAGE
from agent_entry.scripted import ScriptedModel, Step, in_order
from benchmarks.measure import print_hardware, print_ratio, rounds
from tests.support.bot import write
from tests.support.container import GLOBAL_DIR, IO_DIR, ContainerBot, derive
from tests.support.host_api import StandInHost, sample

PAIRS = 40
OLD_PI = f"env NODE_COMPILE_CACHE=/opt/old/cache /usr/local/bin/node /opt/old/{PACKAGE}/dist/cli.js"
FLAGS = (
    "--print --offline --no-session --no-approve --no-extensions --model anthropic/claude-opus-4-8"
)

# Runs inside the image, against a stand-in host on the machine's network.
MRCTL = """
import json, subprocess, time
def seconds(*command):
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started
pairs = [(seconds("mrctl", "whoami"), seconds("python3", "-c", "pass")) for _ in range(100)]
print(json.dumps(list(zip(*pairs))))
"""


def with_old_pi(image):
    return derive(
        image,
        "agent-entry-benchmark:old-pi",
        "USER root",
        "RUN npm install --prefix /opt/old --cache /tmp/npm --ignore-scripts "
        "@earendil-works/pi-coding-agent@0.84.2 && install -d -o mercury /opt/old/cache",
        "USER mercury",
        f"RUN printf '#!/bin/sh\\nexec {OLD_PI} \"$@\"' > /tmp/old && chmod +x /tmp/old "
        "&& cd /app && python3 -m agent_entry.pi.compile_cache /tmp/old",
    )


def exchange(engine, bot, environ, image, pi=None):
    """With `pi`, that command takes the place of our entrypoint."""
    result = bot.io / "result.json"
    result.unlink(missing_ok=True)
    bare = f"{pi} {FLAGS} Hi > {IO_DIR}/draft && mv {IO_DIR}/draft {IO_DIR}/result.json"
    container = engine.containers.create(
        image,
        entrypoint=["sh", "-c", bare] if pi else None,
        working_dir="/spaces/main",
        environment=environ,
        network="host",
        volumes={
            str(source): {"bind": to, "mode": mode} for source, (to, mode) in bot.mounts.items()
        },
    )
    try:
        started = time.perf_counter()
        container.start()
        while not result.exists():
            assert time.perf_counter() - started < 60, container.logs()
            time.sleep(0.002)
        seconds = time.perf_counter() - started
        assert "Hello" in result.read_text()
        container.wait()
        return seconds
    finally:
        container.remove(force=True)


def main(image):
    routes = {"GET /api/whoami": sample("whoami-admin"), "GET /api/roles": sample("roles")}
    with (
        tempfile.TemporaryDirectory() as root,
        closing(docker.from_env()) as engine,
        ScriptedModel(in_order(Step("Hello"))) as model,
        StandInHost(routes) as host,
    ):
        bot = ContainerBot(Path(root), image)
        bot.payload["prompt"] = "Hi"
        bot.write_input()
        models = write(bot.root / "models.json", json.dumps({"providers": model.providers()}))
        bot.mounts[models] = (f"{GLOBAL_DIR}/models.json", "ro")
        run = partial(exchange, engine, bot, bot.environ(model, API_URL=host.url))
        times = rounds(
            PAIRS,
            ours=partial(run, image),
            bare_pi=partial(run, image, "pi"),
            bare_pi_0_84_2=partial(run, with_old_pi(image), OLD_PI),
        )
        print_ratio(times, "ours", "bare_pi")
        print_ratio(times, "ours", "bare_pi_0_84_2")

        options = {"network": "host", "remove": True, "entrypoint": ["python3", "-c", MRCTL]}
        environ = bot.environ(API_URL=host.url)
        measured = json.loads(engine.containers.run(image, environment=environ, **options))
        print_ratio(dict(zip(("mrctl", "python"), measured, strict=True)), "mrctl", "python")


if __name__ == "__main__":
    print_hardware()
    main(sys.argv[1] if sys.argv[1:] else "mercury-agent:python")
