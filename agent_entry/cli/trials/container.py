"""Run a sample in the project's image, where shell commands are allowed."""

import io
import re
import select
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from threading import Thread
from types import ModuleType
from typing import IO, Any

from docker import DockerClient
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.types import LogConfig
from docker.utils.socket import frames_iter

from agent_entry.cli.image.probe import HOME, HOST_PATH, IO_DIR, PACKAGE
from agent_entry.cli.project.run_spec import RunSpec
from agent_entry.cli.trials.copy import Copy
from agent_entry.cli.trials.sampler import users_variables
from agent_entry.runtime.early_settings import NETWORK_ADDITION, PREFIX, VARIABLES
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.pi import keys
from agent_entry.runtime.trial import tunnel, worker
from agent_entry.runtime.trial.supervision import Questions
from agent_entry.runtime.trial.tunnel import Place

_AGENT = 1000
_LOOPBACK = re.compile(r"(?i)(https?)://(localhost|127\.[\d.]+|\[::1\])(?::(\d{1,5}))?[/\"]")
# Settings that locate a cloud provider's endpoint. None of them is a secret.
_PROVIDER_SETTING = re.compile(
    r"(AWS|AZURE_OPENAI|CLOUDFLARE|GOOGLE_CLOUD)_\w*(REGION|URL|NAME|MAP|VERSION|ID|PROJECT|LOCATION)"
)
_LINE = {"stdin": 1, "stdout": 1, "stream": 1}


class InImage:
    def __init__(
        self, client: DockerClient, name: str, environ: Mapping[str, str], network: str = ""
    ) -> None:
        """Look up the image. `network` is the Docker network that the host's containers join."""
        self._client, self._name, self._network = client, name, network
        self._id = str(client.images.get(name).id)
        self._users = users_variables(environ)

    def run(
        self,
        spec: RunSpec,
        copy: Copy,
        io_dir: Path,
        questions: Questions,
        is_over: Callable[[], bool],
    ) -> str:
        environment = self._environment(spec)
        # In the host's own network, a loopback address is meant as it stands.
        places = {} if self._network else _loopback_places(environment)
        container = self._client.containers.create(
            self._id,
            entrypoint=_running(worker, ""),  # The copy's root is the container's.
            environment=environment,
            network_mode=self._network or None,
            extra_hosts={"host.docker.internal": "host-gateway"},
            # Docker closes stdin when we detach, however this process ends.
            stdin_open=True,
            labels={"agent-entry.trial": "true"},
            log_config=LogConfig(type="json-file"),
        )
        try:
            self._require_worker(container)
            # Copied in, not mounted: no file of this machine is in the agent's reach.
            with tempfile.TemporaryFile() as archive:
                _pack(archive, spec, copy, io_dir)
                container.put_archive("/", archive)
            with closing(container.attach_socket(params=_LINE)) as line:
                container.start()
                if places:  # The worker makes no request until `_supervise` allows it.
                    _open_tunnel(container, places)
                _supervise(line, questions, is_over)
                if not is_over():
                    container.wait()
            _fetch(container, worker.SAMPLE, io_dir)
            return container.logs(stdout=False, tail=5).decode(errors="replace")
        finally:
            container.remove(force=True, v=True)

    def _environment(self, spec: RunSpec) -> dict[str, str]:
        """Return the container's variables: a run's settings and the providers' keys.

        Any other variable is left out, as it may belong to an extension.
        """
        known = self._users | spec.environ
        named = re.findall(r"\$\{?(\w+)", known.get("MODEL_PROVIDERS", ""))
        wanted = {
            *VARIABLES,
            *keys.CREDENTIALS,
            *named,
            *(name for name in known if name.startswith(NETWORK_ADDITION)),
            *filter(_PROVIDER_SETTING.fullmatch, known),
        }
        return {
            name: text for name, text in known.items() if name.removeprefix(PREFIX) in wanted
        } | {
            "HOME": HOME,
            "PATH": HOST_PATH,
            "IO_DIR": IO_DIR,
            "PI_CODING_AGENT_DIR": spec.overrides.paths.global_dir,
            "AGENT_SECRETS": "private",
            "AGENT_SANDBOX": "off" if known.get("AGENT_SANDBOX") == "off" else "auto",
        }

    def _require_worker(self, container: Container) -> None:
        try:
            b"".join(container.get_archive(f"{PACKAGE}/runtime/trial/tunnel.py")[0])
        except NotFound:
            raise EntryError(
                f"The image {self._name} cannot run trials. Build it from this release with "
                "./build.sh, and set agent.image to it."
            ) from None


