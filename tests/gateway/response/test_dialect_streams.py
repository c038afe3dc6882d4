"""The wire's faults in each dialect, passed through and translated."""

import json

import anthropic
import openai
import pytest

from tests.answers import (
    EVENTS,
    WHOLE,
    assemble,
    chat_chunk,
    data,
    documents,
    has_the_usage,
    named,
    text_in,
)
from tests.harness.client import OpenStream, receive_until, request_head
from tests.harness.configs import chain
from tests.harness.dialects import (
    PATHS,
    PROVIDERS,
    anthropic_sdk,
    ask,
    body_of,
    each_route,
    each_translation,
    said,
    says,
    whole_of,
)
from tests.harness.replies import PING, drop, hang, stream

FAILURE = {"type": "overloaded_error", "message": "fell over"}
ERRORS = {
    "chat": data({"error": FAILURE}),
    "messages": named("error", error=FAILURE),
    "responses": named("error", code="server_error", message="fell over", sequence_number=9),
}
FINISHES = (b'"finish_reason":"', b'"finish_reason": "', b"message_stop", b"response.completed")


def events_saying(spoken, text):
    return EVENTS[spoken](
        WHOLE[spoken]([("text", text)]), lambda whole: [whole[:5], whole[5:]] if whole else []
    )


def around(spoken):
    """The events before any output, the one that says "begun", and those after it."""
    events = events_saying(spoken, "begun, ended")
    at = next(at for at, event in enumerate(events) if b"begun" in event)
    return b"".join(events[:at]), events[at], b"".join(events[at + 1 :])


def assert_broken(caller, response):
    *earlier, last = documents(response.content)
    assert last["error"]["message"]
    assert last.get("type") == (None if caller == "chat" else "error")
    assert not any(each.get("error") for each in earlier)
    assert not any(finish in response.content for finish in FINISHES)
    if caller == "responses":
        assert last["sequence_number"] == earlier[-1]["sequence_number"] + 1


@each_route
def test_a_stream_reads_the_same_wherever_it_is_cut(serve, upstream, caller, spoken):
    mock = upstream(**PROVIDERS[spoken])
    gateway = serve(chain(mock))
    options = {"stream_options": {"include_usage": True}} if caller == "chat" else {}

    def check(text, pieces):
        mock.script(stream(*pieces))
        whole = whole_of(caller, ask(gateway, caller, stream=True, **options))
        assert text_in(caller, whole) == text
        assert has_the_usage(caller, whole)

    text = "你好\u2028 data: {"
    raw = PING.join(events_saying(spoken, text))
    tight = raw.replace(b"\ndata: ", b"\ndata:")
    for spelling in (raw, tight, raw.replace(b"\n", b"\r\n")):
        check(text, [spelling])
        # Each HTTP chunk reaches the relay by itself, so one stream has a cut at every offset.
        for size in (1, 7, 101):
            check(text, [spelling[at : at + size] for at in range(0, len(spelling), size)])
    check("x" * 2**20, events_saying(spoken, "x" * 2**20))


@each_route
def test_an_error_before_output_fails_over_unseen_or_is_a_status(serve, upstream, caller, spoken):
    opening = around(spoken)[0].replace(b'"m"', b'"first-try"')
    a = upstream(stream(opening, ERRORS[spoken]), **PROVIDERS[spoken])
    b = upstream(says("from B"))
    gateway = serve(chain(a, b))

    response = ask(gateway, caller, stream=True)
    assert said(caller, response) == "from B"
    assert "first-try" not in response.text

    alone = ask(gateway, caller, stream=True, model=a.name)
    assert alone.status_code == (502 if spoken == "responses" else 529)
    assert alone.json()["error"]["message"] == "fell over"
    assert (alone.json().get("type") == "error") == (caller == "messages")


@each_route
def test_a_break_after_text_is_an_error_event_and_no_failover(serve, upstream, caller, spoken):
    opening, begun, _ = around(spoken)
    endings = [[drop], [], [begun[:40], drop], [ERRORS[spoken]]]
    # A mock for each, as so many failures would eject one.
    mocks = [upstream(stream(opening, begun, *end), **PROVIDERS[spoken]) for end in endings]
    b = upstream()
    names = {f"to-{mock.name}": {"fallback": [mock.name, b.name]} for mock in mocks}
    gateway = serve(chain(*mocks, b, frontend_models=names))
    for name in names:
        response = ask(gateway, caller, stream=True, model=name)
        assert response.text.count("begun") == 1
        assert_broken(caller, response)
        with anthropic_sdk(gateway) if caller == "messages" else gateway.sdk() as sdk:
            api = sdk.chat.completions if caller == "chat" else getattr(sdk, caller)
            events = api.create(**body_of(caller, stream=True, model=name))
            with pytest.raises((openai.APIError, anthropic.APIStatusError)):
                list(events)
    assert "fell over" in response.text
    assert not b.calls


