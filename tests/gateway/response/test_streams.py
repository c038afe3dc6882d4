"""How streams are relayed, and how they end when the upstream misbehaves."""

import threading

import openai
import pytest

from tests.harness.client import chat_body, chat_request, events_of, receive_until, text_of
from tests.harness.configs import chain
from tests.harness.replies import (
    DONE,
    ERROR_EVENT,
    FINISH,
    PING,
    ROLE,
    USAGE,
    USAGE_EVENT,
    answer,
    chunk,
    delta,
    drop,
    error,
    event,
    hang,
    head,
    reset,
    script,
    stream,
)
from tests.harness.waiting import in_parallel

WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
CHUNKED = head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
TOOL_CALL = {"index": 0, "id": "t", "function": {"name": "lookup", "arguments": ""}}


@pytest.mark.parametrize(
    ("reply", "streamed", "seen"),
    [
        pytest.param(stream(ROLE, delta("begun"), hang), True, b"begun", id="mid-stream"),
        pytest.param(stream(ROLE, hang), True, b"", id="before the first token"),
        pytest.param(hang, True, b"", id="before the status"),
        pytest.param(hang, False, b"", id="plain call"),
    ],
)
def test_a_client_that_leaves_frees_the_upstream_and_leaves_no_mark(
    serve, upstream, reply, streamed, seen
):
    a, b = upstream(reply), upstream()
    gateway = serve(chain(a, b, retry={"max_retries": 2}))
    leavers = 8  # more than it takes to eject a provider

    for number in range(1, leavers + 1):
        with gateway.connect() as sock:
            sock.sendall(chat_request(stream=streamed))
            call = a.wait_for_calls(number)
            receive_until(sock, seen)
            assert not call.connection.closed_by_peer.is_set()
        assert call.connection.closed_by_peer.wait(1)

    a.script(answer("still first"))
    assert text_of(gateway.chat()) == "still first"
    assert (len(a.calls), len(b.calls)) == (leavers + 1, 0)


def test_a_stream_that_ends_without_its_finish_ends_in_an_error_event(serve, upstream):
    a, b = upstream(stream(delta("one "), delta("two"))), upstream()
    events = events_of(serve(chain(a, b)).chat(stream=True))
    assert events.text == "one two"
    assert events.broken
    assert b.calls == []


def test_a_finish_reason_without_done_is_a_success(serve, upstream):
    a = upstream(stream(delta("one "), delta("two"), FINISH))
    assert text_of(serve(chain(a)).chat(stream=True)) == "one two"


def test_text_that_spells_an_ending_is_only_text(serve, upstream):
    text = 'data: [DONE]\n\n{"finish_reason":"stop"} {"error": {}}'
    a = upstream(stream(delta(text), delta("!")), stream(delta(text), delta("!"), FINISH, DONE))
    gateway = serve(chain(a))
    assert events_of(gateway.chat(stream=True)).broken
    assert text_of(gateway.chat(stream=True)) == text + "!"


def test_an_error_event_before_output_fails_over_unseen(serve, upstream):
    opening = event({"id": "first-try", "choices": [{"index": 0, "delta": {"role": "assistant"}}]})
    a, b = upstream(stream(opening, 0.05, ERROR_EVENT, DONE)), upstream()
    response = serve(chain(a, b)).chat(stream=True)
    assert text_of(response) == b.name
    assert "first-try" not in response.text
    assert response.headers["x-fastproxy-served-model"] == b.name


def test_an_error_event_before_output_with_nowhere_to_go_is_an_error_status(serve, upstream):
    response = serve(chain(upstream(stream(ROLE, 0.05, ERROR_EVENT, DONE)))).chat(stream=True)
    assert response.status_code in (500, 502)
    assert "the engine fell over" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "ending",
    [[drop], [reset], [delta("lost")[:30], drop], [ERROR_EVENT, DONE]],
    ids=["drop", "reset", "drop inside an event", "error event"],
)
def test_a_break_after_output_is_an_error_event_and_no_failover(serve, upstream, ending):
    delivered = threading.Event()
    a, b = upstream(stream(ROLE, delta("begun"), delivered, *ending)), upstream()
    with serve(chain(a, b, retry={"max_retries": 1})).open_stream() as opened:
        opened.read_until(b"begun")
        delivered.set()
        events = opened.finish()
    assert events.text == "begun"
    assert events.broken
    assert (len(a.calls), len(b.calls)) == (1, 0)


def test_the_sdk_raises_on_a_broken_stream(serve, upstream):
    gateway = serve(chain(upstream(stream(ROLE, delta("begun"), drop))))
    with gateway.sdk() as sdk:
        chunks = sdk.chat.completions.create(**chat_body(stream=True))
        assert [next(chunks).choices[0].delta.content for _ in range(2)] == ["", "begun"]
        with pytest.raises(openai.APIError) as raised:
            next(chunks)
    assert raised.value.body["code"]


@pytest.mark.parametrize(
    "output",
    [
        delta("soon"),
        delta(reasoning_content="soon"),
        delta(reasoning="soon"),
        delta(refusal="soon"),
        delta(tool_calls=[TOOL_CALL]),
    ],
    ids=["text", "reasoning_content", "reasoning", "refusal", "tool call"],
)
def test_nothing_is_held_back_once_output_has_come(serve, upstream, output):
    first_seen, second_seen = threading.Event(), threading.Event()
    a = upstream(stream(ROLE, output, first_seen, delta("later"), second_seen, FINISH, DONE))
    with serve(chain(a, timeouts={"heartbeat_ms": 600_000})).open_stream() as opened:
        opened.read_until(output)
        assert opened.received == ROLE + output
        first_seen.set()
        opened.read_until(b"later")
        second_seen.set()
        assert opened.finish().whole


