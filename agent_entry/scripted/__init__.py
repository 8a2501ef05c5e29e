"""A model server on loopback that follows a script, in Anthropic's and OpenAI's wire formats.

It is no language model. `demo`, `verify` and the tests use it to run real pi without a provider.
Standard library only.
"""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self

Json = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """One response: an answer, tool calls, or a fault."""

    text: str = ""
    tools: Sequence[tuple[str, Json]] = ()
    # Any other status makes `text` the error's message, and `error_type` its type.
    status: int = 200
    error_type: str = "api_error"
    headers: dict[str, str] = field(default_factory=dict)
    # "cut" drops the connection after the text; "error" sends an error event there instead.
    ending: Literal["stop", "length", "refusal", "cut", "error"] = "stop"
    # Seconds before the first byte, and between events.
    delay: float = 0
    pace: float = 0
    input_tokens: int | None = None


@dataclass
class Request:
    body: Json
    headers: dict[str, str]
    received: float
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def model(self) -> str:
        return str(self.body["model"])

    @property
    def system(self) -> str:
        return _text(self.body.get("system")) or "".join(self._said("system", "developer"))

    @property
    def user(self) -> str:
        return self.user_messages[0]

    @property
    def user_messages(self) -> list[str]:
        return [text for text in self._said("user") if text]

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def tool_results(self) -> list[str]:
        contents = [m["content"] for m in self.body["messages"] if isinstance(m["content"], list)]
        parts = [part for content in contents for part in content if part["type"] == "tool_result"]
        return self._said("tool") + [_text(part["content"]) for part in parts]

    def _said(self, *roles: str) -> list[str]:
        return [_text(m["content"]) for m in self.body["messages"] if m["role"] in roles]


def _text(content: Any) -> str:
    return (
        content
        if isinstance(content, str)
        else "\n".join(p["text"] for p in content or () if "text" in p)
    )


Script = Callable[[Request], Step]


def in_order(*steps: Step) -> Script:
    """A script that gives these steps one by one, and then repeats the last."""
    remaining = list(steps)
    return lambda _request: remaining.pop(0) if len(remaining) > 1 else remaining[0]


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
        """MODEL_PROVIDERS that sends `anthropic` and an OpenAI-style `scripted` here."""
        url = f"http://127.0.0.1:{self.server_port}"
        return {
            "anthropic": {"baseUrl": url, "apiKey": "scripted-model-key"},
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
        request = Request(
            json.loads(data), {k.lower(): v for k, v in self.headers.items()}, time.monotonic()
        )
        self.server.requests.append(request)
        step = self.server.script(request)
        if self.server.closing.wait(step.delay):
            self.close_connection = True
        elif step.status != 200:
            body = json.dumps(_error(step)).encode()
            self._head(step, {"content-type": "application/json", "content-length": str(len(body))})
            self.wfile.write(body)
        else:
            request.input_tokens = step.input_tokens or len(data) // 4
            request.output_tokens = 1 + len(step.text + json.dumps(step.tools)) // 4
            self._stream(step, (_anthropic if "/messages" in self.path else _openai)(step, request))

    def _head(self, step: Step, headers: dict[str, str]) -> None:
        self.send_response(step.status)
        for name, value in {**headers, **step.headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, step: Step, events: Iterator[Json]) -> None:
        self._head(step, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            chunk = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.server.closing.wait(step.pace)
        if step.ending != "cut":
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _error(step: Step) -> Json:
    return {"type": "error", "error": {"type": step.error_type, "message": step.text}}


def _pieces(step: Step) -> list[str]:
    size = 8 if step.pace else 4096
    return [step.text[start : start + size] for start in range(0, len(step.text), size)]


def _call_id(request: Request, index: int) -> str:
    return f"call_{int(request.received * 1e6)}_{index}"


def _anthropic(step: Step, request: Request) -> Iterator[Json]:
    usage = {"input_tokens": request.input_tokens, "output_tokens": request.output_tokens}
    message = {"id": "scripted", "role": "assistant", "model": request.model, "usage": usage}
    yield {"type": "message_start", "message": message}
    blocks: list[tuple[Json, list[Json]]] = []
    if step.text:
        blocks.append(
            (
                {"type": "text", "text": ""},
                [{"type": "text_delta", "text": p} for p in _pieces(step)],
            )
        )
    for index, (name, arguments) in enumerate(step.tools):
        call = {"type": "tool_use", "id": _call_id(request, index), "name": name, "input": {}}
        blocks.append((call, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    if step.ending == "error":
        yield _error(step)
    elif step.ending != "cut":
        usual = "tool_use" if step.tools else "end_turn"
        reason = {"length": "max_tokens", "refusal": "refusal"}.get(step.ending, usual)
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}


def _openai(step: Step, request: Request) -> Iterator[Json]:
    def chunk(delta: Json, reason: str | None = None) -> Json:
        return {
            "id": "scripted",
            "choices": [{"index": 0, "delta": delta, "finish_reason": reason}],
        }

    yield from (chunk({"content": piece}) for piece in _pieces(step))
    for index, (name, arguments) in enumerate(step.tools):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {
            "index": index,
            "id": _call_id(request, index),
            "type": "function",
            "function": function,
        }
        yield chunk({"tool_calls": [call]})
    if step.ending == "error":
        yield {"error": _error(step)["error"]}
    elif step.ending != "cut":
        usual = "tool_calls" if step.tools else "stop"
        reason = {"length": "length", "refusal": "content_filter"}.get(step.ending, usual)
        usage = {"prompt_tokens": request.input_tokens, "completion_tokens": request.output_tokens}
        yield chunk({}, reason) | {"usage": usage}
