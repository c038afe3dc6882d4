"""Budgets and limits, which no burst gets through. Four workers throughout."""

import json
import select
import time
from collections import Counter

from tests.harness.client import chat_body, receive_status, refusal, request_head, text_of
from tests.harness.money import (
    FREE,
    METERED,
    as_,
    bill_of,
    code_of,
    each_call,
    priced,
    rows_of,
    statuses,
    unused_name,
)
from tests.harness.replies import (
    answer,
    completion,
    delta,
    drop,
    error,
    hang,
    held,
    respond,
    script,
    stream,
)
from tests.harness.waiting import in_parallel, wait_until

A_DOLLAR = {"daily_max_usd": 1}
DEAR_OUTPUT = {"input_per_mtok": 0, "output_per_mtok": 300}  # $0.30 for a thousand tokens.
EXHAUSTED, HELD = (402, "budget_exhausted"), (429, "budget_held")


def using(prompt_tokens, completion_tokens):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return respond(completion("hi") | {"usage": usage})


def burst(gateway, mock, gate, names, **fields):
    """The statuses of a request from each name, with all those admitted open at the same time."""
    before = len(mock.calls)
    sockets = in_parallel(lambda name: gateway.begin(headers=as_(name), **fields), names)

    def all_are_decided():
        refused = select.select(sockets, [], [], 0)[0]
        return len(refused) + len(mock.calls) - before == len(sockets)

    wait_until(all_are_decided, "each request to be refused or passed on")
    gate.set()
    return Counter(map(receive_status, sockets))


def rate_headers(response, unit):
    return [response.headers[f"x-ratelimit-{part}-{unit}"] for part in ("limit", "remaining")]


def test_forty_calls_at_once_overshoot_a_budget_by_at_most_one(charge, upstream, gate):
    mock = upstream(lambda call: gate.wait() and using(2, 1000)(call))
    gateway, name = charge({mock: DEAR_OUTPUT}, budget=A_DOLLAR)

    assert burst(gateway, mock, gate, [name] * 40, max_tokens=1000) == {200: 4, 429: 36}

    assert code_of(gateway.chat(headers=as_(name))) == EXHAUSTED
    assert bill_of(gateway, principal=name)["cost_usd"] == 1.2
    errors = Counter(row["error"] for row in rows_of(gateway, principal=name))
    assert errors == {None: 4, "budget_held": 36, "budget_exhausted": 1}


def test_a_project_shares_its_budget_and_a_header_draws_on_none(charge, upstream, gate):
    mock, project = upstream(held(gate)), unused_name()
    colleague, outsider = unused_name(), unused_name()
    gateway, name = charge(
        {mock: each_call(0.3)},
        {colleague: {"project": project}, outsider: {}},
        {"projects": {project: {"budget": {"monthly_max_usd": 0.9}}}},
        project=project,
    )
    gate.set()
    assert text_of(gateway.chat(headers=as_(outsider) | {"x-fastproxy-project": project}))
    gate.clear()

    assert burst(gateway, mock, gate, [name, colleague] * 20) == {200: 3, 429: 37}

    elsewhere = as_(name) | {"x-fastproxy-project": "another"}
    assert f"monthly budget of the project `{project}`" in refusal(
        gateway.chat(headers=elsewhere), 402
    )
    assert text_of(gateway.chat(headers=as_(outsider)))


def test_the_gateways_budget_binds_all_and_knows_what_went_before(launch, upstream, gate, tmp_path):
    mock, people = upstream(answer("hi"), held(gate)), {"ann": {}, "bob": {}}
    gateway = launch(priced(tmp_path, {mock: each_call(0.3)}, people), workers=4)
    assert text_of(gateway.chat(headers=as_("ann")))

    gateway.publish(priced(tmp_path, {mock: each_call(0.3)}, people, budgets=A_DOLLAR))

    assert burst(gateway, mock, gate, ["ann", "bob"] * 20) == {200: 2, 429: 38}
    assert "daily budget of the gateway" in refusal(gateway.chat(headers=as_("bob")), 402)


def test_an_empty_budget_lets_only_free_backends_through(charge, upstream):
    free, paid, unpriced, half_priced = upstream(), upstream(), upstream(), upstream()
    local = upstream(local=True)
    prices = {free: FREE, paid: METERED, unpriced: {}, half_priced: {"input_per_mtok": 0}}
    chat = {"chat": {"fallback": [mock.name for mock in prices]}}
    rich = unused_name()
    gateway, name = charge(
        prices | {local: {}},
        {rich: {"budget": A_DOLLAR}},
        {"frontend_models": chat},
        budget={"daily_max_usd": 0},
    )

    assert text_of(gateway.chat(headers=as_(name))) == free.name
    assert text_of(gateway.chat(local.name, headers=as_(name))) == local.name
    free.script(error(500))
    assert gateway.chat(headers=as_(name)).status_code == 500
    for fields in ({}, {"prompt": ""}, {"max_tokens": 0}):
        assert code_of(gateway.chat(paid.name, headers=as_(name), **fields)) == EXHAUSTED
        for mock in (unpriced, half_priced):
            reply = gateway.chat(mock.name, headers=as_(rich), **fields)
            assert code_of(reply) == (402, "unpriced_model")
    assert paid.calls == unpriced.calls == half_priced.calls == []


