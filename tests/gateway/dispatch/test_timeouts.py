"""Each timeout ends the wait it is meant for, and no other."""

import socket

import pytest

from tests.harness.client import events_of, refusal, text_of
from tests.harness.configs import chain
from tests.harness.replies import (
    DONE,
    FINISH,
    PING,
    ROLE,
    answer,
    delta,
    hang,
    head,
    script,
    stream,
)
from tests.harness.waiting import WAIT_SECONDS


@pytest.fixture
def deaf_port():
    """A listener whose queue is full, so that connecting to it neither works nor fails."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        yield listener.getsockname()[1]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_connect_ms_ends_a_connection_that_never_opens(serve, upstream, deaf_port, scheme):
    a = upstream(base_url=f"{scheme}://127.0.0.1:{deaf_port}/v1", timeouts={"connect_ms": 200})
    b = upstream()
    gateway = serve(chain(a, b, timeouts={"connect_ms": 600_000}))
    assert text_of(gateway.chat()) == b.name


def test_connect_ms_covers_the_tls_handshake(serve, upstream):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/v1"
        a, b = upstream(base_url=url, timeouts={"connect_ms": 200}), upstream()
        assert text_of(serve(chain(a, b)).chat()) == b.name


@pytest.mark.parametrize(
    "reply",
    [stream(*[PING, 0.05] * 1000), stream(*[ROLE, 0.05] * 1000), stream(hang), hang],
    ids=["comments", "empty deltas", "only headers", "nothing"],
)
def test_only_real_output_stops_the_first_token_timer(serve, upstream, reply):
    a, b = upstream(reply, timeouts={"first_token_ms": 300}), upstream()
    assert text_of(serve(chain(a, b)).chat(stream=True)) == b.name
    assert a.only_call.connection.closed_by_peer.wait(WAIT_SECONDS)


def test_the_first_token_timer_is_over_once_output_has_come(serve, upstream):
    a = upstream(stream(delta("one "), 1.0, delta("two"), FINISH, DONE))
    gateway = serve(chain(a, timeouts={"first_token_ms": 700}))
    assert text_of(gateway.chat(stream=True)) == "one two"


def test_idle_ms_ends_a_stream_that_falls_silent(serve, upstream):
    a, b = upstream(stream(delta("begun"), hang)), upstream()
    gateway = serve(chain(a, b, timeouts={"idle_ms": 500, "heartbeat_ms": 100}))
    events = events_of(gateway.chat(stream=True))
    assert (events.text, events.broken) == ("begun", True)
    assert a.only_call.connection.closed_by_peer.wait(WAIT_SECONDS)
    assert b.calls == []


def test_idle_ms_starts_again_with_each_event(serve, upstream):
    a = upstream(stream(*[delta("x"), 0.1] * 10, FINISH, DONE))
    assert text_of(serve(chain(a, timeouts={"idle_ms": 700})).chat(stream=True)) == "x" * 10


def test_total_ms_ends_a_stream_that_never_does(serve, upstream):
    a = upstream(stream(*[delta("x"), 0.05] * 1000))
    events = events_of(serve(chain(a, timeouts={"total_ms": 700})).chat(stream=True))
    assert events.broken
    assert 0 < len(events.text) < 1000


@pytest.mark.parametrize(
    "reply",
    [hang, script(head(200, {"content-type": "application/json", "content-length": 99}), hang)],
    ids=["before the status", "inside the body"],
)
def test_total_ms_moves_a_plain_call_on(serve, upstream, reply):
    a, b = upstream(reply, timeouts={"total_ms": 300}), upstream()
    assert text_of(serve(chain(a, b)).chat()) == b.name
    assert a.only_call.connection.closed_by_peer.wait(WAIT_SECONDS)


def test_a_plain_call_is_not_held_to_the_stream_timeouts(serve, upstream):
    a = upstream(script(0.5, answer("slow")))
    gateway = serve(chain(a, timeouts={"first_token_ms": 100, "idle_ms": 100}))
    assert text_of(gateway.chat()) == "slow"


@pytest.mark.parametrize(("streamed", "timeout"), [(False, "total_ms"), (True, "first_token_ms")])
def test_a_timeout_with_nowhere_to_go_is_504(serve, upstream, streamed, timeout):
    gateway = serve(chain(upstream(hang), timeouts={timeout: 200}))
    assert refusal(gateway.chat(stream=streamed), 504)
