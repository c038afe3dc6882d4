"""What reaches the upstream of a request's body, and which bodies are refused."""

import gzip
import json
import re
import socket

import pytest

from tests.harness.client import (
    chat_body,
    receive_status,
    receive_until,
    refusal,
    request_head,
    text_of,
)
from tests.harness.configs import chain, replicas
from tests.harness.replies import DONE, FINISH, ROLE, completion, delta, respond, stream

BODY = json.dumps(chat_body()).encode()
GZIP = {"content-encoding": "gzip"}


def literally(body):
    """JSON with its key order, its repeated keys and the spelling of its numbers kept."""
    return json.loads(body, object_pairs_hook=list, parse_int=str, parse_float=str)


@pytest.mark.parametrize("upstream_name", ["chat", 'org/Its "Own" Name'], ids=["kept", "rewritten"])
def test_everything_but_the_model_arrives_as_sent(serve, upstream, upstream_name):
    template = (
        '{"zeta":{"model":"inner"},"model":%s,"seed":18446744073709551617,'
        '"messages":[{"role":"narrator","content":"caf\\u00e9 \\ud83d\\ude42 界","mood":null}],'
        '"response_format":{"schema":{"z":1e400,"a":-0.0,"m":18446744073709551617}},'
        '"temperature":0.10000000000000000001,"alpha":[]}'
    )
    a = upstream(respond(completion("ok")))
    gateway = serve(replicas(a, model={"model": upstream_name}))
    assert text_of(gateway.chat_bytes((template % '"chat"').encode())) == "ok"
    assert literally(a.only_call.body) == literally(template % json.dumps(upstream_name))


def test_a_plain_answer_arrives_as_sent(serve, upstream):
    body = b'{"z": 18446744073709551617, "choices": [{"message": {"content": "x"}}], "a": 1.10}'
    assert serve(chain(upstream(respond(body)))).chat().content == body


@pytest.mark.parametrize("again", ["model", "mod\\u0065l"], ids=["plainly", "escaped"])
def test_of_a_repeated_model_the_upstream_sees_only_the_one_routed(serve, upstream, again):
    a = upstream()
    body = f'{{"model":"other","messages":[],"{again}":"chat"}}'
    assert text_of(serve(replicas(a)).chat_bytes(body.encode())) == a.name
    assert sorted(literally(a.only_call.body)) == [("messages", []), ("model", "chat")]


@pytest.mark.parametrize("field", ["MODEL", "Model", "Stream", "\u017ftream"])
def test_a_field_the_gateway_reads_is_refused_in_another_case(serve, upstream, field):
    a = upstream()
    message = refusal(serve(replicas(a)).chat(**{field: "other"}), 400)
    assert field.casefold() in message.casefold()
    assert a.calls == []


def with_value(value):
    return b'{"model":"chat","messages":[{"role":"user","content":%b}]}' % value


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        pytest.param(with_value(b"NaN"), "NaN|character", id="NaN"),
        pytest.param(with_value(b'"\\ud83d and no more"'), "surrogate", id="high surrogate"),
        pytest.param(with_value(b'"\\ude42"'), "surrogate", id="low surrogate"),
        pytest.param(with_value(b"[" * 10_000 + b"]" * 10_000), "nest|deep|depth", id="nesting"),
        pytest.param(BODY[:-9], "truncated|cut|end", id="cut off"),
        pytest.param(with_value(b'"\xff\xfe"'), "UTF-8|unicode", id="not UTF-8"),
        pytest.param(BODY + BODY, "trailing|after", id="two documents"),
        pytest.param(b"[]", "object", id="not an object"),
        pytest.param(b"", "empty|truncated|JSON", id="empty"),
        pytest.param(b'{"model":["chat"],"messages":[]}', "model", id="model not a string"),
        pytest.param(b'{"model":"chat","stream":"yes"}', "stream", id="stream not a boolean"),
    ],
)
def test_a_malformed_body_is_a_400_that_names_the_cause(serve, upstream, body, cause):
    a = upstream(respond(completion("let through")))
    assert re.search(cause, refusal(serve(chain(a)).chat_bytes(body), 400), re.IGNORECASE)
    assert a.calls == []


def test_a_body_shorter_than_announced_is_not_forwarded(serve, upstream):
    a = upstream()
    gateway = serve(chain(a))
    with gateway.connect() as sock:
        sock.sendall(request_head({"content-length": len(BODY) + 10}) + BODY)
        sock.shutdown(socket.SHUT_WR)
        assert sock.recv(12) in (b"HTTP/1.1 400", b"")
    assert text_of(gateway.chat(prompt="whole")) == a.name
    assert b"whole" in a.only_call.body


