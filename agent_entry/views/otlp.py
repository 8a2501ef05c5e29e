"""Send spans to a collector. The image has no OpenTelemetry SDK, so import this late."""

import logging
from datetime import UTC, datetime, timedelta
from logging.handlers import BufferingHandler

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from agent_entry import __version__
from agent_entry.errors import EntryError
from agent_entry.text import counted
from agent_entry.trace.read import Trace
from agent_entry.views.spans import Span, number_of, run_id, spans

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
        self._exporter = OTLPSpanExporter(url)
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
        if self._batch and self._exporter.export(self._batch) is not SpanExportResult.SUCCESS:
            said = self._log.buffer[0].getMessage().rstrip(".") if self._log.buffer else "no reason"
            took = f"took {counted(self.sent, 'span')}, and no more" if self.sent else "got nothing"
            raise EntryError(
                f"The collector {took} ({said.partition(', retrying in')[0]}). "
                "Check that it takes OTLP over HTTP at that address, "
                "and that OTEL_EXPORTER_OTLP_HEADERS holds its key if it needs one."
            )
        self.sent += len(self._batch)
        self._batch, self._chars = [], 0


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