@pytest.mark.parametrize("caller", ["messages", "responses"])
@pytest.mark.parametrize(
    "ending",
    [
        chat_chunk("error"),
        chat_chunk("abort"),
        data({"error": FAILURE, "choices": [{"index": 0, "delta": {"content": ""}}]}),
        b"data: {malformed}\n\n" + chat_chunk("stop"),
    ],
    ids=["finish in error", "aborted", "error beside a choice", "unreadable, then a finish"],
)
def test_a_failure_is_never_translated_to_a_normal_ending(serve, upstream, caller, ending):
    opening, begun, _ = around("chat")
    mock = upstream(
        stream(opening, begun, ending + b"data: [DONE]\n\n"), stream(opening, begun, ending)
    )
    gateway = serve(chain(mock))
    for _ in range(2):
        assert_broken(caller, ask(gateway, caller, stream=True))


def test_a_failed_response_reaches_the_client_whatever_its_key_order(serve, upstream):
    opening, begun, _ = around("responses")
    failed = {"response": {"id": "resp_1", "error": FAILURE}, "type": "response.failed"}
    ending = b"event: response.failed\n" + data(failed)
    mock = upstream(stream(opening, begun, ending), **PROVIDERS["responses"])
    assert documents(ask(serve(chain(mock)), "responses", stream=True).content)[-1] == failed


@each_translation
def test_a_finish_without_its_terminator_is_a_success(serve, upstream, caller, spoken):
    mock = upstream(stream(*events_saying(spoken, "all")[:-1]), **PROVIDERS[spoken])
    assert said(caller, ask(serve(chain(mock)), caller, stream=True)) == "all"


@each_route
def test_only_real_output_stops_the_first_token_timer(serve, upstream, caller, spoken):
    idling = [named("ping") if spoken == "messages" else PING, 0.02] * 1000
    timeouts = {"first_token_ms": 150, "heartbeat_ms": 50}
    a = upstream(stream(around(spoken)[0], *idling), timeouts=timeouts, **PROVIDERS[spoken])
    gateway = serve(chain(a, upstream(says("from B"))))
    assert said(caller, ask(gateway, caller, stream=True)) == "from B"
    assert a.only_call.connection.closed_by_peer.wait(1)


@each_route
def test_no_heartbeat_lands_inside_an_event(serve, upstream, gate, caller, spoken):
    opening, begun, rest = around(spoken)
    mock = upstream(stream(opening, begun + rest[:50], gate, rest[50:]), **PROVIDERS[spoken])
    gateway = serve(chain(mock, timeouts={"heartbeat_ms": 30}))
    with gateway.http.stream("POST", PATHS[caller], json=body_of(caller, stream=True)) as reply:
        opened = OpenStream(reply)
        opened.read_until(b"begun")
        before, opened.received = opened.received, b""
        opened.read_until(b"event: ping" if caller == "messages" else b": keep-alive")
        gate.set()
        raw = before + opened.finish().raw
    assert text_in(caller, assemble(caller, raw)) == "begun, ended"


@each_route
def test_a_client_that_leaves_frees_the_upstream(serve, upstream, caller, spoken):
    opening, begun, _ = around(spoken)
    a = upstream(stream(opening, begun, hang), stream(opening, hang), hang, **PROVIDERS[spoken])
    b = upstream()
    gateway = serve(chain(a, b))
    for number, (streams, seen) in enumerate([(True, b"begun"), (True, b""), (False, b"")], 1):
        body = json.dumps(body_of(caller, stream=streams)).encode()
        with gateway.connect() as sock:
            sock.sendall(request_head({"content-length": len(body)}, PATHS[caller]) + body)
            call = a.wait_for_calls(number)
            receive_until(sock, seen)
        assert call.connection.closed_by_peer.wait(1)
    assert not b.calls
