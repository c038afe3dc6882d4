"""What malformed and huge answers could leave behind: in a client, in the cache and in memory."""

import json
import platform

import pytest

from bench.faults.census import memory_of
from tests.harness.client import events_of, refusal, text_of
from tests.harness.configs import chain
from tests.harness.dialects import ask
from tests.harness.replies import (
    DONE,
    ERROR_EVENT,
    FINISH,
    ROLE,
    answer,
    completion,
    delta,
    drop,
    head,
    respond,
    script,
    stream,
)
from tests.harness.waiting import wait_until

MIB = 2**20
WHOLE = json.dumps(completion("cut")).encode()
WEB_PAGE = respond(b"<html>Please sign in</html>", headers={"content-type": "text/html"})
MALFORMED = {
    "a web page": WEB_PAGE,
    "nothing": respond(b""),
    "half": respond(WHOLE[: len(WHOLE) // 2]),
    "cut after a brace": script(head(200, {}), WHOLE[: WHOLE.index(b"}") + 1], drop),
}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("kind", MALFORMED)
def test_a_malformed_answer_under_a_200_fails_over(serve, upstream, kind, streams):
    response = serve(chain(upstream(MALFORMED[kind]), upstream(answer("healthy")))).chat(
        stream=streams
    )
    assert (events_of(response).text if streams else text_of(response)) == "healthy"


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/audio/transcriptions"])
def test_a_web_page_is_no_answer_on_other_endpoints(serve, upstream, path):
    gateway = serve(chain(upstream(WEB_PAGE)))
    assert refusal(gateway.post(path, json={"model": "chat", "input": "x"}), 502)


def test_an_answer_with_neither_usage_nor_strict_json_passes(serve, upstream):
    body = b'{"choices": [{"message": {"content": "x"}, "logprobs": -Infinity}]}'
    assert serve(chain(upstream(respond(body)))).chat().content == body


def test_a_whole_stream_under_the_wrong_type_passes(serve, upstream):
    body = delta("x") + FINISH + DONE
    assert serve(chain(upstream(respond(body)))).chat(stream=True).content == body


@pytest.mark.parametrize("bad", [b'data: {"choices":[{"del\n\n', ERROR_EVENT])
def test_a_stream_with_a_bad_event_in_its_middle_is_not_cached(serve, upstream, gate, bad):
    a = upstream(stream(ROLE, delta("one"), gate, bad, 0.05, FINISH, DONE), answer("healthy"))
    gateway = serve(chain(a, cache={"enabled": True}))
    with gateway.open_stream() as opened:
        opened.read_until(b"one")
        gate.set()
        opened.read_until(b"fell over" if bad is ERROR_EVENT else DONE)
    assert events_of(gateway.chat(stream=True)).text == "healthy"


@pytest.mark.parametrize(("word", "words"), [("x", 500), ("x" * 1000, 40)], ids=["middle", "end"])
def test_a_translated_stream_is_held_to_max_response_bytes(serve, upstream, word, words):
    events = delta(word) * words
    a = upstream(stream(events, FINISH, DONE))
    limit = len(events) + 10_000
    gateway = serve(chain(a, limits={"max_response_bytes": limit}))
    sent = ask(gateway, "responses", stream=True).content
    before, _, last = sent.rpartition(b"event: ")
    assert len(before) <= limit
    assert last.startswith(b"error")
    assert b"response_too_large" in last


def test_a_translated_answer_is_held_to_max_response_bytes(serve, upstream):
    gateway = serve(chain(upstream(respond(WHOLE)), limits={"max_response_bytes": len(WHOLE)}))
    assert refusal(ask(gateway, "responses"), 502)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
def test_memory_comes_back_after_large_answers(launch, upstream):
    a = upstream()
    gateway = launch(chain(a), workers=1)
    worker = gateway.info["children"]["worker-0"]
    assert gateway.chat().status_code == 200
    before = memory_of(worker)

    a.script(*[respond(completion("x" * 15 * MIB))] * 3, answer("small"))
    for _ in range(3):
        assert ask(gateway, "responses").status_code == 200

    def is_back():
        gateway.chat()  # Granian's allocator gives memory back only while it is in use.
        return memory_of(worker) < before + 8 * MIB

    wait_until(is_back, "the memory to be given back")