def test_a_large_cap_does_not_keep_a_cheap_call_out(charge, upstream):
    gateway, name = charge({upstream(using(100, 90)): METERED}, budget={"daily_max_usd": 0.002})

    replies = [gateway.chat(max_tokens=128_000, headers=as_(name)) for _ in range(3)]

    assert [reply.status_code for reply in replies] == [200, 200, 402]
    assert bill_of(gateway, principal=name)["cost_usd"] == 0.002


def test_a_hold_covers_all_that_the_backend_is_asked_for(charge, upstream):
    stuck, uncapped, recapped = upstream(hang), upstream(hang), upstream(hang)
    probe = upstream(error(400))
    prices = {
        stuck: DEAR_OUTPUT,
        uncapped: DEAR_OUTPUT | {"strip_params": ["max_tokens"]},
        recapped: DEAR_OUTPUT | {"set_params": {"max_completion_tokens": 4000}},
        probe: each_call(0.5),
    }
    gateway, name = charge(prices, budget=A_DOLLAR)

    def holds_over_half(mock, path="/v1/chat/completions", **fields):
        calls = len(mock.calls)
        body = json.dumps(chat_body(mock.name) | {"max_tokens": 1000} | fields).encode()
        with gateway.connect() as sock:
            sock.sendall(request_head({"content-length": len(body), **as_(name)}, path) + body)
            mock.wait_for_calls(calls + 1)
            outcome = code_of(gateway.chat(probe.name, headers=as_(name)))
        wait_until(lambda: gateway.state_of(mock.name)["inflight"] == 0, "the call to end")
        return outcome == HELD

    assert not holds_over_half(stuck)
    assert not holds_over_half(stuck, "/v1/completions", prompt=[1, 2, 3])
    assert holds_over_half(stuck, n=2)
    assert holds_over_half(stuck, max_tokens=None)
    assert holds_over_half(stuck, max_tokens=0)
    assert holds_over_half(stuck, "/v1/completions", prompt=["one", "two"])
    assert holds_over_half(uncapped)
    assert holds_over_half(recapped)


def test_holds_and_open_requests_are_given_back_however_a_request_ends(launch, upstream, tmp_path):
    stuck, midway = upstream(hang), upstream(stream(delta("hi"), hang))
    late, cut = upstream(hang, timeouts={"total_ms": 50}), upstream(stream(delta("hi"), drop))
    broken, good, probe = upstream(error(429)), upstream(), upstream(error(400))
    # Each call holds four cents, so the probe is refused while a single hold is left.
    prices = dict.fromkeys((stuck, midway, late, cut, broken, good), METERED)
    prices[probe] = each_call(0.99)
    failover = {"chat": {"fallback": [broken.name, good.name]}}
    ann = {"budget": A_DOLLAR, "limits": {"concurrent": 25}}
    config = priced(tmp_path, prices, {"ann": ann}, frontend_models=failover)
    gateway = launch(config, workers=4)

    def chat(model, **fields):
        return gateway.chat(model, headers=as_("ann"), **fields)

    def fill_up(mock):
        calls = len(mock.calls)
        for _ in range(25):
            gateway.begin(model=mock.name, stream=mock is midway, headers=as_("ann"))
        mock.wait_for_calls(calls + 25)
        assert code_of(chat(probe.name)) == (429, "too_many_concurrent_requests")

    def wait_until_nothing_is_held():
        wait_until(lambda: chat(probe.name).status_code == 400, "every hold to be given back")

    for mock in (stuck, midway):
        fill_up(mock)
        gateway.hang_up()
        wait_until_nothing_is_held()
    for model, status in ((late.name, 504), (cut.name, 200), ("chat", 200)):
        replies = in_parallel(lambda _, m=model: chat(m, stream=True), range(50))
        assert statuses(replies) == {status: 50}
        assert chat(probe.name).status_code == 400

    fill_up(stuck)
    for worker in range(4):
        gateway.kill_child(f"worker-{worker}")
    assert chat(probe.name).status_code == 400
    fill_up(stuck)


def test_rules_see_how_full_the_callers_budget_is(charge, upstream):
    dear, cheap, project, unbounded = upstream(), upstream(), unused_name(), unused_name()
    rules = [
        {"max_budget_used_percent": 49, "targets": [dear.name], "tag": "plenty"},
        {"min_budget_used_percent": 50, "targets": [cheap.name], "tag": "tight"},
    ]
    sections = {
        "frontend_models": {"chat": {"rules": rules, "fallback": [cheap.name]}},
        "projects": {project: {"budget": A_DOLLAR}},
    }
    prices = {dear: each_call(0.25), cheap: FREE}
    own = {"monthly_max_usd": 100}
    gateway, name = charge(prices, {unbounded: {}}, sections, project=project, budget=own)

    for caller in (name, name, name, unbounded):
        assert text_of(gateway.chat(headers=as_(caller)))

    assert [row["tag"] for row in rows_of(gateway, principal=name)] == ["plenty", "plenty", "tight"]
    assert [row["tag"] for row in rows_of(gateway, principal=unbounded)] == [None]


