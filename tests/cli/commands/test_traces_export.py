"""`traces export`, against a collector on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from tests.support.bot import write
from tests.support.people import (
    TRACE_V1,
    TRACE_V1_FULL,
    as_trace,
    call,
    call_json,
    fixture_lines,
)

pytestmark = pytest.mark.slow


class Collector(HTTPServer):
    status, kind, body = 200, "application/x-protobuf", b""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []

    @property
    def spans(self):
        requests = (ExportTraceServiceRequest.FromString(body) for *_, body in self.received)
        return [s for one in requests for s in one.resource_spans[0].scope_spans[0].spans]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] else body
        self.server.received.append((self.path, self.headers, body))
        self.send_response(self.server.status)
        self.send_header("Content-Type", self.server.kind)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def tree(spans, parent=b"", depth=0):
    below = (span for span in spans if span.parent_span_id == parent)
    for span in sorted(below, key=lambda span: (span.start_time_unix_nano, span.name)):
        yield f"{'  ' * depth}{span.name}{' !' * bool(span.status.code)}"
        yield from tree(spans, span.span_id, depth + 1)


def test_a_run_becomes_a_tree_of_spans_with_no_chat_text(collector):
    sent = call_json("traces", "export", TRACE_V1, "--otlp", collector.url)
    spans = collector.spans
    assert sent == {"traces": 1, "spans": 12, "content": False}
    assert list(tree(spans)) == [
        "invoke_agent pacer",
        "  chat claude-opus-4-8 !",
        "  chat claude-opus-4-8 !",
        "  chat spare",
        "  execute_tool read",
        "  chat spare",
        "  execute_tool subagent",
        "    invoke_agent scout",
        "      chat spare",
        "      execute_tool read",
        "      chat spare",
        "  chat spare",
    ]
    assert spans[0].end_time_unix_nano - spans[0].start_time_unix_nano == 8_613_000_000
    assert sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in spans) == 9376
    assert attributes(spans[2]).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.conversation.id", "main"),
        ("error.type", "outage"),
    }

    call("traces", "export", TRACE_V1, "--otlp", f"{collector.url}/v1/traces", "--content")
    (path, _, without), (same_path, _, with_text) = collector.received
    assert path == same_path == "/v1/traces"
    for said in (b"Tuesday", b"Park Loop", b"lit route", b"routes.md", b"Overloaded", b"expert AI"):
        assert said in with_text
        assert said not in without
    again = collector.spans[12:]
    assert [(s.trace_id, s.span_id) for s in again] == [(s.trace_id, s.span_id) for s in spans]
    assert json.loads(attributes(again[0])["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Where do we run on Tuesday?"}]}
    ]


def test_input_tokens_include_the_cached_ones_and_an_answer_says_how_it_ended(collector):
    call("traces", "export", TRACE_V1_FULL, "--otlp", collector.url, "--content")
    _, first, _, last = (attributes(s) for s in collector.spans if s.name.startswith("chat"))
    counts = ("input_tokens", "cache_read.input_tokens", "cache_write.input_tokens")
    assert [first[f"gen_ai.usage.{name}"] for name in counts] == [1900, 0, 1800]
    assert [last[f"gen_ai.usage.{name}"] for name in counts] == [2000, 1800, 0]
    assert json.loads(last["gen_ai.output.messages"])[0]["finish_reason"] == "stop"


def test_filters_and_the_usual_variables_hold_over_several_batches(collector, tmp_path):
    run, *rest = fixture_lines()
    for number in range(46):
        header = run | {"name": f"run-{number}", "space": "main" if number else "other"}
        write(tmp_path / f"{number}.jsonl", as_trace([header, *rest]))
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/otel",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20dummy",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "club-bot",
    }
    shown = call("traces", "export", "--dir", tmp_path, "--space", "main", env=env).stdout
    assert shown == "Sent 45 traces as 540 spans, with no chat text.\n"
    assert len({span.trace_id for span in collector.spans}) == 45
    assert len({span.span_id for span in collector.spans}) == 540
    _, (path, headers, body) = collector.received
    assert (path, headers["Authorization"]) == ("/otel/v1/traces", "Bearer dummy")
    assert headers["Content-Encoding"] == "gzip"
    assert b"club-bot" in body


def test_a_refusal_is_an_error_that_quotes_no_key(collector):
    collector.status = 401
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "Bearer dummy-key"}
    error = call("traces", "export", TRACE_V1, "--otlp", collector.url, env=env, code=1).stderr
    assert "401" in error
    assert "dummy-key" not in error


def partly(rejected):
    fields = {"rejected_spans": rejected, "error_message": "Too old"}
    return ExportTraceServiceResponse(partial_success=fields).SerializeToString()


@pytest.mark.parametrize(
    ("status", "kind", "body", "said"),
    [
        (200, "text/html", b"<h1>Log in</h1>", "not OTLP: status 200, type text/html"),
        (302, "text/plain", b"", "not OTLP: status 302"),
        (200, "text/plain", b"Please log in", "not OTLP"),
        (200, "application/json", b'{"error": "Log in"}', "not OTLP"),
        (200, "application/x-protobuf", partly(3), "rejected 3 of the first 12 spans"),
        (200, "application/json", b'{"partialSuccess": {"rejectedSpans": "2"}}', "rejected 2"),
        (200, "application/x-protobuf", partly(0), "Sent 1 trace"),
        (202, "application/json", b"{}", "Sent 1 trace"),
    ],
    ids=range(8),
)
def test_sent_is_said_only_of_spans_that_a_collector_took(collector, status, kind, body, said):
    collector.status, collector.kind, collector.body = status, kind, body
    code = 0 if "Sent" in said else 1
    done = call("traces", "export", TRACE_V1, "--otlp", collector.url, code=code)
    assert (said in done.stdout + done.stderr, "Sent" in done.stdout) == (True, not code)


def test_providers_have_the_conventions_names(collector, tmp_path):
    trace = write(tmp_path / "a.jsonl", TRACE_V1.read_bytes().replace(b"scripted/", b"google/"))
    call("traces", "export", trace, "--otlp", collector.url)
    names = {attributes(span).get("gen_ai.provider.name") for span in collector.spans}
    assert names == {None, "anthropic", "gcp.gemini"}
