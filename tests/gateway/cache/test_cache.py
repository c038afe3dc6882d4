import json
import os

import pytest

from tests.harness.client import bearer, chat_body, events_of, text_of
from tests.harness.configs import callers, chain, key_of, replicas
from tests.harness.dialects import PROVIDERS, ask, each_route, fresh, says
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import (
    ROLE,
    answer,
    delta,
    drop,
    error,
    head,
    held,
    respond,
    script,
    stream,
)
from tests.harness.waiting import wait_until

ON = {"enabled": True}


def cache_of(response):
    assert response.status_code == 200, response.text
    return response.headers.get("x-fastproxy-cache")


def gauge(gateway, name):
    lines = gateway.admin.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


@pytest.mark.parametrize("streams", [False, True])
@each_route
def test_an_empty_answer_is_asked_for_again(serve, upstream, caller, spoken, streams):
    empties = says(), says(" \n"), says(("thinking", "Hm.", fresh("sig")), "")
    a = upstream(*empties, says(("call", "call_1", "look", {})), **PROVIDERS[spoken])
    gateway = serve(replicas(a, cache=ON))
    unstored = {"store": False} if caller == "responses" else {}
    hits = [cache_of(ask(gateway, caller, stream=streams, **unstored)) for _ in range(5)]
    assert hits == [None, None, None, None, "hit"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_repeat_is_a_hit_on_every_worker(serve, upstream, streams):
    a = upstream()
    gateway = serve(replicas(a, cache=ON))
    first = gateway.chat(stream=streams)
    assert cache_of(first) is None
    for _ in range(ENOUGH_FOR_BOTH_WORKERS):
        again = gateway.chat(stream=streams)
        assert (cache_of(again), again.headers["x-llmux-cache"]) == ("hit", "hit")
        assert again.content == first.content
    for name in ("content-type", "x-fastproxy-served-model", "x-fastproxy-route"):
        assert again.headers[name] == first.headers[name]
    assert len(a.calls) == 1
    assert cache_of(gateway.chat(stream=not streams)) is None


def test_a_stream_that_asks_for_usage_does_not_get_one_without(serve, upstream):
    gateway = serve(replicas(upstream(), cache=ON))
    for _ in range(2):
        assert events_of(gateway.chat(stream=True)).usage is None
        assert events_of(gateway.chat(stream=True, stream_options={"include_usage": True})).usage


def test_what_is_in_the_key(serve, upstream):
    a = upstream()
    gateway = serve(chain(a, cache=ON))
    gateway.chat(reasoning_effort="low", user="ada")
    same = dict(reversed(chat_body(a.name, reasoning_effort="low", metadata={"a": 1}).items()))
    assert cache_of(gateway.chat_bytes(json.dumps(same, indent=3))) == "hit"
    for different in (
        {"reasoning_effort": "high"},
        {"reasoning_effort": "low", "nobody_knows": 1},
        {"reasoning_effort": "low", "prompt": "Hello "},
        {"reasoning_effort": "low", "headers": {"x-fastproxy-project": "p"}},
        {"reasoning_effort": "low", "headers": {"openai-beta": "x=1"}},
        {"seed": 2**64},
        {"seed": 2**64 + 1},
    ):
        assert cache_of(gateway.chat(**different)) is None, different


@pytest.mark.parametrize(("scope", "second"), [("principal", None), ("shared", "hit")])
def test_two_principals_send_the_same_prompt(serve, upstream, tmp_path, scope, second):
    people = callers(tmp_path, ada={}, bob={}, eve={"models": []})
    gateway = serve(replicas(upstream(), cache=ON | {"scope": scope}, **people))
    gateway.chat(headers=bearer(key_of("ada")))
    assert cache_of(gateway.chat(headers=bearer(key_of("bob")))) == second
    assert gateway.chat(headers=bearer(key_of("eve"))).status_code == 403


def test_an_answer_belongs_to_the_model_that_gave_it_as_it_was_configured(serve, upstream):
    a, b = upstream(error(500), answer("from a")), upstream()
    gateway = serve(config := chain(a, b, cache=ON))
    assert text_of(gateway.chat()) == b.name
    assert cache_of(gateway.chat(b.name)) == "hit"
    assert text_of(gateway.chat()) == "from a"
    config["models"][a.name]["input_per_mtok"] = 1
    assert cache_of(serve(config).chat()) == "hit"
    config["models"][a.name]["model"] = "newer"
    assert cache_of(serve(config).chat()) is None


@pytest.mark.parametrize(
    ("reply", "streams"),
    [
        (error(400), False),
        (script(head(200, {"content-type": "application/json"}), b'{"id": "cut', drop), False),
        (stream(ROLE, delta("half"), drop), True),
        (stream(ROLE, delta("half")), True),
    ],
)
def test_only_complete_answers_are_kept(serve, upstream, reply, streams):
    gateway = serve(replicas(upstream(reply, answer("whole")), cache=ON))
    gateway.chat(stream=streams)
    assert text_of(gateway.chat(stream=streams)) == "whole"


def test_what_is_neither_read_nor_written(serve, upstream):
    a = upstream(local=True)
    gateway = serve(replicas(a, cache=ON, privacy={"block_cloud_patterns": ["bluebird"]}))
    long = [{"role": "user", "content": "x"}] * 4
    no_cache = {"x-fastproxy-no-cache": "true"}
    for fields in ({"messages": long}, {"prompt": "bluebird"}, {"headers": no_cache}):
        assert [cache_of(gateway.chat(**fields)) for _ in range(2)] == [None, None]
    assert [cache_of(gateway.chat(headers=h)) for h in ({}, no_cache, {})] == [None, None, "hit"]


def test_other_endpoints_are_cached_too(serve, upstream):
    a = upstream(respond({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1}}))
    gateway = serve(replicas(a, cache=ON))
    body = {"model": "chat", "input": "tea"}
    paths = ("/v1/embeddings", "/v1/embeddings", "/v1/moderations")
    assert [cache_of(gateway.post(path, json=body)) for path in paths] == [None, "hit", None]


