"""Load: ceilings that are exact across workers, and counts that return to zero."""

import time

from tests.harness.client import receive_status, refusal, text_of
from tests.harness.configs import chain, replicas, spilling
from tests.harness.replies import answer, delta, error, hang, held, respond, stream, vllm_metrics
from tests.harness.waiting import in_parallel, wait_until


def test_a_ceiling_is_exact_over_four_workers(launch, upstream, gate):
    local, cloud = upstream(held(gate), local=True), upstream(held(gate))
    gateway = launch(spilling(local, cloud, 2), workers=4)

    sockets = in_parallel(lambda _: gateway.begin(), range(200))

    wait_until(lambda: len(local.calls) + len(cloud.calls) == 200, "all to be held")
    assert (len(local.calls), len(cloud.calls)) == (2, 198)
    assert all(worker["open_requests"] for worker in gateway.fleet()["workers"])
    gate.set()
    assert set(map(receive_status, sockets)) == {200}

    # And while slots change hands. `Upstream.peak` would count a call after its answer had left.
    inside, crowds = set(), []

    def counted(call):
        inside.add(call)
        crowds.append(len(inside))
        time.sleep(0.02)
        inside.remove(call)
        answer("local")(call)

    local.script(counted)
    in_parallel(lambda _: receive_status(gateway.begin()), range(300), threads=16)
    assert max(crowds) <= 2 < len(crowds)


def test_load_moves_while_metrics_stand_still(serve, upstream, gate):
    a, b = upstream(held(gate)), upstream(held(gate))
    a.pages["/metrics"], b.pages["/metrics"] = vllm_metrics(0), vllm_metrics(1)
    gateway = serve(replicas(a, b, model={"policy": "least-loaded"}))
    gateway.wait_for(a.name, state="active", load=0)
    gateway.wait_for(b.name, state="active", load=1)
    assert gateway.dry_run()["backends"] == {"chat": [a.name, b.name]}

    for number in range(40):
        gateway.begin(prompt=f"topic {number}")

    wait_until(lambda: len(a.calls) + len(b.calls) == 40, "all to be held")
    assert 18 <= len(a.calls) <= 22


def test_waiting_is_summed_over_engines_and_not_over_reasons(serve, upstream):
    local, cloud = upstream(), upstream()
    local.pages["/metrics"] = respond(
        b'vllm:num_requests_running{engine="0"} 2.0\n'
        b'vllm:num_requests_waiting{engine="0"} 30.0\n'
        b'vllm:num_requests_waiting{engine="1"} 0.0\n'
        b'vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 30.0\n'
    )
    gateway = serve(spilling(local, cloud, 32))

    gateway.wait_for(local.name, running=2, waiting=30, load=32, inflight=0)
    assert text_of(gateway.chat()) == cloud.name


def test_every_count_returns_to_zero(launch, upstream):
    stuck = upstream(hang, max_inflight=100)
    midway = upstream(stream(delta("begun"), hang))
    late = upstream(hang, timeouts={"total_ms": 100})
    broken, good = upstream(error(429)), upstream()
    failover = {"chat": {"fallback": [broken.name, good.name]}}
    gateway = launch(chain(stuck, midway, late, broken, good, frontend_models=failover))

    def counts():
        fleet = gateway.fleet()
        providers = [each[count] for each in fleet["providers"] for count in ("inflight", "load")]
        return [*providers, *(each["open_requests"] for each in fleet["workers"]), fleet["queued"]]

    for mock in (stuck, midway):
        for _ in range(25):
            gateway.begin(model=mock.name, stream=mock is midway)
        mock.wait_for_calls(25)
        assert gateway.state_of(mock.name)["inflight"] == 25
    gateway.hang_up()
    in_parallel(lambda _: refusal(gateway.chat(late.name), 504), range(50), threads=16)
    assert set(in_parallel(lambda _: text_of(gateway.chat()), range(50))) == {good.name}
    assert len(broken.calls) == 50
    wait_until(lambda: not any(counts()), "every count to be zero")

    for _ in range(30):
        gateway.begin(model=stuck.name)
    stuck.wait_for_calls(55)
    survivors = gateway.fleet()["workers"][1]["open_requests"]
    gateway.kill_child("worker-0")
    assert gateway.state_of(stuck.name)["inflight"] == survivors < 30
    gateway.hang_up()
    wait_until(lambda: not any(counts()), "every count to be zero again")
