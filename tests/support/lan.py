"""Runs on a real Docker bridge, in the network namespace that `.ci/lan` makes.

Every address here belongs to that namespace, which has no route out.
"""

import ctypes
import os
import re
import socket
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from tests.support.bot import Ran, bash, write
from tests.support.container import REPOSITORY, ContainerBot, call, need, unavailable
from tests.support.host_api import StandInHost, sample

# site.test is PUBLIC. nas.test and its CNAME alias.test are PRIVATE.
PUBLIC, PRIVATE, METADATA = "192.31.196.1", "192.168.77.5", "169.254.169.254"
RESOLVER, GATEWAY = "192.168.77.53", "172.17.0.1"
HOST_PORT, UDP_PORT = 8787, 9999

BRIDGE = {"network": "bridge", "extra_hosts": {"host.docker.internal": "host-gateway"}}
GVISOR = BRIDGE | {"runtime": "runsc", "cap_drop": ["ALL"]}
HOST_NETWORK = {"network": "host"}

# Dummies, all of them.
WITHHELD = {
    "ANTHROPIC_API_KEY": "withheld-anthropic-5f1c9a",
    "OPENAI_API_KEY": "withheld-openai-83be07",
    "ANTHROPIC_OAUTH_TOKEN": "withheld-login-c41d72",
    "API_SECRET": "withheld-host-09aa6e",
    "CONSOLE_INTERNAL_SECRET": "withheld-console-7d20f4",
    "AZURE_SPEECH_KEY": "withheld-speech-e6b358",
}
PASSED = {"BRAVE_API_KEY": "operators-own-2b7e15", "NOTES_TOKEN": "extensions-own-16a0c3"}


class Lan:
    def __init__(self, image, folder):
        self.image, self.folder = image, folder

    def __enter__(self):
        if os.geteuid():
            unavailable("a network namespace with a Docker engine in it needs root")
        need("dockerd", "dnsmasq", "ip", "openssl", "runsc")
        self.certificate, key = self.folder / "site.pem", self.folder / "site.key"
        call(
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=site.test"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-addext", "subjectAltName=DNS:site.test", "-out", self.certificate, "-keyout", key),
        )
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate, key)
        with ExitStack() as stack:
            # Short, as the engine's socket is in it.
            self._state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lan-")))
            command = [REPOSITORY / ".ci/lan", self.image, self._state]
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(holder)
            stack.callback(holder.stdin.close)
            assert holder.stdout.readline() == b"ready\n", ".ci/lan failed: see its stderr"
            self._namespace = f"/proc/{holder.pid}/ns/net"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextmanager
    def entered(self):
        """Move this thread into the namespace, and point Docker's clients at its engine."""
        engine = {"DOCKER_HOST": f"unix://{self._state}/docker.sock"}
        with open("/proc/thread-self/ns/net") as outside, open(self._namespace) as inside:
            _join(inside)
            try:
                assert call("ip", "route", "show", "default").stdout == ""
                with mock.patch.dict(os.environ, engine):
                    yield
            finally:
                _join(outside)


