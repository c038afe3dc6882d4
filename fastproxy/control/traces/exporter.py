"""Sending spans to a collector, on a thread that nothing waits for."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from fastproxy import __version__
from fastproxy.config.schema import Provider
from fastproxy.control.traces.conventions import span_attributes, span_name
from fastproxy.rate_limited_log import RateLimit
from fastproxy.state.row import Row

log = logging.getLogger(__name__)

MOST_WAITING_ROWS = 20_000
_BATCH_SPANS = 512
_LAST_WAIT_SECONDS = 2.0


class _Batch(SpanProcessor):
    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)


class Exporter:
    """Exports ledger rows as spans. It queues rows, so no span is built only to be dropped."""

    def __init__(self, providers: Callable[[], Mapping[str, Provider]]) -> None:
        _quieten_logs()
        self._providers = providers
        self._waiting: deque[Row] = deque()
        self._overflowed = self._unsent = 0  # Two counters, so that each is written by one thread.
        self._has_work = threading.Event()
        self._is_stopping = False
        self._batch = _Batch()
        self._collector = OTLPSpanExporter()
        self._extract = TraceContextTextMapPropagator().extract
        defaults = Resource.create({"service.name": "fastproxy", "service.version": __version__})
        resource = defaults.merge(OTELResourceDetector().detect())
        source = TracerProvider(resource=resource, shutdown_on_exit=False)
        source.add_span_processor(self._batch)
        self._tracer = source.get_tracer("fastproxy", __version__)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._unsent

    def offer(self, rows: list[Row]) -> None:
        room = MOST_WAITING_ROWS - len(self._waiting)
        self._waiting.extend(rows[:room])
        self._overflowed += max(len(rows) - room, 0)
        self._has_work.set()

    def finish(self) -> None:
        self._is_stopping = True
        self._has_work.set()
        self._thread.join(_LAST_WAIT_SECONDS)

    def _run(self) -> None:
        while self._waiting or not self._is_stopping:
            self._has_work.wait()
            self._has_work.clear()
            while self._waiting:
                self._send_batch()

    def _send_batch(self) -> None:
        spans, providers, is_sent = self._batch.spans, self._providers(), False
        try:
            while self._waiting and len(spans) < _BATCH_SPANS:
                self._record(self._waiting.popleft(), providers)
            is_sent = not spans or self._collector.export(spans) is SpanExportResult.SUCCESS
        except Exception as error:  # The thread must survive. The error's text may quote a header.
            log.error("can't export spans: %s", type(error).__name__)
        self._unsent += 0 if is_sent else len(spans)
        spans.clear()

    def _record(self, row: Row, providers: Mapping[str, Provider]) -> None:
        end = round(row.time * 1e9)
        span = self._tracer.start_span(
            span_name(row),
            self._extract({"traceparent": row.traceparent} if row.traceparent else {}),
            SpanKind.CLIENT,
            start_time=end - round(row.latency_ms * 1e6),
        )
        if span.is_recording():
            span.set_attributes(span_attributes(row, providers))
            if row.error is not None:
                span.set_status(StatusCode.ERROR)
            span.end(end)


def _quieten_logs() -> None:
    # This logger quotes a malformed OTEL_EXPORTER_OTLP_HEADERS, which holds credentials.
    logging.getLogger("opentelemetry.util.re").disabled = True
    sender = logging.getLogger(OTLPSpanExporter.__module__)
    sender.setLevel(logging.ERROR)  # Each retry is a warning.
    for logger in (sender, log):
        logger.addFilter(RateLimit())