def test_a_hit_is_free_and_needs_no_slot_but_counts_against_the_rate(
    launch, upstream, gate, tmp_path
):
    a = upstream(answer("paid"), held(gate), max_inflight=1)
    people = callers(tmp_path, ada={}, bob={})
    people["principals"]["ada"] |= {
        "budget": {"daily_max_usd": 1},
        "limits": {"requests_per_minute": 4},
    }
    gateway = launch(replicas(a, model={"per_request_usd": 1}, cache=ON, **people))
    ada = bearer(key_of("ada"))
    gateway.chat(headers=ada)
    assert gateway.chat(prompt="more", headers=ada).status_code == 402
    gateway.begin(headers=bearer(key_of("bob")))
    a.wait_for_calls(2)
    assert [gateway.chat(headers=ada).status_code for _ in range(3)] == [200, 200, 429]

    def hits():
        return gateway.admin.get("/api/stats/requests?result=cached").json()["requests"]

    wait_until(lambda: len(hits()) == 2, "the rows")
    assert {(row["real_cost_usd"], row["model"]) for row in hits()} == {(0, "chat")}
    assert gauge(gateway, 'fastproxy_cache_requests_total{outcome="hit"}') == 2
    assert gauge(gateway, "fastproxy_provider_inflight") == 1
    assert gateway.admin.get("/api/stats/overview").json()["cache_hit_rate"] == 2 / 5


def test_expiry_sweeping_and_emptying(launch, upstream):
    a = upstream()
    gateway = launch(replicas(a, cache=ON | {"max_entries": 3}))
    for number in range(5):
        gateway.chat(prompt=str(number))
    assert gateway.admin.delete("/admin/cache").json() == {"removed": 3}
    assert cache_of(gateway.chat(prompt="4")) is None
    wait_until(lambda: gauge(gateway, "fastproxy_cache_entries") == 1, "the new entry")
    gateway.reload(replicas(a, cache=ON | {"ttl_seconds": 0.01, "eviction_interval_seconds": 0.1}))
    wait_until(lambda: gauge(gateway, "fastproxy_cache_entries") == 0, "the sweep")


def test_a_damaged_cache_fails_no_request_and_an_intact_one_outlives_a_restart(launch, upstream):
    config = replicas(upstream(), cache=ON)
    gateway = launch(config)
    for _ in range(ENOUGH_FOR_BOTH_WORKERS):
        gateway.chat()
    (data,) = gateway.data_dir.glob("cache/*/data.mdb")
    os.truncate(data, 8192)
    outcomes = [cache_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)]
    assert (outcomes[0], outcomes[-1]) == (None, "hit")
    gateway.process.terminate()
    gateway.process.wait()
    assert cache_of(launch(config, data_dir=gateway.data_dir).chat()) == "hit"
