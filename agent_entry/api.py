"""The client for the Mercury host API.

It speaks HTTP/1.1 itself, for two reasons. Importing http.client would double the cost of an
`mrctl` call, and its timeout restarts with every read, so a dripping server could hold it for ever.
"""

from __future__ import annotations

import _socket  # The `socket` wrapper builds enums on import, a tenth of an `mrctl` call.
import _thread
import json
import time

from agent_entry.errors import EntryError

TYPE_CHECKING = False  # Spares importing typing.
if TYPE_CHECKING:
    from typing import Any

MAX_REPLY_BYTES = 64 * 1024 * 1024  # Synthesized speech, in base64, is the largest honest reply.
MAX_LINE_BYTES = 64 * 1024
MAX_MESSAGE_CHARS = 2000


class ApiError(EntryError):
    """A request failed. `status` is the HTTP status if the host refused it, else None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class HostApi:
    """Makes requests as one caller in one space, each on its own connection and never twice."""

    def __init__(
        self,
        url: str,
        caller: str,
        space: str,
        *,
        secret: str = "",
        token: str = "",
        socket_path: str = "",
        timeout: float = 30,
    ) -> None:
        self._url = url
        self._socket_path = socket_path
        self._timeout = timeout
        self._secrets = sorted(filter(None, (secret, token)), key=len, reverse=True)
        self._headers = {"x-mercury-caller": caller, "x-mercury-space": space}
        if secret:
            self._headers["authorization"] = f"Bearer {secret}"
        if token:
            self._headers["x-mercury-token"] = token

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Return the parsed reply to `path`, which is under /api and already percent-encoded."""
        url = _Url(self._url)
        message = self._encode(method, url, path, body)
        status, content = self._exchange(url, message)
        if not 200 <= status < 300:
            raise ApiError(f"{status} — {self._explain(content)}", status)
        try:
            return json.loads(content.decode(errors="replace"))
        except (ValueError, RecursionError):
            raise ApiError("the host's reply is not JSON; check API_URL") from None

    def _encode(self, method: str, url: _Url, path: str, body: object) -> bytes:
        target = f"{url.prefix}/api{path}"
        if not (_is_visible_ascii(method) and _is_visible_ascii(target)):
            raise ApiError("the request path has a character that must be percent-encoded")
        try:
            content = b"" if body is None else json.dumps(body, allow_nan=False).encode()
        except (TypeError, ValueError, RecursionError):
            raise ApiError("the request body cannot be written as JSON") from None
        headers = {"host": url.authority, **self._headers}
        headers |= {"content-type": "application/json", "connection": "close"}
        if content or method != "GET":
            headers["content-length"] = str(len(content))
        for name, value in headers.items():
            if any(char < " " or char == "\x7f" or "\ud800" <= char <= "\udfff" for char in value):
                raise ApiError(f"the {name} header has a character that cannot be sent")
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode() + content

    def _exchange(self, url: _Url, message: bytes) -> tuple[int, bytes]:
        deadline = time.monotonic() + self._timeout
        place = self._socket_path or url.authority
        try:
            peer = _connect(url, self._socket_path, deadline)
            try:
                peer.settimeout(_remaining(deadline))
                peer.sendall(message)
                return _ReplyReader(peer, deadline).read()
            finally:
                peer.close()
        except TimeoutError:
            problem = f"did not answer within {self._timeout:g} s; it may still act on the request"
        except OSError as error:
            problem = f"cannot be reached: {error.strerror or error}"
        except ValueError:  # Its text would quote the reply, which may hold a secret.
            problem = "sent a reply that is not HTTP"
        raise ApiError(f"the host at {place} {problem}")

    def _explain(self, content: bytes) -> str:
        """The host's reason for a refusal, without our credentials should it echo them."""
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


class _Url:
    def __init__(self, url: str) -> None:
        scheme, _, rest = url.lower().partition("://")
        self.secure = scheme == "https"
        self.authority = rest.partition("/")[0]
        self.prefix = url[len(f"{scheme}://{self.authority}") :].rstrip("/")
        host, colon, port = self.authority.rpartition(":")
        if not colon or port.endswith("]"):
            host, port = self.authority, "443" if self.secure else "80"
        self.host = host.strip("[]")
        plain = _is_visible_ascii(url) and not set("@?#") & set(url)
        numbered = plain and port.isdigit() and len(port) <= 5 and int(port) < 65536
        if not (scheme in ("http", "https") and self.host and numbered):
            # The value stays out of the message because it may hold a password.
            raise ApiError("API_URL must have the form http://HOST:PORT or https://HOST:PORT")
        self.port = int(port)


