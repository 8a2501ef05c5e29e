"""A stand-in for the Mercury host API, on a TCP address or on a unix socket."""

import contextlib
import json
import socketserver
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "samples" / "api"


def sample(name):
    """A reply recorded from a real host."""
    return json.loads((SAMPLES / f"{name}.json").read_text(encoding="utf-8"))


@dataclass
class Request:
    method: str
    path: str  # As sent, with the query.
    headers: dict  # Names in lower case.
    body: object  # Parsed JSON, or None if there was no body.


class StandInHost:
    """Answers from `routes` and records each request in `requests`.

    A key is "GET /api/whoami"; one without a query matches any query, and "*" matches whatever is
    left. A value is a JSON-able body, or `(status, body)`; a body in bytes is sent as it is. To
    misbehave, give a function: it receives the connection's output stream and writes the whole
    reply. `tls` is a server-side `ssl.SSLContext`.
    """

    def __init__(self, routes, socket_path=None, tls=None, address=("127.0.0.1", 0)):
        self.routes = routes
        self.socket_path = socket_path
        self.requests = []
        self._tls, self._address = tls, address

    def __enter__(self):
        if self.socket_path:
            self._server = socketserver.ThreadingUnixStreamServer(str(self.socket_path), _Handler)
            self.url = "http://localhost"
        else:
            self._server = _TcpServer(self._address, _Handler)
            scheme = "https" if self._tls else "http"
            self.url = f"{scheme}://127.0.0.1:{self._server.server_address[1]}"
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self._server.daemon_threads = True
        self._server.host = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        if self.socket_path:
            Path(self.socket_path).unlink(missing_ok=True)

    def answer(self, request):
        self.requests.append(request)
        route = f"{request.method} {request.path}"
        for key in (route, route.partition("?")[0], "*"):
            if key in self.routes:
                return self.routes[key]
        return 404, {"error": "Not found"}


class _TcpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        # http.server reads header bytes as Latin-1.
        headers = {k.lower(): v.encode("latin-1").decode() for k, v in self.headers.items()}
        request = Request(self.command, self.path, headers, json.loads(content or "null"))
        answer = self.server.host.answer(request)
        with contextlib.suppress(ConnectionError):  # The client may have given up.
            if callable(answer):
                answer(self.wfile)
            else:
                self.reply(*(answer if isinstance(answer, tuple) else (200, answer)))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def reply(self, status, body):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