def assert_arrived_plainly(call):
    assert call.json["messages"] == chat_body()["messages"]
    assert not {"content-encoding", "transfer-encoding", "expect"} & set(call.headers)


def test_a_gzipped_request_is_inflated(serve, upstream):
    a = upstream()
    assert text_of(serve(chain(a)).chat_bytes(gzip.compress(BODY), GZIP)) == a.name
    assert_arrived_plainly(a.only_call)


def test_a_chunked_request_is_sent_on_with_its_length(serve, upstream):
    a = upstream()
    assert text_of(serve(chain(a)).chat_bytes(iter([BODY[:9], BODY[9:]]))) == a.name
    assert_arrived_plainly(a.only_call)


def test_expect_100_continue_is_answered_by_the_gateway(serve, upstream):
    a = upstream()
    with serve(chain(a)).connect() as sock:
        sock.sendall(request_head({"content-length": len(BODY), "expect": "100-continue"}))
        assert receive_until(sock, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
        sock.sendall(BODY)
        assert receive_status(sock) == 200
    assert_arrived_plainly(a.only_call)


@pytest.mark.parametrize(
    ("body", "cause"),
    [(BODY, "gzip"), (gzip.compress(BODY)[:-6], "cut off")],
    ids=["not gzip", "cut off"],
)
def test_a_request_with_broken_gzip_is_refused(serve, upstream, body, cause):
    a = upstream()
    assert cause in refusal(serve(chain(a)).chat_bytes(body, GZIP), 400)
    assert a.calls == []


def test_a_gzipped_answer_is_inflated(serve, upstream):
    body = json.dumps(completion("squeezed " * 100)).encode()
    a = upstream(respond(gzip.compress(body), headers=GZIP))
    response = serve(chain(a)).chat(headers={"accept-encoding": "gzip"})
    assert "gzip" not in a.only_call.headers.get("accept-encoding", "")
    assert "content-encoding" not in response.headers
    assert (response.content, int(response.headers["content-length"])) == (body, len(body))


def test_a_gzipped_stream_is_inflated(serve, upstream):
    packed = gzip.compress(ROLE + delta("squeezed") + FINISH + DONE)
    a = upstream(stream(packed[:25], 0.02, packed[25:], headers=GZIP))
    response = serve(chain(a)).chat(stream=True)
    assert "content-encoding" not in response.headers
    assert text_of(response) == "squeezed"


def test_inflating_a_request_stops_at_the_size_limit(serve, upstream):
    a = upstream()
    packed = gzip.compress(json.dumps(chat_body(prompt="x" * 5_000_000)).encode())
    gateway = serve(chain(a, limits={"max_request_bytes": 2 * len(packed)}))
    assert refusal(gateway.chat_bytes(packed, GZIP), 413)
    assert a.calls == []


def test_inflating_an_answer_stops_at_the_size_limit(serve, upstream):
    packed = gzip.compress(json.dumps(completion("x" * 5_000_000)).encode())
    a = upstream(respond(packed, headers=GZIP))
    gateway = serve(chain(a, limits={"max_response_bytes": 2 * len(packed)}))
    assert refusal(gateway.chat(), 502)


def test_strip_params_and_set_params_change_only_their_fields(serve, upstream):
    a = upstream(strip_params=["logit_bias"])
    model = {"strip_params": ["seed"], "set_params": {"temperature": 0, "extra": {"think": False}}}
    serve(replicas(a, model=model)).chat(logit_bias={}, seed=1, temperature=2, top_p=0.5)
    assert a.only_call.json == chat_body(temperature=0, top_p=0.5, extra={"think": False})


def test_what_was_changed_for_one_model_is_not_carried_to_the_next(serve, upstream):
    a, b = upstream(respond({}, 500), strip_params=["seed"]), upstream()
    config = chain(a, b)
    config["models"][a.name]["set_params"] = {"top_k": 5}
    serve(config).chat(seed=1)
    assert a.only_call.json == chat_body(a.name, top_k=5)
    assert b.only_call.json == chat_body(b.name, seed=1)


@pytest.mark.parametrize(
    ("field", "value"), [("models", ["dear"]), ("background", True), ("conversation", "c")]
)
def test_a_field_that_routes_or_spends_unseen_needs_allow_params(serve, upstream, field, value):
    strict, lenient = upstream(), upstream(allow_params=[field])
    gateway = serve(chain(strict, lenient))

    assert gateway.chat(strict.name, **{field: value}).status_code in (200, 400)
    assert not any(field in call.json for call in strict.calls)

    assert text_of(gateway.chat(lenient.name, **{field: value})) == lenient.name
    assert lenient.only_call.json[field] == value