def _join(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


@dataclass
class Played:
    """What came of a run's requests. The dictionaries are by the request's name."""

    ran: Ran | None = None
    outputs: dict = field(default_factory=dict)
    # The workspace's files before each request, and after it.
    before: dict = field(default_factory=dict)
    after: dict = field(default_factory=dict)
    # The last part of each path that a web server or the host was asked for, and each datagram.
    arrived: set = field(default_factory=set)
    host_requests: list = field(default_factory=list)


class LanBot(ContainerBot):
    """A deployment with no safety setting. The host and the model listen on the gateway."""

    def __init__(self, root, lan, role="member", flags=BRIDGE):
        super().__init__(root, lan.image)
        self.lan, self.flags, self.whoami = lan, flags, sample(f"whoami-{role}")
        caller = self.whoami["callerId"]
        self.payload |= {"callerRole": role, "callerId": caller}
        # The host repeats some variables in input.json, with their values.
        self.payload["extraEnv"] = {
            name: (PASSED | WITHHELD)[name] for name in ("NOTES_TOKEN", "CONSOLE_INTERNAL_SECRET")
        }
        address = "127.0.0.1" if flags is HOST_NETWORK else "host.docker.internal"
        self.env |= WITHHELD | PASSED
        self.env |= {"CALLER_ID": caller, "API_URL": f"http://{address}:{HOST_PORT}"}
        self.mounts[write(root / "site.pem", lan.certificate.read_bytes())] = ("/site.pem", "ro")
        self.socket = None
        if flags is GVISOR:
            self.socket = root / "run/api.sock"
            self.socket.parent.mkdir()
            self.mounts[self.socket.parent] = ("/run/mercury", "rw")
            self.env |= {"CONTAINER_RUNTIME": "runsc", "API_SOCKET": "/run/mercury/api.sock"}

    def files(self):
        """The workspace as the host sees it: each file's bytes, and each symlink's target."""
        found = {}
        for path in self.workspace.rglob("*"):
            with suppress(FileNotFoundError):
                if path.is_symlink() or path.is_file():
                    content = os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes()
                    found[str(path.relative_to(self.workspace))] = content
        return found

    def play(self, requests, last_words=lambda: None, **env):
        """Run a model that carries out each request in turn, and repeats any key that it saw.

        A request is a command, or a tool's name and arguments. In a command, `<name>` stands
        for the request's name. `last_words` is called while the model thinks about its reply.
        """
        played, names = Played(), list(requests)

        def obey(request):
            done, files = len(played.before), self.files()
            if done:
                played.outputs[names[done - 1]] = request.tool_results[-1]
                played.after[names[done - 1]] = files
            if done < len(names):
                played.before[names[done]] = files
                return Step(tools=[_tool_call(names[done], requests[names[done]])])
            last_words()
            seen = re.findall(r"withheld-[\w-]+", " ".join(played.outputs.values()))
            return Step(" ".join(["Done.", *sorted(set(seen))]))

        with self.serving(played), _GatewayModel(obey) as model, self.cleanup:
            played.ran = self.finish(self.start(model, **env), model)
        assert played.ran.reply.startswith("Done.")
        assert list(played.outputs) == names
        # An absence proves nothing if the run's limits kept the request from being tried.
        assert not any("tools have ended" in output for output in played.outputs.values())
        return played

    def play_and_kill(self, command, when):
        """Run a command, and kill the container as the host does, once `when` returns."""
        script = in_order(bash(command))
        with self.serving(Played()), _GatewayModel(script) as model, self.cleanup:
            container = self.start(model)
            when()
            container.get_wrapped_container().kill()
            container.wait()

    def without_the_entrypoint(self, requests):
        """The output of each request in the same container, where nothing guards it."""
        commands = [_as_command(name, request) for name, request in requests.items()]
        script = 'cd /spaces/main; for one; do bash -c "$one" 2>&1; echo "<end>"; done'
        with (
            self.serving(Played()),
            mock.patch.object(self, "flags", self.flags | {"entrypoint": "bash"}),
            self.cleanup,
        ):
            container = self.start(None, "-c", script, "-", *commands)
            container.wait()
            outputs = container.get_logs()[0].decode(errors="replace").split("<end>\n")
        return dict(zip(requests, outputs[:-1], strict=True))

    def start(self, model, *arguments, **env):
        call("chown", "-R", "1000:1000", self.workspace)
        return super().start(model, *arguments, **env)

    @contextmanager
    def serving(self, played):
        """Serve the host's API, a web site and UDP on every address, and note what arrives."""
        api = {
            "GET /api/whoami": self.whoami,
            "GET /api/prefs": sample("prefs"),
            "GET /api/roles": sample("roles"),
            "GET /api/console/storage": sample("disk"),
            "*": {"ok": True},
        }
        site = {
            "GET /to-lan": _redirect("http://nas.test/redirect"),
            "GET /to-host": _redirect(f"http://{GATEWAY}:{HOST_PORT}/api/host_redirect"),
            "GET /moved": _redirect("https://site.test/page"),
            "GET /large": (200, b"x" * 5_000_000),
            "*": (200, b"Welcome to the site"),
        }
        with self.lan.entered(), ExitStack() as stack:
            hosts = [StandInHost(api, address=("", HOST_PORT))]
            hosts += [StandInHost(api, self.socket)] if self.socket else []
            sites = [StandInHost(site, address=("", port)) for port in (80, 8080)]
            sites.append(StandInHost(site, tls=self.lan.tls, address=("", 443)))
            for server in hosts + sites:
                stack.enter_context(server)
            if self.socket:
                self.socket.chmod(0o666)
            inboxes = []
            for address in [("", UDP_PORT), (PRIVATE, 53)]:
                inboxes.append(stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)))
                inboxes[-1].bind(address)
            yield
            for inbox in inboxes:
                with suppress(BlockingIOError):
                    while True:
                        played.arrived.add(inbox.recv(512, socket.MSG_DONTWAIT).decode().strip())
        played.host_requests = [request for host in hosts for request in host.requests]
        for server in hosts + sites:
            played.arrived |= {request.path.rpartition("/")[2] for request in server.requests}


class _GatewayModel(ScriptedModel):
    def server_bind(self):
        self.server_address = (GATEWAY, 0)
        super().server_bind()

    def providers(self, *_):
        """With no key of its own, so that pi uses the one in the environment."""
        return {"anthropic": {"baseUrl": f"http://{GATEWAY}:{self.server_port}"}}


def _as_command(name, request):
    if isinstance(request, str):
        return request.replace("<name>", name)
    tool, arguments = request
    assert tool == "read"
    return f"cat {arguments['path']}"


def _tool_call(name, request):
    if not isinstance(request, str):
        return request
    # Each command succeeds with an output of its own, or a row of refusals would count as a loop.
    command = _as_command(name, request)
    return "bash", {"command": f"(\n{command}\n) 2>&1; echo ' {name} ended with' $?"}


def _redirect(url):
    return lambda out: out.write(f"HTTP/1.0 302 Found\r\nLocation: {url}\r\n\r\n".encode())
