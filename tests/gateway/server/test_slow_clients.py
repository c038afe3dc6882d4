"""Clients that read slowly, stall or say nothing, and the bound on what is held for them."""

import contextlib
import gzip
import http.client
import json
import os
import resource
import socket
import time
from pathlib import Path

import pytest

from tests.harness.client import (
    Events,
    bearer,
    chat_body,
    chat_request,
    receive_status,
    refusal,
    request_head,
    text_of,
)
from tests.harness.configs import callers, chain, key_of, replicas
from tests.harness.gateway import REPOSITORY
from tests.harness.http2 import Http2
from tests.harness.long_streams import BLOCK, BLOCKS, LongStream, is_whole
from tests.harness.money import rows_of
from tests.harness.replies import (
    DONE,
    FINISH,
    answer,
    completion,
    drop,
    held,
    respond,
    script,
    stream,
)
from tests.harness.waiting import wait_until

MIB = 2**20
HURRIED = {"PYTHONPATH": f"{REPOSITORY}{os.pathsep}{Path(__file__).parents[2] / 'harness/hurried'}"}


def is_closed(sock):
    with contextlib.suppress(ConnectionError):
        return not sock.recv(1)
    return True


@pytest.fixture
def buffered(launch, tmp_path):
    """`buffered(mock, limit)` starts one worker, with the callers `flood` and `calm`."""

    def start(mock, limit, **options):
        people = callers(tmp_path, flood={}, calm={})
        config = chain(mock, limits={"max_buffered_bytes": limit}, **people)
        return launch(config, workers=1, **options)

    return start


FLOOD, CALM = bearer(key_of("flood")), bearer(key_of("calm"))


def test_a_slow_reader_pauses_its_upstream_which_is_then_not_idle(serve, upstream):
    a = upstream(source := LongStream(), answer("next"))
    gateway = serve(chain(a, timeouts={"idle_ms": 400}))
    sock = gateway.begin(stream=True)
    source.wait_until_blocked(1)
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        assert is_whole(response.read())
    sock.sendall(chat_request())
    assert receive_status(sock) == 200
    assert a.calls[1].reused


def test_a_tls_upstream_that_closes_while_it_is_paused_loses_nothing(serve, upstream, pki):
    reply = script(stream(*[BLOCK] * BLOCKS, FINISH, DONE), drop)
    a = upstream(reply, tls=pki.server(), ca_file=pki.ca_file)
    with http.client.HTTPResponse(serve(chain(a)).begin(stream=True)) as response:
        response.begin()
        pieces = []
        while piece := response.read(200_000):
            pieces.append(piece)
            time.sleep(0.01)  # The client is slow to the very end.
    assert is_whole(b"".join(pieces))


def test_on_http2_only_the_slow_stream_is_paused(serve, upstream):
    a = upstream(source := LongStream(), answer("short"), LongStream())
    with serve(chain(a)).connect() as sock:
        client = Http2(sock)
        slow = client.ask(stream=True)
        source.wait_until_blocked()
        assert Events(client.read(client.ask(stream=True))).text == "short"
        source.wait_until_blocked()
        assert is_whole(client.read(client.ask(stream=True)))
        assert is_whole(client.read(slow))


def test_a_translated_stream_is_paused_too(serve, upstream):
    gateway = serve(chain(upstream(source := LongStream())))
    body = json.dumps(chat_body(stream=True, max_tokens=9)).encode()
    with gateway.connect() as sock:
        sock.sendall(request_head({"content-length": len(body)}, "/v1/messages") + body)
        source.wait_until_blocked()


@pytest.mark.parametrize("streams", [False, True])
def test_a_stalled_http2_reader_is_dropped_and_its_bytes_are_freed(buffered, upstream, streams):
    a = upstream(LongStream() if streams else respond(completion("x" * 3 * MIB)), answer("ok"))
    gateway = buffered(a, 4 * MIB, env=HURRIED)
    with gateway.connect() as sock:
        client = Http2(sock)
        client.ask(FLOOD, stream=streams)
        while client.receive():
            pass
    wait_until(lambda: gateway.chat(prompt="x" * (4 * MIB - 99), headers=FLOOD).is_success, "room")


def test_unread_answers_count_until_they_are_read_or_cancelled(buffered, upstream):
    gateway = buffered(upstream(respond(completion("x" * 3 * MIB))), 8 * MIB)
    with gateway.connect() as sock:
        client = Http2(sock)
        client.read(client.ask(FLOOD))  # What the connection took earlier must not count for later.

        def ask():
            stream_id = client.ask(FLOOD)
            while stream_id not in client.statuses:
                assert client.receive()
            return stream_id

        first, second, third = ask(), ask(), ask()
        assert [client.statuses[each] for each in (first, second, third)] == [200, 200, 503]
        assert json.loads(client.read(first)) == completion("x" * 3 * MIB)
        client.cancel(second)
        wait_until(lambda: client.statuses[ask()] == 200, "room for one")
        wait_until(lambda: client.statuses[ask()] == 200, "room for another")
    refused = next(row for row in rows_of(gateway) if row["status"] == 503)
    assert (refused["error"], refused["usage_estimated"]) == ("overloaded", True)
    assert gateway.fleet()["providers"][0]["healthy"]