class _ReplyReader:
    """Reads one reply, within the deadline and the size limit."""

    def __init__(self, peer: _socket.socket, deadline: float) -> None:
        self._peer = peer
        self._deadline = deadline
        self._buffer = bytearray()
        self._received = 0

    def read(self) -> tuple[int, bytes]:
        status, headers = self._head()
        while status < 200:  # Interim replies precede the real one.
            status, headers = self._head()
        if b"chunked" in headers.get(b"transfer-encoding", b""):
            return status, self._chunks()
        if b"content-length" in headers:
            return status, self._take(int(headers[b"content-length"]))
        while status not in (204, 304) and self._receive():
            pass
        return status, bytes(self._buffer)

    def _head(self) -> tuple[int, dict[bytes, bytes]]:
        version, status, *_ = self._line().split()
        if not version.startswith(b"HTTP/1.") or len(status) != 3:
            raise ValueError("bad status line")
        headers = {}
        while line := self._line():
            name, _colon, value = line.lower().partition(b":")
            if name in (b"content-length", b"transfer-encoding"):
                headers[name] = value
        return int(status), headers

    def _chunks(self) -> bytes:
        content = bytearray()
        while size := int(self._line().partition(b";")[0], 16):
            content += self._take(size)
            if self._line():
                raise ValueError("chunk longer than announced")
        return bytes(content)

    def _line(self) -> bytes:
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > MAX_LINE_BYTES:
                raise ValueError("endless line")
            self._receive_more()
        return self._take(end + 1).rstrip(b"\r\n")

    def _take(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("negative length")
        _check_size(size)
        while len(self._buffer) < size:
            self._receive_more()
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    def _receive_more(self) -> None:
        if not self._receive():
            raise ApiError("the host closed the connection before its reply was complete")

    def _receive(self) -> bool:
        self._peer.settimeout(_remaining(self._deadline))
        data = self._peer.recv(256 * 1024)
        self._received += len(data)
        _check_size(self._received)
        self._buffer += data
        return bool(data)


def _connect(url: _Url, socket_path: str, deadline: float) -> _socket.socket:
    if socket_path:
        return _open(_socket.AF_UNIX, socket_path, deadline)
    *others, last = _resolve(url, deadline)
    for family, *_, address in others:
        try:
            peer = _open(family, address, deadline)
            break
        except OSError:  # A name may have an IPv6 address on which nothing listens.
            continue
    else:
        peer = _open(last[0], last[-1], deadline)
    return _start_tls(peer, url.host, deadline) if url.secure else peer


def _resolve(url: _Url, deadline: float) -> list[Any]:
    """Look the host up in a thread that can be abandoned, since getaddrinfo has no time limit."""
    outcome: list[list[Any] | OSError] = []
    pending = _thread.allocate_lock()

    def look_up() -> None:
        try:
            # A name in bytes spares importing the IDNA codec.
            outcome.append(_socket.getaddrinfo(url.host.encode(), url.port, 0, _socket.SOCK_STREAM))
        except OSError as error:
            outcome.append(error)
        pending.release()

    pending.acquire()
    try:
        _thread.start_new_thread(look_up, ())
    except RuntimeError:  # The container is at its process limit.
        look_up()
    if not pending.acquire(timeout=_remaining(deadline)):
        raise TimeoutError
    if isinstance(outcome[0], OSError):
        raise outcome[0]
    return outcome[0]


def _open(family: int, address: Any, deadline: float) -> _socket.socket:
    peer = _socket.socket(family, _socket.SOCK_STREAM)
    try:
        peer.settimeout(_remaining(deadline))
        peer.connect(address)
    except OSError:
        peer.close()
        raise
    return peer


def _start_tls(peer: _socket.socket, host: str, deadline: float) -> _socket.socket:
    import socket
    import ssl

    with socket.socket(fileno=peer.detach()) as plain:
        context = ssl.create_default_context()
        plain.settimeout(_remaining(deadline))
        return context.wrap_socket(plain, server_hostname=host)


def _remaining(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _check_size(size: int) -> None:
    if size > MAX_REPLY_BYTES:
        raise ApiError(f"the host's reply is larger than {MAX_REPLY_BYTES >> 20} MiB")


def _is_visible_ascii(text: str) -> bool:
    return all("!" <= char <= "~" for char in text)
