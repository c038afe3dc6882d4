"""The listening side: limits, CORS, TLS and HTTP/2."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import h2.connection
import pytest

from tests.harness.client import chat_body, events_of, refusal, text_of
from tests.harness.configs import chain
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import (
    DONE,
    FINISH,
    answer,
    completion,
    delta,
    hang,
    respond,
    script,
    stream,
)
from tests.harness.waiting import WAIT_SECONDS, in_parallel, wait_until

ORIGIN = "https://app.test"


@pytest.mark.parametrize("chunked", [False, True], ids=["announced", "chunked"])
def test_max_request_bytes_is_exact(serve, upstream, chunked):
    a = upstream()
    body = json.dumps(chat_body(prompt="x" * 2000)).encode()
    gateway = serve(chain(a, limits={"max_request_bytes": len(body)}))

    def send(content):
        return gateway.chat_bytes(iter([content]) if chunked else content)

    assert text_of(send(body)) == a.name
    assert str(len(body)) in refusal(send(body + b" "), 413).replace(",", "")
    assert len(a.calls) == 1


def test_large_bodies_pass_both_ways(serve, upstream):
    text = "0123456789" * 800_000
    a = upstream(answer(text))
    received = text_of(serve(chain(a)).chat(prompt=text))
    intact = received == a.only_call.json["messages"][0]["content"] == text
    assert intact  # named, so that a failure is not diffed


def test_an_answer_past_max_response_bytes_is_a_502(serve, upstream):
    a = upstream(respond(completion("x" * 50_000)))
    assert refusal(serve(chain(a, limits={"max_response_bytes": 10_000})).chat(), 502)


@pytest.mark.parametrize(
    "rest", [[delta("x" * 1000)] * 50, [b"data: " + b"x" * 50_000]], ids=["events", "one line"]
)
def test_a_stream_past_max_response_bytes_ends_in_an_error_event(serve, upstream, rest):
    a = upstream(stream(delta("begun"), 0.1, *rest, hang))
    events = events_of(serve(chain(a, limits={"max_response_bytes": 10_000})).chat(stream=True))
    assert events.broken
    assert len(events.text) <= 10_000
    assert a.only_call.connection.closed_by_peer.wait(WAIT_SECONDS)


def test_an_overloaded_gateway_refuses_at_once_and_recovers(serve, upstream):
    release = threading.Event()
    a = upstream(script(release, answer("ok")))
    gateway = serve(chain(a, limits={"max_open_requests": 4}))

    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(gateway.chat) for _ in range(12)]
        try:
            wait_until(lambda: a.active + sum(c.done() for c in calls) == 12, "all to be decided")
            refused = [call.result() for call in calls if call.done()]
            assert gateway.get("/healthz").is_success
        finally:
            release.set()

    assert 2 <= a.peak <= 4
    assert len(refused) == 12 - a.peak
    assert all(refusal(each, 503) and int(each.headers["retry-after"]) >= 1 for each in refused)
    assert {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {"ok"}


def test_simultaneous_streams_do_not_mix(serve, upstream):
    everyone_in = threading.Barrier(40)

    def echo(call):
        everyone_in.wait(WAIT_SECONDS)
        stream(*[delta(f"{call.json['seed']} "), 0.005] * 10, FINISH, DONE)(call)

    gateway = serve(chain(upstream(echo)))
    texts = in_parallel(lambda n: text_of(gateway.chat(seed=n, stream=True)), range(40), 40)
    assert texts == [f"{n} " * 10 for n in range(40)]


def preflight(gateway, origin):
    headers = {
        "origin": origin,
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization, x-stainless-os",
    }
    return gateway.http.options("/v1/chat/completions", headers=headers)


def test_a_listed_origin_passes_preflight_without_a_key_and_can_read_errors(serve, upstream):
    gateway = serve(chain(upstream(), cors={"origins": [ORIGIN]}, principals={"web": {}}))
    response = preflight(gateway, ORIGIN)
    assert response.is_success
    assert response.headers["access-control-allow-origin"] == ORIGIN
    assert "POST" in response.headers["access-control-allow-methods"]
    for header in ("authorization", "x-stainless-os"):
        assert header in response.headers["access-control-allow-headers"].lower()

    refused = gateway.chat(headers={"origin": ORIGIN})
    assert refusal(refused, 401)
    assert refused.headers["access-control-allow-origin"] == ORIGIN


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_a_listed_origin_can_read_answers(serve, upstream, streamed):
    gateway = serve(chain(upstream(), cors={"origins": [ORIGIN]}))
    response = gateway.chat(stream=streamed, headers={"origin": ORIGIN})
    assert response.is_success
    assert response.headers["access-control-allow-origin"] == ORIGIN
    assert "origin" in response.headers["vary"].lower()


@pytest.mark.parametrize("origins", [[], [ORIGIN]], ids=["by default", "another is listed"])
def test_any_other_origin_gets_no_permission(serve, upstream, origins):
    gateway = serve(chain(upstream(), cors={"origins": origins}))
    other = ORIGIN + ".other.test"
    for response in (preflight(gateway, other), gateway.chat(headers={"origin": other})):
        assert "access-control-allow-origin" not in response.headers


def test_clients_can_use_tls_with_either_http_version(launch, upstream, pki):
    a = upstream()
    flags = ["--tls-cert", pki.cert_file, "--tls-key", pki.key_file]
    gateway = launch(chain(a), *flags, verify=pki.client())
    assert gateway.url.startswith("https://")
    for http2, version in [(False, "HTTP/1.1"), (True, "HTTP/2")]:
        with gateway.client(http2=http2) as client:
            for streamed in (False, True):
                response = client.post("/v1/chat/completions", json=chat_body(stream=streamed))
                assert (response.http_version, text_of(response)) == (version, a.name)


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_cancelling_one_http2_stream_frees_its_upstream_only(serve, upstream, streamed):
    a = upstream(stream(delta("begun"), hang) if streamed else hang)
    session = h2.connection.H2Connection()
    session.initiate_connection()
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":authority": "127.0.0.1",
        ":path": "/v1/chat/completions",
        "content-type": "application/json",
    }
    with serve(chain(a)).connect() as sock:
        for count, stream_id in enumerate([1, 3], 1):
            session.send_headers(stream_id, list(headers.items()))
            body = json.dumps(chat_body(stream=streamed)).encode()
            session.send_data(stream_id, body, end_stream=True)
            sock.sendall(session.data_to_send())
            a.wait_for_calls(count)

        session.reset_stream(1)
        sock.sendall(session.data_to_send())
        assert a.calls[0].connection.closed_by_peer.wait(1)
        assert not a.calls[1].connection.closed_by_peer.wait(0.2)
