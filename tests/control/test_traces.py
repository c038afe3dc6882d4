"""Spans, as a collector receives them."""

import gzip
import sys
import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from fastproxy.control.traces import exporter
from fastproxy.state.row import Row, valid_traceparent
from tests.harness.configs import chain
from tests.harness.gateway import run
from tests.harness.money import metric, rows_of
from tests.harness.replies import error, hang, respond, script
from tests.harness.waiting import wait_until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SAMPLED = f"00-{TRACE}-{PARENT}-01"
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
ACCEPT = respond(b"", headers={"content-type": "application/x-protobuf"})


def plain(value):
    content = getattr(value, value.WhichOneof("value"))
    return [plain(each) for each in content.values] if value.HasField("array_value") else content


def attributes_of(holder):
    return {each.key: plain(each.value) for each in holder.attributes}


def received(collector):
    for call in list(collector.calls):
        assert call.path == "/v1/traces"
        is_packed = call.headers.get("content-encoding") == "gzip"
        body = gzip.decompress(call.body) if is_packed else call.body
        yield from ExportTraceServiceRequest.FromString(body).resource_spans


def spans_at(collector):
    scopes = (scope for each in received(collector) for scope in each.scope_spans)
    return [span for scope in scopes for span in scope.spans]


def span_of(collector, response):
    def find():
        spans = {attributes_of(span)["fastproxy.request_id"]: span for span in spans_at(collector)}
        return spans.get(response.headers["x-request-id"])

    return wait_until(find, "the request's span")


@pytest.fixture
def traced(launch, upstream):
    def start(collector, **env):
        engine = upstream()
        return launch(chain(engine), env={ENDPOINT: collector.origin, **env}, workers=1), engine

    return start


def test_a_request_is_one_span_below_its_callers(traced, upstream):
    collector = upstream(ACCEPT)
    gateway, engine = traced(collector)
    began = time.time_ns()
    response = gateway.chat(
        headers={"traceparent": SAMPLED},
        messages=[{"role": "user", "content": "a private prompt"}],
        max_tokens=50,
        stream=True,
    )
    span = span_of(collector, response)
    assert engine.only_call.headers["traceparent"] == SAMPLED
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.name, span.kind) == ("chat chat", Span.SPAN_KIND_CLIENT)
    assert span.status.code == Status.STATUS_CODE_UNSET
    assert began < span.start_time_unix_nano < span.end_time_unix_nano < time.time_ns()
    attributes = attributes_of(span)
    assert attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "chat"),
        ("gen_ai.request.max_tokens", 50),
        ("gen_ai.request.stream", True),
        ("gen_ai.response.model", engine.name),
        ("gen_ai.usage.input_tokens", 11),
        ("gen_ai.usage.output_tokens", 7),
        ("server.address", "127.0.0.1"),
        ("server.port", engine.address[1]),
        ("fastproxy.provider", engine.name),
    }
    assert attributes["gen_ai.response.finish_reasons"] == ["stop"]
    assert 0 < attributes["gen_ai.response.time_to_first_chunk"] < 20
    [export] = received(collector)
    assert attributes_of(export.resource)["service.name"] == "fastproxy"
    assert b"private prompt" not in collector.only_call.raw

    gateway.chat(headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    refused = span_of(collector, gateway.chat("missing", headers={"traceparent": "nonsense"}))
    assert (refused.parent_span_id, refused.status.code) == (b"", Status.STATUS_CODE_ERROR)
    assert attributes_of(refused)["error.type"] == "model_not_found"

    gateway.chat()
    gateway.process.terminate()
    gateway.process.wait()
    assert len(spans_at(collector)) == 3


def test_the_standard_variables_apply(traced, upstream):
    collector = upstream(ACCEPT)
    gateway, _ = traced(
        collector,
        OTEL_SERVICE_NAME="front",
        OTEL_TRACES_SAMPLER="parentbased_always_off",
        OTEL_EXPORTER_OTLP_COMPRESSION="gzip",
        OTEL_EXPORTER_OTLP_HEADERS="x-key=collector-secret,misspelt:collector-secret",
    )
    gateway.chat()
    span_of(collector, gateway.chat(headers={"traceparent": SAMPLED}))
    [export] = received(collector)
    assert attributes_of(export.resource)["service.name"] == "front"
    assert len(spans_at(collector)) == 1
    assert collector.only_call.headers["x-key"] == "collector-secret"
    assert gateway.files_holding("collector-secret") == []


def test_a_failing_collector_costs_only_spans(traced, upstream):
    collector = upstream(error(401), error(401), ACCEPT, hang)
    gateway, _ = traced(collector, OTEL_EXPORTER_OTLP_TIMEOUT="600")
    for count in (1, 2, 3, 4):
        gateway.chat()
        collector.wait_for_calls(count)
    assert metric(gateway, "spans_dropped_total") == 2
    assert gateway.log.count("code: 401") == 1
    gateway.chat()
    assert len(rows_of(gateway)) == 5
    gateway.process.terminate()
    assert gateway.process.wait(10) == 0


def test_only_so_many_rows_wait_for_a_slow_collector(upstream, gate, monkeypatch):
    collector = upstream(script(gate, ACCEPT))
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", raising=False)
    monkeypatch.setenv(ENDPOINT, collector.origin)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(exporter, "MOST_WAITING_ROWS", 10)
    row = Row("id", time.time(), 1, 1, "/embeddings", None, None, None, 200, "allowed", None, 1.0)
    traces = exporter.Exporter(dict)
    traces.offer([row])
    collector.wait_for_calls()
    for _ in range(3):
        traces.offer([row] * 8)
    assert traces.dropped == 14
    gate.set()
    collector.wait_for_calls(2)
    traces.finish()
    assert [span.name for span in spans_at(collector)] == ["embeddings"] * 11


def test_settings_that_cannot_work_stop_the_start(upstream, tmp_path):
    collector = upstream(ACCEPT)
    serve = ("serve", "--port", 0, "--data-dir", tmp_path)
    env = {ENDPOINT: collector.origin}
    hide = "import sys; sys.modules['opentelemetry.sdk'] = None; import fastproxy.__main__"
    bare = run(*serve, command=(sys.executable, "-c", hide), env=env, status=1)
    assert "the `otel` extra" in bare.output
    grpc = run(*serve, env=env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, status=1)
    assert "must be http/protobuf" in grpc.output
    assert "http://" in run(*serve, env={ENDPOINT: collector.authority}, status=1).output


@pytest.mark.parametrize(
    ("header", "kept"),
    [
        (SAMPLED, SAMPLED),
        (f"01-{TRACE}-{PARENT}-01-more", f"01-{TRACE}-{PARENT}-01"),
        (f"{SAMPLED}-more", None),
        (f"ff-{TRACE}-{PARENT}-01", None),
        (f"00-{'0' * 32}-{PARENT}-01", None),
        (f"00-{TRACE}-{'0' * 16}-01", None),
        (SAMPLED.upper(), None),
        (None, None),
    ],
)
def test_only_a_valid_traceparent_is_kept(header, kept):
    assert valid_traceparent(header) == kept
