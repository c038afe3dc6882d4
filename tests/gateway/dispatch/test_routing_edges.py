"""Where the queue, health and dry runs meet."""

import pytest

from tests.harness.client import receive_status, text_of
from tests.harness.configs import chain, replicas
from tests.harness.replies import answer, delta, error, event, hang, held, stream
from tests.harness.waiting import wait_until


def test_a_long_prompt_waits_for_the_model_it_fits(serve, upstream, gate):
    large = upstream(held(gate), max_inflight=1)
    small = upstream(error(400, "too long", code="context_length_exceeded"))
    config = chain(large, small)
    config["models"][small.name]["context"] = 100
    gateway = serve(config)
    gateway.begin()
    large.wait_for_calls()
    long = gateway.begin(prompt="word " * 1000)
    wait_until(lambda: small.calls or gateway.fleet()["queued"], "a decision")
    gate.set()
    assert receive_status(long) == 200


def test_a_full_healthy_provider_is_preferred_to_an_unhealthy_one(serve, upstream, gate):
    good, sick = upstream(held(gate), max_inflight=1), upstream(hang, local=True)
    sick.pages["/health"] = error(503)
    gateway = serve(replicas(good, sick))
    gateway.wait_for(sick.name, healthy=False)
    gateway.begin()
    good.wait_for_calls()
    gateway.begin()
    wait_until(lambda: sick.calls or gateway.fleet()["queued"], "a decision")
    assert sick.calls == []


def test_a_raised_cap_takes_effect_while_there_are_waiters(serve, upstream, gate):
    a = upstream(held(gate), answer("quick"), max_inflight=1)
    gateway = serve(chain(a))
    gateway.begin()
    a.wait_for_calls()
    gateway.begin()
    gateway.wait_for_queue(1)
    a.provider["max_inflight"] = 100
    serve(chain(a, queue={"max_wait_ms": 1000}))
    assert text_of(gateway.chat()) == "quick"


def test_draining_one_awaited_provider_leaves_the_other(serve, upstream, gate):
    broken = upstream(error(500))
    a, b = upstream(held(gate), max_inflight=1), upstream(held(gate), max_inflight=1)
    gateway = serve(chain(broken, a, b))
    for mock in (a, b):
        gateway.begin(model=mock.name)
        mock.wait_for_calls()
    waiter = gateway.begin()
    gateway.wait_for_queue(1)
    gateway.admin.post(f"/admin/providers/{a.name}/drain")
    gateway.begin(model=b.name)
    gateway.wait_for_queue(2)
    gate.set()
    assert receive_status(waiter) == 200


def test_a_request_fault_in_mid_stream_never_ejects(serve, upstream):
    a = upstream(stream(delta("x"), event({"error": {"message": "bad request", "code": 400}})))
    gateway = serve(chain(a))
    for _ in range(5):
        gateway.chat(stream=True)
    assert gateway.state_of(a.name)["healthy"]


def test_lowest_latency_does_not_always_lead_with_a_refusing_backend(serve, upstream):
    refusing, good = upstream(error(429)), upstream()
    gateway = serve(replicas(refusing, good, model={"policy": "lowest-latency"}))
    for _ in range(20):
        text_of(gateway.chat())
    assert len(refusing.calls) < 10


@pytest.mark.parametrize(
    "question",
    [
        {"at": "9999-12-31T23:59:59Z"},
        {"at": "0001-01-01T00:00:00+14:00"},
        {"request": {"messages": [], "max_tokens": 10**30}},
        {"request": {"messages": 5, "stream": "x"}},
        {"prompt_tokens": 10**30},
    ],
)
def test_odd_questions_are_no_500(launch, upstream, question):
    a = upstream()
    rule = {"after": "22:00", "timezone": "Europe/Berlin", "targets": [a.name]}
    gateway = launch(chain(a, frontend_models={"chat": {"rules": [rule]}}))
    reply = gateway.admin.post("/admin/routing/dry-run", json={"model": "chat", **question})
    assert reply.status_code < 500


@pytest.mark.parametrize(
    "question",
    [
        {"headers": {"x-team": ""}},
        {"headers": {"user-agent": "a " * 200 + "b"}},
        {"request": {"messages": [{"role": "user", "content": "a\nb\tc\x00"}], "seed": 2**63 - 1}},
    ],
)
def test_what_a_real_request_may_carry_a_dry_run_may(serve, upstream, question):
    assert serve(chain(upstream())).dry_run(**question)["chain"]
