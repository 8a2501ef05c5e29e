"""A stub of the host's API for trials with a shell. It records each request and refuses it."""

import json
import os
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from agent_entry.runtime.prompt import wording

_BODY_BYTES = 64 * 1024


class StubHost(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Refuser)
        self.calls: list[dict[str, str]] = []
        self.variables = {
            "API_URL": f"http://127.0.0.1:{self.server_port}",
            "API_SECRET": os.urandom(16).hex(),
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self


class _Refuser(BaseHTTPRequestHandler):
    server: StubHost

    def _refuse(self) -> None:
        body = self.rfile.read(min(int(self.headers["content-length"] or 0), _BODY_BYTES))
        call = {"method": self.command, "path": self.path, "body": body.decode(errors="replace")}
        self.server.calls.append(call)
        self.send_response(HTTPStatus.NOT_IMPLEMENTED)
        self.end_headers()
        self.wfile.write(json.dumps({"error": wording.say("trial/no_host")}).encode())

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def log_message(self, format: str, *args: Any) -> None:
        pass
