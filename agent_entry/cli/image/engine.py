"""Connect to Docker, and inspect and probe an image for `verify`."""

import io
import json
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import docker
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.models.containers import Container

from agent_entry.cli.image import manifest, probe
from agent_entry.runtime.errors import EntryError

# The probe comes from this package, as the image's own copy is what is in doubt.
_PROBE_FOLDER = "/agent-entry-probe"
_PROBE_FILES = {
    "probe.py": "cli/image/probe.py",
    **{
        f"agent_entry/cli/image/scripted/{path.name}": f"cli/image/scripted/{path.name}"
        for path in (manifest.PACKAGE / "cli/image/scripted").glob("*.py")
    },
}
_PROBE_SECONDS = 4 * probe.RUN_SECONDS
_HOST_MOUNTS = dict.fromkeys((probe.WORKSPACE, probe.IO_DIR), "uid=1000,gid=1000,exec")


class ProbeFailed(Exception):
    """The probe could not start in the image, or exited with an error."""


class Image:
    def __init__(
        self, client: docker.DockerClient, name: str, *, privileged: bool, runtime: str | None
    ) -> None:
        found = client.images.get(name)
        config = found.attrs.get("Config") or {}
        self.name = name
        self.id = str(found.id)
        self.labels: dict[str, str] = config.get("Labels") or {}
        self.command: list[str] = (config.get("Entrypoint") or []) + (config.get("Cmd") or [])
        self.layers: list[str] = found.attrs["RootFS"].get("Layers") or []
        self.runtime = runtime
        self._client = client
        self._privileged = privileged

    def is_built_on(self, base: "Image") -> bool:
        return self.layers[: len(base.layers)] == base.layers

    def others(self, repository: str) -> list["Image"]:
        """Return every image of `repository` in the same engine, whatever its tag."""
        tags = [tag for found in self._client.images.list(repository) for tag in found.tags]
        return [
            Image(self._client, tag, privileged=self._privileged, runtime=self.runtime)
            for tag in sorted(tags)
            if tag.rpartition(":")[0] == repository
        ]

    def files(self) -> dict[str, bytes]:
        """Return the package's files in the image. Docker reads them, so no image code runs."""
        with self._container() as container:
            try:
                chunks, _ = container.get_archive(probe.PACKAGE)
            except NotFound:
                return {}
            return _unpack(b"".join(chunks))

    def probe(self) -> dict[str, Any]:
        """Run probe.py in the image, as its user and with no network, and return the report."""
        command = ["python3", "-E", "-S", f"{_PROBE_FOLDER}/probe.py", *self.command]
        return dict(json.loads(self._output(command)))

    def lacking(self, programs: Iterable[str]) -> list[str]:
        """Return those of the programs that are not on the PATH that the host sets."""
        script = 'for name; do command -v -- "$name" >/dev/null || echo "$name"; done'
        return self._output(["/bin/sh", "-c", script, "sh", *programs]).decode().splitlines()

    def _output(self, command: Sequence[str]) -> bytes:
        with self._container(command) as container:
            container.put_archive("/", _probe_archive())
            try:
                container.start()
            except APIError as error:
                raise ProbeFailed(str(error.explanation)) from None
            status = container.wait(timeout=_PROBE_SECONDS)["StatusCode"]
            if status:
                last_words = container.logs(tail=1).decode(errors="replace").strip()
                raise ProbeFailed(last_words or f"exit status {status}")
            return container.logs(stderr=False)

    @contextmanager
    def _container(self, command: Sequence[str] = ("true",)) -> Iterator[Container]:
        container = self._client.containers.create(
            self.id,
            entrypoint=list(command),
            environment={"HOME": probe.HOME, "PATH": probe.HOST_PATH}
            | ({"CONTAINER_RUNTIME": self.runtime} if self.runtime else {}),
            runtime=self.runtime,
            cap_drop=["ALL"] if self.runtime else None,
            network_mode="none",
            tmpfs=_HOST_MOUNTS,
            privileged=self._privileged,
            # The engine's own default may be a driver whose logs cannot be read back.
            log_config=docker.types.LogConfig(type="json-file"),
        )
        try:
            yield container
        finally:
            container.remove(force=True, v=True)


@contextmanager
def open_image(
    name: str, environ: Mapping[str, str], *, privileged: bool, runtime: str | None
) -> Iterator[Image]:
    """Open the image to be run under `runtime`, or under the default if the engine lacks that."""
    with connect(environ, name) as client:
        if runtime and runtime not in client.info().get("Runtimes", ()):
            runtime = None
        yield Image(client, name, privileged=privileged, runtime=runtime)


@contextmanager
def connect(environ: Mapping[str, str], name: str) -> Iterator[docker.DockerClient]:
    """Open a Docker client for work with the image `name`.

    Each Docker failure becomes an `EntryError` that says what to do.
    """
    try:
        client = docker.from_env(environment=dict(environ))
    except DockerException:
        place = environ.get("DOCKER_HOST") or "/var/run/docker.sock"
        raise EntryError(
            f"No Docker engine answers at {place}. Start one and check that you may use it, "
            "or set DOCKER_HOST to the endpoint that `docker context ls` shows."
        ) from None
    try:
        with closing(client):
            yield client
    except ImageNotFound:
        raise EntryError(
            f"This Docker engine has no image {name}. Build it with ./build.sh, or pull it."
        ) from None
    except (DockerException, OSError) as error:
        reason = getattr(error, "explanation", None) or error
        raise EntryError(
            f"Docker could not use {name}: {reason}. Check that name and the engine's log."
        ) from None


def _unpack(archive: bytes) -> dict[str, bytes]:
    files = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            name = member.name.partition("/")[2]
            if member.isdir() or not manifest.belongs(name):
                continue
            # A link in place of a file is a difference too, wherever it leads.
            content = tar.extractfile(member) if member.isfile() or member.islnk() else None
            files[name] = content.read() if content else member.linkname.encode()
    return files


def _probe_archive() -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, source in _PROBE_FILES.items():
            content = (manifest.PACKAGE / source).read_bytes()
            member = tarfile.TarInfo(f"{_PROBE_FOLDER.lstrip('/')}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()
