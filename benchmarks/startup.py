"""A one-word exchange in the image, against bare pi: `python -m benchmarks.startup [IMAGE]`.

Each time runs from asking the engine to start a created container until the answer is in the IO
directory. Bare pi is the stock one on the image's Node, with a baked compile cache; compiled pi is
the program that our run starts. All get the same mounts and the same scripted model. Ours is a
member's run with the default settings, and asks a stand-in host for the caller's permissions.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import docker

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from benchmarks.measure import print_hardware, print_ratio, rounds
from tests.support.bot import write
from tests.support.container import GLOBAL_DIR, IO_DIR, ContainerBot
from tests.support.host_api import StandInHost, sample

PAIRS = int(os.environ.get("PAIRS") or 40)
FLAGS = (
    "--print --offline --no-session --no-approve --no-extensions --model anthropic/claude-opus-4-8"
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
    routes = {"GET /api/whoami": sample("whoami-member")}
    with (
        tempfile.TemporaryDirectory() as root,
        closing(docker.from_env()) as engine,
        ScriptedModel(in_order(Step("Hello"))) as model,
        StandInHost(routes) as host,
    ):
        bot = ContainerBot(Path(root), image)
        bot.payload |= {"prompt": "Hi", "callerRole": "member"}
        bot.write_input()
        models = write(bot.root / "models.json", json.dumps({"providers": model.providers()}))
        bot.mounts[models] = (f"{GLOBAL_DIR}/models.json", "ro")
        secrets = {"API_SECRET": "dummy-host-secret"}
        run = partial(exchange, engine, bot, bot.environ(model, API_URL=host.url, **secrets), image)
        times = rounds(
            PAIRS, ours=run, bare_pi=partial(run, "pi"), compiled_pi=partial(run, "/opt/pi/pi")
        )
    for other in ("bare_pi", "compiled_pi"):
        print_ratio(times, "ours", other)


if __name__ == "__main__":
    print_hardware()
    main(sys.argv[1] if sys.argv[1:] else "mercury-agent:python")
