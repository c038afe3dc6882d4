"""`max_inflight`, and the one queue that all workers share."""

import contextlib

import pytest

from tests.harness.client import bearer, receive_status, refusal, text_of
from tests.harness.configs import callers, chain, key_of
from tests.harness.replies import held
from tests.harness.waiting import wait_until


def occupy(gateway, mock, **fields):
    sock = gateway.begin(prompt="first", **fields)
    mock.wait_for_calls()
    return sock


def prompts(mock):
    return [call.json["messages"][0]["content"] for call in mock.calls]


def open_requests(gateway):
    return [worker["open_requests"] for worker in gateway.fleet()["workers"]]


def test_full_providers_are_skipped_and_then_waited_for(serve, upstream, gate):
    a, b = upstream(held(gate), max_inflight=2), upstream(held(gate), max_inflight=3)
    gateway = serve(chain(a, b))

    sockets = [gateway.begin() for _ in range(40)]

    gateway.wait_for_queue(35)
    wait_until(lambda: (len(a.calls), len(b.calls)) == (2, 3), "both to be full")
    gate.set()
    assert set(map(receive_status, sockets)) == {200}
    assert len(a.calls) + len(b.calls) == 40
    assert gateway.fleet()["queued"] == 0


def test_the_queue_goes_by_priority_and_then_by_arrival(serve, upstream, gate, tmp_path):
    a = upstream(held(gate), max_inflight=1)
    roles = {"high": {"priority": 5}, "usual": {}, "low": {"priority": -5}}
    gateway = serve(chain(a, **callers(tmp_path, **roles)))
    occupy(gateway, a, headers=bearer(key_of("low")))
    for number, role in enumerate(["low", "usual", "high"] * 8):
        gateway.begin(prompt=f"{role} {number // 3}", headers=bearer(key_of(role)))
        gateway.wait_for_queue(number + 1)
    assert all(open_requests(gateway))

    gate.set()

    a.wait_for_calls(25)
    assert prompts(a)[1:] == [f"{role} {number}" for role in roles for number in range(8)]


@pytest.mark.parametrize(
    ("bounds", "waiters", "code"),
    [({"max_waiting": 3}, 3, "queue_full"), ({"max_wait_ms": 100}, 0, "queue_timeout")],
)
def test_past_its_bounds_the_queue_answers_429(serve, upstream, gate, bounds, waiters, code):
    a = upstream(held(gate), max_inflight=1)
    gateway = serve(chain(a, queue=bounds))
    admitted = [occupy(gateway, a), *(gateway.begin() for _ in range(waiters))]
    gateway.wait_for_queue(waiters)

    refused = gateway.chat(prompt="refused")

    assert "max_inflight" in refusal(refused, 429)
    assert refused.json()["error"]["code"] == code
    assert int(refused.headers["retry-after"]) >= 1
    gate.set()
    assert set(map(receive_status, admitted)) == {200}
    assert text_of(gateway.chat()) == "held"
    assert "refused" not in prompts(a)


def test_a_client_that_leaves_gives_up_its_place(serve, upstream, gate):
    a = upstream(held(gate), max_inflight=1)
    gateway = serve(chain(a))
    occupy(gateway, a)
    leaver = gateway.begin(prompt="leaves")
    gateway.wait_for_queue(1)
    stayer = gateway.begin(prompt="stays")
    gateway.wait_for_queue(2)

    leaver.close()

    gateway.wait_for_queue(1)
    gate.set()
    assert receive_status(stayer) == 200
    assert prompts(a) == ["first", "stays"]


def test_a_dead_workers_slot_and_waiters_hold_nobody_back(launch, upstream, gate):
    a = upstream(held(gate), max_inflight=1)
    gateway = launch(chain(a))
    occupy(gateway, a)
    victim = open_requests(gateway).index(1)
    waiters = []

    def queue_one_more_on(worker):
        before = open_requests(gateway)[worker]
        while open_requests(gateway)[worker] == before:
            waiters.append(gateway.begin())
            gateway.wait_for_queue(len(waiters))

    queue_one_more_on(victim)
    queue_one_more_on(1 - victim)
    survivors = open_requests(gateway)[1 - victim]

    gateway.kill_child(f"worker-{victim}")

    a.wait_for_calls(2)
    gateway.wait_for_queue(survivors - 1)
    gate.set()
    statuses = []
    for sock in waiters:
        with contextlib.suppress(ConnectionError):
            statuses.append(receive_status(sock))
    assert statuses == [200] * survivors
