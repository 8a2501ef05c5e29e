"""The miniature host again, this time starting a container the way Mercury does."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from tests.support.bot import OPUS, REPOSITORY, SAMPLES, Bot, Ran, write

BASE_IMAGE = os.environ.get("BASE_IMAGE") or "node:22-trixie-slim"
HOST_ENV = json.loads((SAMPLES / "1-admin-first-message/env.json").read_text())
IO_DIR, GLOBAL_DIR = HOST_ENV["IO_DIR"], HOST_ENV["PI_CODING_AGENT_DIR"]

# What `docker run` is given in each kind of deployment, and the sandbox that should result.
PROFILES = {
    "default": ({}, "landlock"),
    "privileged": ({"privileged": True}, "bwrap"),
    "locked-down": (
        {"read_only": True, "cap_drop": ["ALL"], "security_opt": ["no-new-privileges"]},
        "landlock",
    ),
}

# Ryuk is an image from a registry, and each fixture removes its own containers.
testcontainers_config.ryuk_disabled = True


def unavailable(reason):
    give_up = pytest.fail if os.environ.get("REQUIRE_IMAGE_TESTS") else pytest.skip
    give_up(f"image tests: {reason}")


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        unavailable(f"{', '.join(missing)} is not installed; `.ci/run` installs it")


def call(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), (
        f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    )
    return done


def shell(image, script, *flags):
    """The output of a script in a new container, with the PATH that the host sets."""
    options = ["--rm", "--network", "none", "--env", f"PATH={HOST_ENV['PATH']}", *flags]
    return call("docker", "run", *options, "--entrypoint", "bash", image, "-ec", script).stdout


def describe(image):
    return json.loads(call("docker", "image", "inspect", image).stdout)[0]


def derive(base, tag, *steps):
    network = os.environ.get("BUILD_NETWORK") or "default"
    dockerfile = "\n".join([f"FROM {base}", *steps])
    call("docker", "build", "--force-rm", "--network", network, "--tag", tag, "-", input=dockerfile)
    return tag


class Checkout:
    """A copy of what a build needs, in a repository of its own, that a test may edit."""

    def __init__(self, root, source=REPOSITORY):
        self.root = root
        for name in ("agent_entry", "container"):
            shutil.copytree(source / name, root / name, ignore=shutil.ignore_patterns("*.pyc*"))
        for name in ("build.sh", ".dockerignore", ".gitignore"):
            shutil.copy(source / name, root)
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        self.git("init")
        self.git("add", ".")
        # With a commit of its own, each worker's image has an id of its own.
        self.git(*author, "commit", "--no-gpg-sign", "--no-verify", "--message", f"Copy {root}")

    def git(self, *arguments):
        return call("git", *arguments, cwd=self.root).stdout.strip()

    def build(self, tag):
        call(self.root / "build.sh", tag)
        return tag

    def verify(self, *arguments, **env):
        """`agent-entry verify`, with this copy as the installed package."""
        command = [sys.executable, "-m", "agent_entry", "verify", *arguments]
        return call(*command, check=False, cwd=self.root, env=os.environ | env)


class ContainerBot(Bot):
    """Its network is the machine's, where the scripted model and the stand-in host listen."""

    def __init__(self, root, image, profile="default"):
        super().__init__(root, pi=None, sandbox=None)
        self.image = image
        self.flags, self.sandbox = PROFILES[profile]
        self.tmpfs = {"/tmp": ""} if self.flags.get("read_only") else {}
        self.name = f"mercury-test-{time.time_ns() // 1_000_000}-{os.getpid()}"
        self.io = root / "io" / self.name
        names = ("HOME", "PATH", "IO_DIR", "PI_CODING_AGENT_DIR", "CALLER_ID", "SPACE_ID")
        self.env = {name: HOST_ENV[name] for name in names} | {"MODEL_CHAIN": [OPUS]}
        self.payload["spaceWorkspace"] = "/spaces/main"
        self.mounts = {
            self.workspace: ("/spaces/main", "rw"),
            self.io: (IO_DIR, "rw"),
            write(root / "README.md", "# Mercury\n"): ("/docs/mercury/README.md", "ro"),
            self.write_global("AGENTS.md", ""): (f"{GLOBAL_DIR}/AGENTS.md", "ro"),
        }
        for name in (".pi", "skills", "agents"):
            self.mounts[self.global_dir / name] = (f"{GLOBAL_DIR}/{name}", "ro")
        for source, (_, mode) in self.mounts.items():
            if not source.is_file():
                source.mkdir(exist_ok=True)
            if mode == "rw":
                _hand_over(source)
        self.cleanup = ExitStack()

    def start(self, model, *arguments, **env):
        self.cleanup.close()  # The last run's container holds the name.
        self.write_input()
        # Whatever the umask, uid 1000 must read what the test wrote. Its own files are not ours.
        call("chmod", "-R", "a+rX", self.root, check=False)
        (self.io / "result.json").unlink(missing_ok=True)
        container = DockerContainer(self.image, name=self.name)
        container.with_kwargs(**{"network": "host"} | self.flags)
        container.with_command(list(arguments)).with_envs(**self.environ(model, **env))
        for source, (target, mode) in self.mounts.items():
            container.with_volume_mapping(source, target, mode)
        for target, options in self.tmpfs.items():
            container.with_tmpfs_mount(target, options)
        self.cleanup.callback(container.stop)
        return container.start()

    def finish(self, container, model):
        result = self.io / "result.json"
        code = container.get_wrapped_container().wait(timeout=300)["StatusCode"]
        log = container.get_logs()[1].decode()
        assert result.exists(), log
        return Ran(code, json.loads(result.read_text()), model.requests, log)

    def read_io(self, name):
        """Through a container, as a file of uid 1000 may be closed to whoever runs the tests."""
        return shell(self.image, f"cat /io/{name}", "--volume", f"{self.io}:/io")


def sandbox_of(ran):
    lines = map(json.loads, ran.log.splitlines())
    return next(line["sandbox"] for line in lines if line["event"] == "run")


def _hand_over(folder):
    try:
        os.chown(folder, 1000, 1000)
    except PermissionError:  # The host falls back in the same way.
        folder.chmod(0o777)
