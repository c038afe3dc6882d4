"""The limits on a body's values, and that a body read in a thread is treated like any other."""

import gzip
import json

import pytest

from fastproxy.dialects.values import MAX_ITEMS, MAX_VALUES
from fastproxy.offload import HUGE_BYTES, LARGE_BYTES
from tests.harness.client import chat_body, refusal
from tests.harness.configs import chain, replicas
from tests.harness.dialects import PROVIDERS, ask, each_route, fresh, said, says
from tests.harness.money import METERED, as_, code_of, priced, rows_of, unused_name
from tests.harness.replies import error, respond
from tests.harness.waiting import wait_until

each_size = pytest.mark.parametrize("size", [LARGE_BYTES, HUGE_BYTES], ids=["large", "huge"])
HI = {"role": "user", "content": "Hi"}


def filler(size):
    return 'a "é" 😀\n' + "lorem " * (size // 6)


@pytest.mark.parametrize(("item", "count"), [(b"{}", 21_000_000), (b"1", MAX_ITEMS)])
def test_too_many_values_are_refused(serve, upstream, item, count):
    a = upstream()
    packed = gzip.compress(b'{"model":"chat","messages":[%b0]}' % ((item + b",") * count), 1)
    response = serve(replicas(a, model=METERED)).chat_bytes(packed, {"content-encoding": "gzip"})
    assert code_of(response) == (413, "too_many_values")
    assert "500,000 strings, lists and objects" in refusal(response, 413)
    assert a.calls == []


def test_punctuation_inside_a_string_is_no_value(serve, upstream):
    a, prompt = upstream(), '{},["\\' * 2 * MAX_VALUES
    assert serve(chain(a)).chat_bytes(json.dumps(chat_body(prompt=prompt))).status_code == 200
    assert a.only_call.json["messages"][0]["content"] == prompt


def test_a_million_token_ids_pass_and_are_counted(serve, upstream, tmp_path):
    a, payer, ids = upstream(respond({"data": []})), unused_name(), [[31415] * 1000] * 1000
    gateway = serve(priced(tmp_path, {a: METERED}, {payer: {}}))
    response = gateway.post(
        "/v1/embeddings", json={"model": "chat", "input": ids}, headers=as_(payer)
    )
    assert response.status_code == 200
    assert a.only_call.json["input"] == ids
    [row] = wait_until(lambda: rows_of(gateway, principal=payer), "its row")
    assert row["prompt_tokens"] == 1_000_000


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"n": "1" * LARGE_BYTES}, "`n` must be at most"), ({"a" * 1001: 1}, "name has over 1000")],
)
def test_a_long_setting_or_name_is_refused(serve, upstream, fields, cause):
    assert cause in refusal(serve(chain(upstream())).chat(**fields), 400)


@each_size
def test_a_large_body_must_be_valid_too(serve, upstream, size):
    gateway, body = serve(chain(upstream())), json.dumps(chat_body(prompt="a" * size)).encode()
    assert "not valid JSON" in refusal(gateway.chat_bytes(body[:-1]), 400)
    assert "UTF-8" in refusal(gateway.chat_bytes(body.replace(b'a"', b'\xc3"')), 400)


@each_size
@each_route
def test_a_long_prompt_and_a_long_answer_arrive_whole(serve, upstream, caller, spoken, size):
    text = filler(size)
    mock = upstream(says(text), **PROVIDERS[spoken])
    assert said(caller, ask(serve(chain(mock)), caller, text)) == text
    assert json.dumps(text) in json.dumps(mock.only_call.json)


def test_a_long_prompt_fails_over_to_another_dialect(serve, upstream):
    first, unable = upstream(error(500)), upstream(**PROVIDERS["messages"])
    last, text = upstream(says("Hi")), filler(LARGE_BYTES)
    response = ask(serve(chain(first, unable, last)), "responses", text, temperature=1.5)
    assert said("responses", response) == "Hi"
    assert first.only_call.json["messages"] == last.only_call.json["messages"]
    assert unable.calls == []
    response = ask(serve(chain(unable)), "responses", text, temperature=1.5)
    assert f"`{unable.name}` speaks messages, which can't express a temp" in refusal(response, 400)


def test_a_long_conversation_is_sent_again_without_refused_thinking(serve, upstream):
    mock = upstream(says("Hi"), **PROVIDERS["messages"])
    thought = {"type": "thinking", "thinking": filler(LARGE_BYTES), "signature": fresh("large")}
    turns = [HI, {"role": "assistant", "content": [thought, {"type": "text", "text": "a"}]}, HI]
    assert said("messages", ask(serve(chain(mock)), "messages", messages=turns)) == "Hi"
    assert [len(call.json["messages"][1]["content"]) for call in mock.calls] == [2, 1]


@each_size
def test_a_long_prompt_is_scanned_and_classified(serve, upstream, size):
    cloud, local, coder = upstream(), upstream(local=True), upstream()
    chat = {"rules": [{"class": "code_review", "targets": [coder.name]}]}
    chat["fallback"] = [cloud.name, local.name]
    privacy = {"block_cloud_patterns": ["bluebird"]}
    gateway = serve(chain(cloud, local, coder, privacy=privacy, frontend_models={"chat": chat}))
    for word, mock in (("sparrow", cloud), ("Bluebird", local), ("bug", coder)):
        response = ask(gateway, "chat", f"{filler(size)} {word} {filler(1000)}")
        assert response.headers["x-fastproxy-served-model"] == mock.name


@each_size
def test_a_long_prompt_is_cached(serve, upstream, size):
    a = upstream()
    gateway, text = serve(chain(a, cache={"enabled": True})), fresh("") + filler(size)
    hits = [ask(gateway, "chat", text + end).headers.get("x-fastproxy-cache") for end in "aab"]
    assert (hits, len(a.calls)) == ([None, "hit", None], 2)


def test_a_conversation_stays_at_its_engine_as_it_becomes_large(serve, upstream):
    mocks = [upstream(local=True) for _ in range(4)]
    gateway = serve(replicas(*mocks, model={"policy": "cache-affinity"}))
    turns = [{"role": "user", "content": fresh("") + filler(LARGE_BYTES // 2)}]
    for _ in range(5):
        assert gateway.chat(messages=turns).status_code == 200
        turns += [{"role": "assistant", "content": filler(LARGE_BYTES // 3)}, HI]
    assert sorted(len(mock.calls) for mock in mocks) == [0, 0, 0, 5]
