"""Bills, budgets, the cache and privacy hold in every dialect."""

import json

import pytest

from tests.answers import EVENTS, WHOLE, has_the_usage
from tests.harness.client import refusal
from tests.harness.configs import chain
from tests.harness.dialects import (
    PATHS,
    PROVIDERS,
    ask,
    body_of,
    each_route,
    fresh,
    said,
    says,
    whole_of,
)
from tests.harness.money import METERED, as_, code_of, each_call, priced, rows_of, unused_name
from tests.harness.replies import drop, error, respond, stream
from tests.harness.waiting import wait_until

PRICES = METERED | {"cache_write_per_mtok": 2}
COUNT = "/v1/messages/count_tokens"
PRIVACY = {"block_cloud_patterns": ["Project Bluebird"]}
SECRET = "about PROJECT bluebird"
HI = {"role": "user", "content": "Hi"}


@pytest.fixture
def pay(serve, tmp_path):
    """`pay(prices, **fields)` gives the gateway, a new principal's headers, and its `rows`."""

    def configure(prices, **fields):
        name = unused_name()
        gateway = serve(priced(tmp_path, prices, {name: fields}))

        def rows(count):
            wait_until(lambda: len(rows_of(gateway, principal=name)) >= count, f"{count} rows")
            return rows_of(gateway, principal=name)

        return gateway, as_(name), rows

    return configure


@each_route
def test_usage_is_told_and_billed_with_its_cache_tokens(pay, upstream, caller, spoken):
    mock = upstream(says("ok"), **PROVIDERS[spoken])
    gateway, payer, rows = pay({mock: PRICES})
    assert has_the_usage(caller, whole_of(caller, ask(gateway, caller, headers=payer)))
    streamed = whole_of(caller, ask(gateway, caller, headers=payer, stream=True))
    assert streamed["usage"] is None if caller == "chat" else has_the_usage(caller, streamed)

    names = ("prompt_tokens", "cached_tokens", "cache_write_tokens", "completion_tokens")
    for row in rows(2):
        assert [row[name] for name in names] == [100, 60, 10, 7]
        assert row["real_cost_usd"] == pytest.approx((30 + 60 * 0.1 + 10 * 2 + 7 * 10) / 1e6)
        assert not row["usage_estimated"]


