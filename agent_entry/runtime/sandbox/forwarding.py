"""Serve one connection to the relay: check the request, and forward it as this run's caller."""

import hmac
import json
import posixpath
import re
import socket
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import unquote

from agent_entry.runtime.api import ApiError, HostApi, Reply
from agent_entry.runtime.early_settings import TRUSTED_ROLES, EarlySettings
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.sandbox.relay import Identity

_MOST_BYTES = 32 * 1024 * 1024
# The one route of the console that `mrctl` uses. It shows every space, so members do not get it.
_DISK = "GET", "/api/console/storage"
_TOOL_SECONDS = 30
_MOST_ENCODINGS = 4
_UNMISTAKABLE_CHARS = 8
# Hop-by-hop headers, and headers that could override the caller or the path.
_NOT_PASSED = re.compile(
    r"connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|host|content-length"
    r"|accept-encoding|authorization|(set-)?cookie|forwarded"
    r"|(proxy|x-mercury|x-forwarded|x-original|x-rewrite|x-real)-.*",
    re.IGNORECASE,
)


class Forwarding(NamedTuple):
    settings: EarlySettings
    identity: Identity
    stand_in: str
    on_refusal: Callable[[Notice], None]


def may_forward(target: str) -> bool:
    """Whether the path stays under /api/ and outside the console, however a server decodes it."""
    path = target.partition("?")[0]
    if not re.fullmatch(r"/api/(?!console)[\w-]+(/[^\\#]*)?", path, re.ASCII | re.IGNORECASE):
        return False
    if not path.startswith("/api/") or re.search(r"(?i)/(\.|%2e){1,2}(/|$)", path):
        return False
    # An encoded `../` can be part of an id, but a proxy before the host might decode it.
    for _ in range(_MOST_ENCODINGS):
        path = re.sub(r"[\t\n\r]", "", unquote(path)).replace("\\", "/").replace("..;", "..")
        leads_out = "console" in path.lower() or not posixpath.normpath(path).startswith("/api/")
        if "/../" in f"{path}/" and leads_out:
            return False
    return unquote(path) == path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = _TOOL_SECONDS

    def __init__(self, peer: socket.socket, forwarding: Forwarding) -> None:
        self._forwarding, self.path = forwarding, ""
        super().__init__(peer, ("", 0), None)  # type: ignore[arg-type]

    def relay(self) -> None:
        reply = self._reply()
        content = self._redacted(reply.content)
        self.send_response_only(reply.status)
        for name, value in _passed(reply.headers).items():
            pair = (self._redacted(text.encode("latin-1", "replace")) for text in (name, value))
            self.send_header(*(data.decode("latin-1") for data in pair))
        self.send_header("content-length", str(len(content)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = relay

    def _redacted(self, data: bytes) -> bytes:
        """Mask the real credentials in a response, in case a route echoes its request."""
        for secret in (
            self._forwarding.settings.api_secret,
            self._forwarding.settings.caller_token,
        ):
            if len(secret) >= _UNMISTAKABLE_CHARS:
                data = data.replace(secret.encode(errors="replace"), b"[redacted]")
        return data

    def _reply(self) -> Reply:
        settings, identity, stand_in, _ = self._forwarding
        given_path, self.path = self.path, self.path.removeprefix(f"/{stand_in}")
        try:
            content = self._content()
        except ValueError:
            return self._refuse(400, "its body is malformed or over 32 MiB")
        shown = self.headers.get("authorization", "").encode()
        if given_path == self.path and not hmac.compare_digest(
            shown, f"Bearer {stand_in}".encode()
        ):
            return self._refuse(401, "it lacks the header Authorization: Bearer $API_SECRET")
        asks_for_disk = (self.command, self.path) == _DISK and identity.role in TRUSTED_ROLES
        if not (asks_for_disk or may_forward(self.path)):
            return self._refuse(403, "only /api/ is open to tools, and not its console")
        host = HostApi(
            settings.api_url,
            identity.caller,
            identity.space,
            secret=settings.api_secret,
            token=settings.caller_token,
            socket_path=settings.api_socket,
            timeout=None,  # A tool sets its own limit.
        )
        # http.server reads a header's bytes as Latin-1, and our client writes UTF-8.
        given = self.headers.items()
        headers = _passed((k, v.encode("latin-1").decode(errors="replace")) for k, v in given)
        try:
            reply = host.exchange(self.command, self.path.removeprefix("/api"), content, headers)
        except ApiError as error:
            return _error(502, str(error))
        if reply.status in (401, 403):
            self._forwarding.on_refusal(
                Notice(f"The host refused {self._request()} ({reply.status}).", code="host_refused")
            )
        return reply

    def _content(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read(int(self.headers.get("content-length", 0)), _MOST_BYTES)
        content = bytearray()
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            content += self._read(size, _MOST_BYTES - len(content))
            self._read(2, 2)
        self.rfile.readline(1024)
        return bytes(content)

    def _read(self, size: int, room: int) -> bytes:
        if not 0 <= size <= room or len(data := self.rfile.read(size)) < size:
            raise ValueError
        return data

    def _refuse(self, status: int, reason: str) -> Reply:
        refusal = Notice(f"The relay refused {self._request()}: {reason}.", code="relay_refused")
        self._forwarding.on_refusal(refusal)
        return _error(status, str(refusal))

    def _request(self) -> str:
        """Return the method and path for a notice, without the query, which may hold chat text."""
        return f"{self.command} {ascii(self.path.partition('?')[0][:200])[1:-1]}"

    def log_message(self, *_: object) -> None:
        """Discard http.server's messages, because stderr is the run's log."""


def _passed(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if not _NOT_PASSED.fullmatch(name)}


def _error(status: int, text: str) -> Reply:
    content = json.dumps({"error": text}).encode()
    return Reply(status, [("content-type", "application/json")], content)