def test_an_answer_without_any_text_is_a_success(serve, upstream):
    a, b = upstream(stream(ROLE, FINISH, DONE)), upstream()
    assert text_of(serve(chain(a, b)).chat(stream=True)) == ""
    assert b.calls == []


AWKWARD_TEXT = "你好\u2028世界🙂"


def awkward_stream(newline):
    events = [
        PING,
        delta(role="assistant"),
        delta("你好\u2028").replace(b"data: {", b"data:{"),
        PING,
        delta("世界🙂", "stop"),
        USAGE_EVENT,
        DONE,
    ]
    return b"".join(events).replace(b"\n", newline)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"], ids=["LF", "CRLF"])
def test_a_stream_reads_the_same_wherever_it_is_cut(serve, upstream, newline):
    wire = CHUNKED + chunk(awkward_stream(newline)) + chunk(b"")

    def cut_where_asked(call):
        at = call.json["seed"]
        script(wire[:at], 0.004, wire[at:])(call)

    gateway = serve(chain(upstream(cut_where_asked)))

    def read(at):
        events = events_of(gateway.chat(seed=at, **WITH_USAGE))
        assert (events.text, events.usage, events.whole) == (AWKWARD_TEXT, USAGE, True), at

    in_parallel(read, range(len(wire)), threads=4)  # a cut at 0 is one write


@pytest.mark.parametrize("framing", ["a chunk per byte", "content-length", "until close"])
def test_a_stream_reads_the_same_however_it_is_framed(serve, upstream, framing):
    body = awkward_stream(b"\r\n")
    sse = {"content-type": "text/event-stream; charset=utf-8"}
    reply = {
        "a chunk per byte": stream(*(step for byte in body for step in (bytes([byte]), 0.0002))),
        "content-length": script(head(200, sse | {"content-length": len(body)}), body),
        "until close": script(head(200, sse | {"connection": "close"}), body, drop),
    }[framing]
    events = events_of(serve(chain(upstream(reply))).chat(**WITH_USAGE))
    assert (events.text, events.usage, events.whole) == (AWKWARD_TEXT, USAGE, True)


@pytest.mark.parametrize("before", ["", "first "], ids=["as the first output", "later"])
def test_an_event_of_a_mebibyte_arrives_whole(serve, upstream, before):
    text = "界" * (2**20 // 3 + 1)
    a = upstream(stream(delta(before), delta(text), FINISH, USAGE_EVENT, DONE))
    events = events_of(serve(chain(a)).chat(**WITH_USAGE))
    assert (events.text == before + text, events.usage, events.whole) == (True, USAGE, True)


def test_no_heartbeat_lands_inside_an_event(serve, upstream):
    beaten = threading.Event()
    slow = delta("in two halves")
    a = upstream(stream(delta("sent "), slow[:40], beaten, slow[40:], FINISH, DONE))
    with serve(chain(a, timeouts={"heartbeat_ms": 100})).open_stream() as opened:
        opened.read_until(b"\n\n:")
        threading.Timer(0.4, beaten.set).start()  # several more fall due in the pause
        events = opened.finish()
    assert slow in events.raw
    assert (events.text, events.whole) == ("sent in two halves", True)
    assert len(events.comments) >= 2


def test_failover_goes_on_after_a_heartbeat(serve, upstream):
    beaten = threading.Event()
    a, b = upstream(script(beaten, error(500))), upstream()
    with serve(chain(a, b, timeouts={"heartbeat_ms": 100})).open_stream() as opened:
        opened.read_until(b"\n")
        assert opened.response.status_code == 200
        assert opened.received.startswith(b":")
        beaten.set()
        events = opened.finish()
    assert (events.text, events.whole) == (b.name, True)


@pytest.mark.parametrize("status", [400, 500])
def test_a_final_failure_after_a_heartbeat_is_an_event(serve, upstream, status):
    beaten = threading.Event()
    a = upstream(script(beaten, error(status, "the last word")))
    with serve(chain(a, timeouts={"heartbeat_ms": 100})).open_stream() as opened:
        opened.read_until(b":")
        beaten.set()
        events = opened.finish()
    assert events.broken
    assert "the last word" in events.errors[0]["message"]


def test_a_plain_call_gets_no_heartbeat(serve, upstream):
    a = upstream(script(0.4, error(400, "worth the wait")))
    response = serve(chain(a, timeouts={"heartbeat_ms": 100})).chat()
    assert response.status_code == 400
    assert response.content.startswith(b"{")


@pytest.mark.parametrize("frame", [b'data: {"error":{"message":"%b"}}', b"event: error\ndata: %b"])
def test_an_error_in_the_middle_does_not_show_the_providers_key(serve, upstream, tmp_path, frame):
    key, delivered = b"sk-provider-0123456789", threading.Event()
    (tmp_path / "key").write_bytes(key)
    reply = stream(delta("begun"), delivered, frame % (b"revoked: " + key) + b"\n\n", hang)
    with serve(chain(upstream(reply, api_key_file=str(tmp_path / "key")))).open_stream() as opened:
        opened.read_until(b"begun")
        delivered.set()
        events = opened.finish()
    assert events.broken
    assert key not in events.raw
    assert "revoked: [redacted]" in events.errors[0]["message"]
