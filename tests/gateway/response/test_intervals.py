"""Streams under `streams.interval_ms`."""

import http.client
import threading

import pytest

from tests.harness.client import chat_body, events_of, receive_until, text_of
from tests.harness.configs import chain
from tests.harness.long_streams import LongStream, is_whole
from tests.harness.replies import (
    DONE,
    FINISH,
    ROLE,
    USAGE_EVENT,
    answer,
    delta,
    drop,
    hang,
    head,
    reset,
    script,
    stream,
)
from tests.harness.waiting import in_parallel

WORDS = [f"w{number} " for number in range(60)]
TRICKLE = [step for word in WORDS for step in (delta(word), 0.005)]


def paced(*upstreams, interval_ms=50, **sections):
    return chain(*upstreams, streams={"interval_ms": interval_ms}, **sections)


@pytest.fixture(params=["plain", "tls"])
def engine(request, upstream, pki):
    options = {"tls": pki.server(), "ca_file": pki.ca_file} if request.param == "tls" else {}
    return lambda *replies: upstream(*replies, **options)


def test_the_first_output_comes_alone_and_the_middle_in_few_writes(serve, engine):
    first_seen = threading.Event()
    a = engine(stream(delta("first"), first_seen, *TRICKLE, FINISH, DONE))
    with serve(paced(a, interval_ms=1000)).begin(stream=True) as sock:
        assert b"first" in receive_until(sock, b"\n\n\r\n")
        first_seen.set()
        rest = receive_until(sock, b"\r\n0\r\n\r\n")
    assert rest.count(b"\n\n\r\n") < len(WORDS) / 4
    places = [rest.index(delta(word)) for word in WORDS]
    assert places == sorted(places)
    assert rest.count(b"data: ") == len(WORDS) + 2


def test_an_opening_event_does_not_start_the_interval(serve, upstream):
    """If it did, `first` would be read together with `second`."""
    first_seen = threading.Event()
    a = upstream(stream(ROLE, 0.05, delta("first"), 0.6, delta("second"), first_seen, FINISH))
    with serve(paced(a, interval_ms=1000)).begin(stream=True) as sock:
        assert b"second" not in receive_until(sock, b"first")
        first_seen.set()


def test_many_streams_arrive_byte_for_byte_and_keep_their_connections(serve, engine):
    events = [ROLE, *TRICKLE, FINISH, USAGE_EVENT, DONE]
    a = engine(stream(*events))
    gateway = serve(paced(a))
    asked = {"stream": True, "stream_options": {"include_usage": True}}
    with gateway.client() as client:
        for _ in range(2):
            response = client.post("/v1/chat/completions", json=chat_body(**asked))
            assert response.content == b"".join(each for each in events if type(each) is bytes)
    assert a.calls[1].reused
    texts = in_parallel(lambda _: text_of(gateway.chat(stream=True)), range(60), threads=60)
    assert set(texts) == {"".join(WORDS)}


def test_a_translated_stream_is_whole(serve, upstream):
    a = upstream(stream(*TRICKLE, FINISH, USAGE_EVENT, DONE))
    response = serve(paced(a)).post("/v1/messages", json=chat_body(stream=True, max_tokens=99))
    places = [response.text.index(f'"{word}"') for word in WORDS]
    assert places == sorted(places)
    assert response.text.count("event: message_stop") == 1


@pytest.mark.parametrize("ending", [drop, reset])
def test_a_broken_stream_gives_what_came_and_then_an_error(serve, engine, ending):
    all_seen = threading.Event()
    a = engine(stream(*TRICKLE, all_seen, ending))
    with serve(paced(a)).open_stream() as received:
        received.read_until(WORDS[-1].encode())
        all_seen.set()
        events = received.finish()
    assert (events.text, events.broken) == ("".join(WORDS), True)


@pytest.mark.parametrize("ending", [drop, reset])
def test_events_that_wait_unread_when_the_stream_breaks_are_passed_on(serve, engine, ending):
    a = engine(stream(*TRICKLE, ending))
    events = events_of(serve(paced(a, interval_ms=1000)).chat(stream=True))
    assert (events.text, events.broken) == ("".join(WORDS), True)


def test_a_stream_whose_connection_closes_right_after_it_is_whole(serve, engine):
    opening = head(200, {"content-type": "text/event-stream", "connection": "close"})
    events = *TRICKLE, FINISH, DONE
    a = engine(script(opening, *events, drop), script(stream(*events), drop))
    gateway = serve(paced(a, interval_ms=1000))
    assert text_of(gateway.chat(stream=True)) == "".join(WORDS)
    assert text_of(gateway.chat(stream=True)) == "".join(WORDS)


def test_the_interval_is_not_taken_for_silence_but_silence_is(serve, upstream):
    a = upstream(stream(*TRICKLE * 4, FINISH, DONE), stream(*TRICKLE, hang))
    gateway = serve(paced(a, interval_ms=700, timeouts={"idle_ms": 500}))
    assert events_of(gateway.chat(stream=True)).whole
    assert events_of(gateway.chat(stream=True)).broken


def test_a_client_that_leaves_frees_the_upstream(serve, engine):
    a = engine(stream(*TRICKLE * 100), answer("next"))
    gateway = serve(paced(a))
    with gateway.begin(stream=True) as sock:
        receive_until(sock, WORDS[30].encode())
    assert a.calls[0].connection.closed_by_peer.wait(10)
    assert text_of(gateway.chat(stream=True)) == "next"


def test_a_slow_reader_still_pauses_its_upstream_and_gets_everything(serve, upstream):
    sock = serve(paced(upstream(source := LongStream()))).begin(stream=True)
    source.wait_until_blocked()
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        assert is_whole(response.read())