def test_past_the_limit_stalled_readers_are_dropped_and_others_served(buffered, upstream):
    a = upstream(LongStream())
    gateway = buffered(a, 4 * MIB)
    with contextlib.ExitStack() as sockets:
        for _ in range(60):
            sockets.enter_context(gateway.connect()).sendall(chat_request(FLOOD, stream=True))
        wait_until(lambda: "dropped a slow reader" in gateway.log, "a reader to be dropped")
        wait_until(lambda: 0 < a.active <= 36, "the upstreams of the dropped to be let go")
        a.script(answer("served"))
        wait_until(lambda: gateway.chat(headers=CALM).is_success, "room for another caller")


@pytest.mark.parametrize("form", ["plain", "chunked", "gzipped"])
def test_past_the_limit_the_biggest_holders_bodies_are_refused(buffered, upstream, gate, form):
    a = upstream(held(gate), held(gate), answer("served"))
    gateway = buffered(a, 4 * MIB)
    prompt = "x" * (2 * MIB - 100)
    open_ones = [gateway.begin(prompt=prompt, headers=FLOOD) for _ in range(2)]
    a.wait_for_calls(2)

    def send(size, headers):
        body = json.dumps(chat_body(prompt="x" * size)).encode()
        if form == "gzipped":
            return gateway.chat_bytes(gzip.compress(body), headers | {"content-encoding": "gzip"})
        return gateway.chat_bytes(iter([body]) if form == "chunked" else body, headers)

    refused = send(1000, FLOOD)
    assert "max_buffered_bytes" in refusal(refused, 503)
    assert refused.headers["retry-after"] == "1"
    assert text_of(send(1000, CALM)) == "served"
    assert send(MIB // 2, CALM).status_code == 503
    gate.set()
    assert set(map(receive_status, open_ones)) == {200}
    assert text_of(send(3 * MIB, FLOOD)) == "served"


def test_silent_connections_are_closed_and_waiting_ones_are_not(launch, upstream, gate):
    gateway = launch(chain(upstream(held(gate))), env=HURRIED)
    waiting = gateway.begin()
    with gateway.connect() as mute, gateway.connect() as half, gateway.connect() as idle:
        half.sendall(b"PRI * HTTP")
        client = Http2(idle)
        assert is_closed(mute)
        assert is_closed(half)
        while client.receive():
            pass
    gate.set()
    assert receive_status(waiting) == 200


def limit_descriptors(folder, count):
    (folder / "sitecustomize.py").write_text(
        f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({count}, {count}))"
    )
    return {"PYTHONPATH": f"{REPOSITORY}{os.pathsep}{folder}"}


def test_silent_connections_leave_descriptors_for_the_rest(launch, upstream, tmp_path):
    a = upstream()
    gateway = launch(chain(a), workers=1, env=limit_descriptors(tmp_path, 256))
    with contextlib.ExitStack() as sockets:
        for _ in range(300):
            sockets.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
        assert [text_of(gateway.chat()) for _ in range(8)] == [a.name] * 8
    assert len(rows_of(gateway)) == 8


def test_our_own_lack_of_descriptors_is_not_the_providers_fault(launch, upstream, gate, tmp_path):
    a = upstream(held(gate))
    gateway = launch(replicas(a), workers=1, env=limit_descriptors(tmp_path, 256))
    with gateway.connect() as sock:
        client = Http2(sock)
        asked = [client.ask() for _ in range(100)]
        while len(client.statuses) < 20:
            assert client.receive()
        assert set(client.statuses.values()) == {503}
        a.wait_for_calls(80)
        assert gateway.state_of(a.name)["healthy"]
        gate.set()
        assert sum(b"held" in client.read(each) for each in asked) == 80

        # And when something else has used them up.
        a.close()
        worker = gateway.info["children"]["worker-0"]
        wait_until(lambda: len(os.listdir(f"/proc/{worker}/fd")) < 80, "the pool to empty")
        resource.prlimit(worker, resource.RLIMIT_NOFILE, (1, 256))
        assert all(b"overloaded" in client.read(client.ask()) for _ in range(8))
        resource.prlimit(worker, resource.RLIMIT_NOFILE, (256, 256))
    assert gateway.state_of(a.name)["ejected_seconds"] == 0
