"""One caller can't shut out the others."""

import select

import pytest

from tests.harness.client import bearer, receive_status, refusal, request_head, text_of
from tests.harness.configs import callers, chain, key_of
from tests.harness.replies import held
from tests.harness.waiting import wait_until


def begin_as(gateway, name, prompt=None, **fields):
    return gateway.begin(prompt=prompt or name, headers=bearer(key_of(name)), **fields)


def enqueue(gateway, *names, **fields):
    """One after the other, so that their order is known. Each prompt has a running number."""
    sockets = []
    for name in names:
        before = gateway.fleet()["queued"]
        sockets.append(begin_as(gateway, name, f"{name}{before}", **fields))
        gateway.wait_for_queue(before + 1)
    return sockets


def answered(sockets):
    return select.select(sockets, [], [], 0)[0]


@pytest.mark.parametrize(
    ("fair_by", "order"),
    [
        ("principal", "b4 c7 a0 b5 c8 a1 b6 a2 a3"),
        ("project", "c7 a0 c8 a1 a2 a3 b4 b5 b6"),
        ("none", "a0 a1 a2 a3 b4 b5 b6 c7 c8"),
    ],
)
def test_callers_take_turns(serve, upstream, gate, tmp_path, fair_by, order):
    engine, people = upstream(held(gate), max_inflight=1), callers(tmp_path, a={}, b={}, c={})
    for name in "ab":
        people["principals"][name]["project"] = "team"
    gateway = serve(chain(engine, queue={"fair_by": fair_by}, projects={"team": {}}, **people))
    begin_as(gateway, "a")
    engine.wait_for_calls()
    enqueue(gateway, *"aaaabbbcc")
    gate.set()
    engine.wait_for_calls(10)
    assert [call.json["messages"][0]["content"] for call in engine.calls[1:]] == order.split()


def test_a_full_queue_turns_away_the_lowest_prioritys_biggest_holder(
    serve, upstream, gate, tmp_path
):
    engine = upstream(held(gate), max_inflight=1)
    people = callers(tmp_path, big={}, small={}, low={"priority": -1}, high={"priority": 1})
    gateway = serve(chain(engine, queue={"max_waiting": 8}, **people))
    begin_as(gateway, "big")
    engine.wait_for_calls()
    low, *big, small = enqueue(gateway, "low", *["big"] * 6, "small")
    stayers = [small]

    for newcomer, loser in [("big", low), ("small", None), ("high", big[-1]), ("small", big[-2])]:
        stayers.append(begin_as(gateway, newcomer))
        assert receive_status(loser or stayers.pop(1)) == 429
    for refused in ("big", "low"):
        assert "queue is full" in refusal(gateway.chat(headers=bearer(key_of(refused))), 429)

    assert gateway.fleet()["queued"] == 8
    gate.set()
    assert set(map(receive_status, [*big[:-2], *stayers])) == {200}


@pytest.mark.parametrize("priority", [-1, 0, 1])
def test_a_flood_at_one_provider_leaves_anothers_queue_open(
    serve, upstream, gate, tmp_path, priority
):
    a, b = (upstream(held(gate), max_inflight=1) for _ in range(2))
    people = callers(tmp_path, flood={}, other={"priority": priority})
    gateway = serve(chain(a, b, queue={"max_waiting": 5}, **people))
    for each in (a, b):
        begin_as(gateway, "flood", model=each.name)
        each.wait_for_calls()
    *_, newest = enqueue(gateway, *["flood"] * 5, model=a.name)
    other = begin_as(gateway, "other", model=b.name)
    assert receive_status(newest) == 429
    gate.set()
    assert receive_status(other) == 200


@pytest.mark.parametrize("limit", ["concurrent", "requests_per_minute"])
def test_a_callers_limits_apply_before_its_body_is_read(launch, upstream, tmp_path, limit):
    a, people = upstream(), callers(tmp_path, flood={}, calm={})
    people["principals"]["flood"]["limits"] = {limit: 2}
    gateway, flood = launch(chain(a, limits={"max_open_requests": 50}, **people)), "flood"
    uploads = [gateway.connect() for _ in range(50)]
    try:
        for sock in uploads:
            sock.sendall(request_head({"content-length": 1000} | bearer(key_of(flood))) + b"{")
        wait_until(lambda: len(answered(uploads)) == 48, "all but two to be refused")
        assert set(map(receive_status, answered(uploads))) == {429}
        assert text_of(gateway.chat(headers=bearer(key_of("calm")))) == a.name
    finally:
        for sock in uploads:
            sock.close()
    # The two that were never finished no longer count.
    wait_until(lambda: gateway.chat(headers=bearer(key_of(flood))).is_success, "room")


@pytest.mark.parametrize("has_fallback", [True, False])
def test_room_that_a_request_cannot_use_does_not_hold_it(serve, upstream, gate, has_fallback):
    full, anthropic, cloud = upstream(held(gate)), upstream(kind="anthropic"), upstream()
    config = chain(full, anthropic, cloud)
    config["models"]["both"] = {"backends": [full.name, anthropic.name]}
    rule = {"max_inflight_per_backend": 1, "targets": ["both"]}
    config["frontend_models"]["chat"] = {"rules": [rule], "fallback": [cloud.name] * has_fallback}
    gateway = serve(config)
    gateway.begin(model=full.name)
    full.wait_for_calls()
    response = gateway.chat(n=2)
    assert text_of(response) == cloud.name if has_fallback else refusal(response, 503)
