"""The client for the Mercury host API.

http.client is imported with the first request, since many runs ask the host nothing.
"""

import contextlib
import json
import os
import socket
import stat
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import lazy_regex

if TYPE_CHECKING:
    from http.client import HTTPConnection

MAX_REPLY_BYTES = 64 * 1024 * 1024  # The largest valid reply is synthesized speech, in base64.
MAX_MESSAGE_CHARS = 2000
# How the abstract socket of a client that asks to be called back begins.
CALL_BACK = b"\0mrctl-"

_VISIBLE_ASCII = lazy_regex("[!-~]+")
_UNFIT_FOR_HEADER = lazy_regex("[\0-\x1f\x7f\ud800-\udfff]")


class ApiError(EntryError):
    """A request failed. `status` is the HTTP status if the host refused it, else None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Reply(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    content: bytes


class HostApi:
    """Makes requests as one caller in one space. Each has its own connection and is not retried."""

    def __init__(
        self,
        url: str,
        caller: str,
        space: str,
        *,
        secret: str = "",
        token: str = "",
        socket_path: str = "",
        timeout: float | None = 30,
    ) -> None:
        self._url = url
        self._socket_path = socket_path
        self._timeout = timeout
        self._secrets = sorted(filter(None, (secret, token)), key=len, reverse=True)
        self._identity = {"x-mercury-caller": caller, "x-mercury-space": space}
        if secret:
            self._identity["authorization"] = f"Bearer {secret}"
        if token:
            self._identity["x-mercury-token"] = token

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Return the parsed reply to `path`, which is under /api and already percent-encoded."""
        try:
            content = b"" if body is None else json.dumps(body, allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError):
            raise ApiError("the request body cannot be written as JSON") from None
        reply = self.exchange(method, path, content, {"content-type": "application/json"})
        if not 200 <= reply.status < 300:
            raise ApiError(f"{reply.status} — {self._explain(reply.content)}", reply.status)
        try:
            return json.loads(reply.content.decode(errors="replace"))
        except (ValueError, RecursionError):
            raise ApiError("the host's reply is not JSON; check API_URL") from None

    def exchange(self, method: str, path: str, content: bytes, headers: Mapping[str, str]) -> Reply:
        """Send bytes and return the raw reply, whatever its status.

        The client's own identity headers override those in `headers`.
        """
        from http.client import HTTPException

        url = _checked(self._url)
        target = f"{url.path.rstrip('/')}/api{path}"
        if not _VISIBLE_ASCII.fullmatch(method + target):
            raise ApiError("the request path has a character that must be percent-encoded")
        given = {name.lower(): value for name, value in headers.items()}
        fields = _encoded(given | self._identity | {"connection": "close"})
        place = self._socket_path or url.netloc
        request = _Request(url, self._socket_path, self._timeout)
        try:
            return request.make(lambda to: to.request(method, target, content or None, fields))
        except TimeoutError:
            limit = f" within {self._timeout:g} s" if self._timeout else ""
            problem = f"did not answer{limit}; it may still act on the request"
        except HTTPException:  # Its text would quote the reply, which may hold a secret.
            problem = "closed the connection early, or sent a reply that is not HTTP"
        except (OSError, ValueError) as error:  # ValueError: the host name is not valid in DNS.
            problem = f"cannot be reached: {getattr(error, 'strerror', None) or error}"
        raise ApiError(f"the host at {place} {problem}")

    def _explain(self, content: bytes) -> str:
        """Return the host's error message, with any credentials that it echoes redacted."""
        text = content.decode(errors="replace")
        try:
            body = json.loads(text)
            reason = body.get("error") if isinstance(body, dict) else None
            compact = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
            text = reason if isinstance(reason, str) else compact
        except (ValueError, RecursionError):
            text = " ".join(text.split()) or "(empty reply)"
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text[:MAX_MESSAGE_CHARS].encode(errors="replace").decode()


class _Request:
    """One request, made in a thread that is abandoned on timeout.

    A socket's own timeout restarts with every read, and does not cover the DNS lookup.
    """

    def __init__(self, url: SplitResult, socket_path: str, seconds: float | None) -> None:
        from http.client import HTTPConnection, HTTPSConnection

        secure = url.scheme == "https" and not socket_path
        self._connection = (HTTPSConnection if secure else HTTPConnection)(
            url.netloc, timeout=seconds
        )
        self._socket_path = socket_path
        self._seconds = seconds
        self._peer: socket.socket | None = None
        self._abandoned = False
        self._outcome: Reply | Exception = TimeoutError()

    def make(self, send: Callable[["HTTPConnection"], None]) -> Reply:
        thread = threading.Thread(target=self._send, args=(send,), daemon=True)
        if self._seconds is not None:
            with contextlib.suppress(RuntimeError):  # The container is at its process limit.
                thread.start()
        if thread.ident:
            thread.join(self._seconds)
        else:
            thread.run()
        outcome, self._abandoned = self._outcome, True
        if self._peer:
            with contextlib.suppress(OSError):  # Closed already, unless time ran out.
                self._peer.shutdown(socket.SHUT_RDWR)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _send(self, send: Callable[["HTTPConnection"], None]) -> None:
        try:
            with contextlib.closing(self._connection):
                self._connect()
                if not self._abandoned:
                    send(self._connection)
                    self._outcome = self._read()
        except Exception as error:
            self._outcome = error

    def _connect(self) -> None:
        if self._socket_path and stat.S_ISFIFO(os.stat(self._socket_path).st_mode):
            self._connection.sock = self._called_back()
        elif self._socket_path:
            self._connection.sock = socket.socket(socket.AF_UNIX)
            self._connection.sock.settimeout(self._seconds)
            self._connection.sock.connect(self._socket_path)
        else:
            self._connection.connect()
        self._peer = self._connection.sock

    def _called_back(self) -> socket.socket:
        """Ask the relay to connect to us, where commands may make no connection themselves."""
        name = os.urandom(16).hex().encode()
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(CALL_BACK + name)
            server.listen()
            with open(self._socket_path, "wb", buffering=0) as requests:
                requests.write(name + b"\n")
            return server.accept()[0]

    def _read(self) -> Reply:
        from http.client import IncompleteRead

        with self._connection.getresponse() as response:
            _check_size(response.length or 0)
            content = response.read(MAX_REPLY_BYTES + 1)
            _check_size(len(content))
            if response.length:  # The body is shorter than its Content-Length.
                raise IncompleteRead(content)
            return Reply(response.status, response.getheaders(), content)


def _checked(url: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        plain = _VISIBLE_ASCII.fullmatch(url) and not set("@?#") & set(url)
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    # The value stays out of the message because it may hold a password.
    raise ApiError("API_URL must have the form http://HOST:PORT or https://HOST:PORT")


def _encoded(headers: Mapping[str, str]) -> dict[str, bytes]:
    """Check the headers and encode their values as UTF-8. http.client would use Latin-1."""
    for name, value in headers.items():
        if _UNFIT_FOR_HEADER.search(name + value):
            raise ApiError(f"the {name} header has a character that cannot be sent")
    return {name: value.encode() for name, value in headers.items()}


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ApiError(f"the host's reply is larger than {MAX_REPLY_BYTES >> 20} MiB")