@each_route
def test_a_stream_without_usage_or_an_end_is_billed_by_estimate(pay, upstream, caller, spoken):
    whole = WHOLE[spoken]([("text", "word" * 50)]) | {"usage": None}
    events = EVENTS[spoken](whole, lambda text: ["word"] * (len(text) // 4))
    mock = upstream(stream(*events), stream(*events[:43], drop), **PROVIDERS[spoken])
    gateway, payer, rows = pay({mock: PRICES})
    for _ in range(2):
        assert ask(gateway, caller, headers=payer, stream=True).status_code == 200
    for row, sent in zip(rows(2), (50, 40), strict=True):
        assert row["usage_estimated"]
        assert sent <= row["completion_tokens"] <= sent * 1.2


def test_an_empty_budget_stops_every_dialect_but_not_counting(pay, upstream):
    mock = upstream(says("ok"), respond({"input_tokens": 9}), **PROVIDERS["messages"])
    gateway, payer, rows = pay({mock: each_call(1)}, budget={"daily_max_usd": 1})
    assert said("responses", ask(gateway, "responses", headers=payer)) == "ok"
    for caller in PATHS:
        assert code_of(ask(gateway, caller, headers=payer)) == (402, "budget_exhausted")
    counted = gateway.post(COUNT, json=body_of("messages"), headers=payer)
    assert counted.json() == {"input_tokens": 9}
    assert mock.calls[-1].path == COUNT
    assert sum(row["real_cost_usd"] or 0 for row in rows(5)) == 1


def test_an_estimated_count_grows_with_the_tools_and_is_free(pay, upstream):
    engine, old = upstream(), upstream(error(404), dialects=["messages"])
    gateway, payer, rows = pay({engine: each_call(1), old: each_call(1)})
    tools = [{"name": "f", "description": "word " * 8000, "input_schema": {}}]
    for mock in (engine, old):
        bodies = [{"model": mock.name, "messages": [HI]} | more for more in ({}, {"tools": tools})]
        few, many = (
            gateway.post(COUNT, json=b, headers=payer).json()["input_tokens"] for b in bodies
        )
        assert 0 < few < 10 < 9000 < many < 12_000
    assert not engine.calls
    assert not any(row["real_cost_usd"] or row["prompt_tokens"] for row in rows(4))


@each_route
def test_a_repeat_is_a_cache_hit(serve, upstream, caller, spoken):
    mock = upstream(says("ok"), **PROVIDERS[spoken])
    gateway = serve(chain(mock, cache={"enabled": True}))
    fields = {"store": False} if caller == "responses" else {}
    for streams in (False, True):
        first, again = (ask(gateway, caller, stream=streams, **fields) for _ in range(2))
        assert (said(caller, again), again.content) == ("ok", first.content)
        assert again.headers["x-fastproxy-cache"] == "hit"
    assert len(mock.calls) == 2


def test_stored_responses_counts_and_other_flags_miss_the_cache(serve, upstream):
    mock = upstream(says("ok", id=fresh("resp_")), dialects=["responses", "messages"])
    gateway = serve(chain(mock, cache={"enabled": True}))
    for number in range(2):
        assert said("responses", ask(gateway, "responses")) == "ok"
        flag = {"anthropic-beta": f"flag-{number}"}
        assert said("messages", ask(gateway, "messages", headers=flag)) == "ok"
    mock.script(respond({"input_tokens": 9}))
    for _ in range(2):
        assert gateway.post(COUNT, json=body_of("messages")).json() == {"input_tokens": 9}
    assert len(mock.calls) == 6


def blocks(role, **block):
    return {"messages": [HI, {"role": role, "content": [block]}, HI]}


RESULT = blocks(
    "user", type="tool_result", tool_use_id="t", content=[{"type": "text", "text": SECRET}]
)
FLAGGED = [
    ("responses", {"input": SECRET}),
    (
        "responses",
        {"input": [{"role": "user", "content": [{"type": "input_text", "text": SECRET}]}]},
    ),
    ("responses", {"input": [HI, {"type": "function_call_output", "output": SECRET}]}),
    ("responses", {"input": [HI, {"type": "function_call", "arguments": json.dumps([SECRET])}]}),
    ("responses", {"input": "Hi", "prompt": {"id": "p", "variables": {"a": SECRET}}}),
    ("messages", RESULT),
    ("messages", blocks("assistant", type="tool_use", id="t", name="f", input={"text": SECRET})),
    ("messages", blocks("assistant", type="tool_use", input={"type": "image", "data": SECRET})),
    ("messages", blocks("assistant", type="mcp_tool_result", content=SECRET)),
    ("messages", blocks("user", type="document", source={"type": "text", "data": SECRET})),
    ("messages", blocks("user", type="document", source={"type": "base64", "data": "AAAA"})),
    ("messages", {"messages": [HI], "tools": [{"name": "f", "description": SECRET}]}),
    ("messages/count_tokens", RESULT),
    ("audio/speech", {"input": "Hi", "instructions": SECRET}),
]


def test_flagged_text_stays_local_in_every_dialect(serve, upstream):
    every = {"dialects": list(PATHS), "allow_params": ["prompt"]}
    cloud, local = upstream(respond({}), **every), upstream(respond({}), local=True, **every)
    gateway = serve(chain(cloud, local, privacy=PRIVACY))

    def served(path, body):
        response = gateway.post(f"/v1/{path}", json={"model": "chat", **body})
        return response.headers["x-fastproxy-served-model"]

    assert [each for each in FLAGGED if served(*each) != local.name] == []
    assert "privacy" in refusal(ask(gateway, "messages", SECRET, model=cloud.name), 403)
    assert not cloud.calls
    image = blocks("user", type="image", source={"type": "base64", "data": "AAAA"})
    assert served("messages", image) == served("responses", {"input": "Hi"}) == cloud.name


def test_a_private_turn_does_not_follow_its_response_to_the_cloud(serve, upstream):
    name = fresh("resp_")
    cloud = upstream(says("ok", id=name), **PROVIDERS["responses"])
    local = upstream(local=True, **PROVIDERS["responses"])
    gateway = serve(chain(cloud, local, privacy=PRIVACY))
    assert said("responses", ask(gateway, "responses")) == "ok"
    assert "privacy" in refusal(ask(gateway, "responses", SECRET, previous_response_id=name), 403)
    assert (len(cloud.calls), len(local.calls)) == (1, 0)