def _running(module: ModuleType, *arguments: str) -> list[str]:
    """Return the command that calls a module's `main` in the image."""
    start = (
        "import sys; sys.path += ['/opt/agent-entry/lib', '/app']; "
        f"from {module.__name__} import main; sys.exit(main())"
    )
    return ["/usr/bin/python3", "-IS", "-c", start, *arguments]


def _loopback_places(environment: dict[str, str]) -> dict[str, Place]:
    """Return each provider's place on this machine's loopback, by its address in the container.

    A container's loopback may lack IPv6, so `environment` gets localhost in place of [::1].
    """
    places, providers = {}, environment.get("MODEL_PROVIDERS", "")
    for scheme, host, port in _LOOPBACK.findall(providers):
        port = int(port or (443 if scheme.lower() == "https" else 80))
        places[f"{host if host[0] == '1' else '127.0.0.1'}:{port}"] = host.strip("[]"), port
        environment["MODEL_PROVIDERS"] = providers.replace("//[::1]", "//localhost")
    return places


def _open_tunnel(container: Container, places: Mapping[str, Place]) -> None:
    """Carry the container's connections to these places, until it stops."""

    def carry() -> None:
        with closing(line):
            tunnel.Tunnel(_sender(line), list(places.values())).receive(chunks)

    with suppress(APIError, OSError):  # The worker has ended already, and says why.
        command = _running(tunnel, *places)
        line: Any = container.exec_run(command, stdin=True, stderr=False, socket=True).output
        chunks = (data for _, data in frames_iter(line, tty=False))  # type: ignore[no-untyped-call]
        # We speak first, as the SDK can lose what arrives with the engine's response.
        _sender(line)(b"\n")
        next(chunks, None)
        Thread(target=carry, daemon=True).start()


def _sender(line: Any) -> Any:
    return getattr(line, "_sock", line).sendall  # The SDK wraps a local socket for reading.


def _supervise(line: Any, questions: Questions, is_over: Callable[[], bool]) -> None:
    frames = frames_iter(line, tty=False)  # type: ignore[no-untyped-call]
    with suppress(BrokenPipeError, StopIteration):
        while not is_over():
            if select.select([line], [], [], 0.2)[0]:
                _sender(line)(questions.answers(next(frames)[1]))


def _pack(archive: IO[bytes], spec: RunSpec, copy: Copy, io_dir: Path) -> None:
    """Write the mounts and the IO directory to a tar archive.

    As with the host's mounts, the agent owns the workspace and the IO directory, and can only read
    the rest.
    """
    writable = (spec.overrides.paths.workspace, IO_DIR)
    # A nested mount is packed with the mount that contains it.
    mounts = {at for at, overlay in spec.mounts.items() if overlay is not None}
    outer = sorted(at for at in mounts if not mounts & {*map(str, Path(at).parents)})
    sources = {shown: copy.at(shown) for shown in (*outer, writable[0])} | {IO_DIR: io_dir}
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for shown, source in sources.items():
            if source.exists():
                tar.add(source, shown, filter=_owned_by(_AGENT if shown in writable else 0))
    archive.seek(0)


def _owned_by(owner: int) -> Callable[[tarfile.TarInfo], tarfile.TarInfo]:
    def own(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = owner
        member.uname = member.gname = ""
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    return own


def _fetch(container: Container, name: str, io_dir: Path) -> None:
    with suppress(NotFound):
        chunks, status = container.get_archive(f"{IO_DIR}/{name}")
        if status and status["size"] <= worker.MOST_SAMPLE_BYTES:
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as tar:
                if (member := tar.getmember(name)).isfile() and (file := tar.extractfile(member)):
                    (io_dir / name).write_bytes(file.read())