def test_ten_a_minute_admits_ten_of_forty(charge, upstream):
    mock = upstream()
    gateway, name = charge({mock: FREE}, limits={"requests_per_minute": 10})

    replies = in_parallel(lambda _: gateway.chat(headers=as_(name)), range(40), threads=20)

    assert (statuses(replies), len(mock.calls)) == ({200: 10, 429: 30}, 10)
    admitted = sorted(rate_headers(each, "requests") for each in replies if each.is_success)
    assert admitted == [["10", str(left)] for left in range(10)]
    for refused in (each for each in replies if each.is_error):
        assert rate_headers(refused, "requests") == ["10", "0"]
        assert 1 < int(refused.headers["retry-after"]) <= 60
        assert 1 < float(refused.headers["x-ratelimit-reset-requests"].removesuffix("s")) <= 61


def test_tokens_count_as_estimated_and_then_as_used(charge, upstream, gate):
    mock = upstream(held(gate))
    limits = {"tokens_per_minute": 1000, "requests_per_minute": 50}
    gateway, name = charge({mock: FREE}, limits=limits)

    assert burst(gateway, mock, gate, [name] * 20, prompt="x" * 1200) == {200: 3, 429: 17}

    # Each of the three really used 18, and the seventeen count nowhere.
    too_long = {"model": "chat", "messages": [], "prompt": "x" * 4004}
    refused = gateway.post("/v1/completions", json=too_long, headers=as_(name))
    assert "this prompt alone has about 1001" in refusal(refused, 429)
    assert rate_headers(refused, "tokens") == ["1000", "946"]
    assert rate_headers(refused, "requests") == ["50", "47"]

    mock.script(using(10, 2000))
    reply = gateway.chat(prompt="x" * 40, headers=as_(name))
    assert rate_headers(reply, "tokens") == ["1000", "936"]
    refused = gateway.chat(prompt="", headers=as_(name))
    assert (refused.status_code, rate_headers(refused, "tokens")) == (429, ["1000", "0"])


def refused_for(gateway, name, tokens):
    """The tokens left, and the seconds until a prompt of that size fits. It counts nowhere."""
    body = {"model": "chat", "prompt": "x" * 4 * tokens}
    refused = gateway.post("/v1/completions", json=body, headers=as_(name))
    assert code_of(refused) == (429, "rate_limit_exceeded")
    seconds = float(refused.headers["x-ratelimit-reset-tokens"].removesuffix("s"))
    return int(refused.headers["x-ratelimit-remaining-tokens"]), seconds


def answer_seconds_later(gateway, name, mock, gate, estimate):
    """Begin a request, and let it end in a later second. Returns the time just before its end."""
    sock = gateway.begin(prompt="x" * 4 * estimate, headers=as_(name))
    mock.wait_for_calls()
    wait_until(lambda: refused_for(gateway, name, 995)[1] < 58, "it to age", interval=0.1)
    ending = time.monotonic()
    gate.set()
    assert receive_status(sock) == 200
    return ending


def test_unused_tokens_are_refunded_to_the_second_that_counted_them(charge, upstream, gate):
    mock = upstream(script(gate, using(10, 10)), using(10, 490))
    gateway, name = charge({mock: FREE}, limits={"tokens_per_minute": 1000})
    ending = answer_seconds_later(gateway, name, mock, gate, estimate=900)
    wait_until(lambda: refused_for(gateway, name, 995)[0] == 980, "the refund")
    assert gateway.chat(headers=as_(name)).status_code == 200
    wait_until(lambda: refused_for(gateway, name, 995)[0] == 480, "the second request's tokens")

    # The first request will free only its 20, so a prompt of 600 must wait for the second's 500.
    _, seconds = refused_for(gateway, name, 600)
    assert time.monotonic() + seconds > ending + 59.9


def test_tokens_beyond_the_estimate_count_for_a_minute_from_the_answer(charge, upstream, gate):
    mock = upstream(script(gate, using(10, 890)))
    gateway, name = charge({mock: FREE}, limits={"tokens_per_minute": 1000})
    ending = answer_seconds_later(gateway, name, mock, gate, estimate=10)
    wait_until(lambda: refused_for(gateway, name, 995)[0] == 100, "the answer's tokens")

    _, seconds = refused_for(gateway, name, 600)
    assert time.monotonic() + seconds > ending + 59.9


def test_a_project_shares_its_limits(charge, upstream, gate):
    mock, project, colleague = upstream(held(gate)), unused_name(), unused_name()
    gateway, name = charge(
        {mock: FREE},
        {colleague: {"project": project}},
        {"projects": {project: {"limits": {"concurrent": 5, "requests_per_minute": 6}}}},
        project=project,
        limits={"requests_per_minute": 100},
    )

    assert burst(gateway, mock, gate, [name, colleague] * 20) == {200: 5, 429: 35}

    assert rate_headers(gateway.chat(headers=as_(name)), "requests") == ["6", "0"]
    assert f"the project `{project}`" in refusal(gateway.chat(headers=as_(colleague)), 429)
