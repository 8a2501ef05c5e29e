"""Send spans to a collector, with the OpenTelemetry SDK."""

import logging
from datetime import UTC, datetime, timedelta
from logging.handlers import BufferingHandler

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from requests import Response, Session

from agent_entry import __version__
from agent_entry.cli.traces.read import Trace
from agent_entry.cli.traces.spans import Span, number_of, run_id, spans
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.text import counted

_SCOPE = InstrumentationScope("agent-entry", __version__)
_EPOCH = datetime.fromtimestamp(0, UTC)
# Collectors commonly refuse a request of over 4 MB.
_BATCH_SPANS, _BATCH_CHARS = 512, 1_000_000


class Collector:
    """Without a `url`, the SDK takes it from its variables, as it does headers and the rest."""

    def __init__(self, url: str | None, *, content: bool) -> None:
        # The SDK tells of a failure only in its log, where it may also quote a secret header.
        self._log = BufferingHandler(capacity=1000)
        logging.getLogger("opentelemetry").addHandler(self._log)
        # It also takes any reply below 400 for a success, so we read the reply ourselves.
        session = Session()
        self._replies: list[Response] = []
        session.hooks["response"].append(lambda reply, **_: self._replies.append(reply))
        self._exporter = OTLPSpanExporter(url, session=session)
        self._resource = Resource.create()
        if str(self._resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({SERVICE_NAME: _SCOPE.name}))
        self._content = content
        self._batch: list[ReadableSpan] = []
        self._chars = 0
        self.sent = 0

    def add(self, name: str, trace: Trace) -> None:
        for span in spans(name, trace):
            if not self._content:
                span.content, span.fault = {}, span.fault and span.fault._replace(detail="")
            self._batch.append(_readable(span, run_id(name, trace), self._resource))
            self._chars += sum(len(str(text)) for text in span.content.values())
            if len(self._batch) >= _BATCH_SPANS or self._chars >= _BATCH_CHARS:
                self.flush()

    def flush(self) -> None:
        self._log.flush()
        if not self._batch:
            return
        if self._exporter.export(self._batch) is not SpanExportResult.SUCCESS:
            said = self._log.buffer[0].getMessage().rstrip(".") if self._log.buffer else "no reason"
            raise self._failure(said.partition(", retrying in")[0])
        reply = self._replies.pop()
        self._replies.clear()
        if (answer := _answer(reply)) is None:
            kind = reply.headers.get("Content-Type", "unknown")[:80]
            raise self._failure(f"the reply is not OTLP: status {reply.status_code}, type {kind}")
        if rejected := answer.partial_success.rejected_spans:
            reason = answer.partial_success.error_message[:300] or "It gave no reason"
            raise EntryError(
                f"The collector rejected {rejected:,} of the first "
                f"{counted(self.sent + len(self._batch), 'span')}, and no more were sent. "
                f"{reason.rstrip('.')}. See its log and its limits."
            )
        self.sent += len(self._batch)
        self._batch, self._chars = [], 0

    def _failure(self, cause: str) -> EntryError:
        took = f"took {counted(self.sent, 'span')}, and no more" if self.sent else "got nothing"
        return EntryError(
            f"The collector {took} ({cause}). Check that it takes OTLP over HTTP at that address, "
            "and that OTEL_EXPORTER_OTLP_HEADERS holds its key if it needs one."
        )


def _answer(reply: Response) -> ExportTraceServiceResponse | None:
    """Parse an OTLP reply. Return None for anything else, such as a login page or a redirect."""
    kind, answer = reply.headers.get("Content-Type", ""), ExportTraceServiceResponse()
    if reply.status_code >= 300 or "html" in kind:
        return None
    try:
        if "json" in kind and reply.content:
            is_otlp = b'"partialSuccess"' in reply.content
            json_format.Parse(reply.content, answer, ignore_unknown_fields=is_otlp)
        else:
            answer.ParseFromString(reply.content)
    except (DecodeError, json_format.ParseError, ValueError):
        return None
    return answer


def _readable(span: Span, run: str, resource: Resource) -> ReadableSpan:
    def context(key: str) -> SpanContext:
        ids = number_of(run, 16), number_of(f"{run} {key}", 8)
        return SpanContext(*ids, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))

    fault = span.fault
    attributes = {"gen_ai.operation.name": span.operation, **span.attributes, **span.content}
    attributes["error.type"] = fault.type if fault else None
    return ReadableSpan(
        f"{span.operation} {span.subject}".strip(),
        context(span.key),
        context(span.parent) if span.parent else None,
        resource,
        {name: value for name, value in attributes.items() if value is not None and value != ""},
        kind=SpanKind.CLIENT if span.operation == "chat" else SpanKind.INTERNAL,
        status=Status(StatusCode.ERROR, fault.detail or fault.type) if fault else Status(),
        start_time=_nanoseconds(span.start),
        end_time=_nanoseconds(max(span.start, span.end)),
        instrumentation_scope=_SCOPE,
    )


def _nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000
