"""The scripted model's HTTP server, which listens on loopback."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from agent_entry.cli.image.scripted import wires
from agent_entry.cli.image.scripted.refusals import refusal
from agent_entry.cli.image.scripted.script import Json, Request, Script, Step


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests: list[Request] = []
        self.closing = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def providers(self, *models: str) -> Json:
        """Return a MODEL_PROVIDERS that routes `anthropic`, `google` and `scripted` here.

        The `scripted` provider uses OpenAI's chat format, and lists `models`.
        """
        url = f"http://127.0.0.1:{self.server_port}"
        return {
            "anthropic": {"baseUrl": url, "apiKey": "scripted-model-key"},
            "google": {"baseUrl": f"{url}/v1beta", "apiKey": "scripted-model-key"},
            "scripted": {
                "baseUrl": f"{url}/v1",
                "api": "openai-completions",
                "apiKey": "scripted-model-key",
                "models": [{"id": model} for model in models or ["scripted-model"]],
            },
        }


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # pi is killed as soon as it has answered.
            super().handle()

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(json.loads(data), headers, time.monotonic(), path=self.path)
        self.server.requests.append(request)
        refused = refusal(request)
        request.refused = refused.text if refused else ""
        step = refused or self.server.script(request)
        if self.server.closing.wait(step.delay):
            self.close_connection = True
        elif step.status != 200 or step.body is not None:
            body = (json.dumps(wires.error(step)) if step.body is None else step.body).encode()
            kind = "text/event-stream" if step.status == 200 else "application/json"
            self._head(step, {"content-type": kind, "content-length": str(len(body))})
            self.wfile.write(body)
        else:
            said = step.reasoning + step.text + json.dumps(step.tools)
            request.input_tokens = step.input_tokens or len(data) // 4
            request.output_tokens = step.output_tokens or 1 + len(said) // 4
            self._stream(step, wires.events(step, request))

    def _head(self, step: Step, headers: dict[str, str]) -> None:
        self.send_response(step.status)
        for name, value in {**headers, **step.headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, step: Step, events: Iterator[Json]) -> None:
        self._head(step, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            if event is wires.PAUSE:
                self.server.closing.wait(step.pause)
                continue
            name = f"event: {event['type']}\n" if "type" in event else ""
            chunk = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.server.closing.wait(step.pace)
        if step.ending != "cut":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass
