"""Requests that are under way while a discovered fleet changes."""

import pytest

from tests.harness.client import receive_status, text_of
from tests.harness.fleets import discovering, document, list_in, wait_for_endpoints
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import error, hang, script
from tests.harness.waiting import wait_until


def listed_in(file):
    return discovering("gpus", "http://engines.test:8000/v1", {"file": str(file)})


@pytest.fixture
def file(tmp_path):
    return tmp_path / "engines.txt"


def test_what_a_fleet_of_one_holds_is_known_when_it_grows(launch, upstream, file):
    one, two = upstream(), upstream()
    list_in(file, one)
    gateway = launch(listed_in(file), workers=1)
    for seed in range(10):
        gateway.chat(prompt=document(seed))
    list_in(file, one, two)
    fresh = map(document, range(100, 10_000))
    wait_until(lambda: text_of(gateway.chat(prompt=next(fresh))) == two.name, "the new one")
    assert {text_of(gateway.chat(prompt=f"{document(n)} Why?")) for n in range(10)} == {one.name}


def test_a_failure_at_an_endpoint_that_left_goes_to_a_new_one(launch, upstream, file, gate):
    old, new = [upstream(script(gate, error(500))) for _ in range(2)], upstream()
    list_in(file, *old)
    gateway = launch(listed_in(file), workers=1)
    sock = gateway.begin()
    wait_until(lambda: any(each.calls for each in old), "a call")
    list_in(file, new)
    wait_for_endpoints(gateway, "gpus", new)
    gateway.run("undrain", "gpus")  # It returns once the worker has caught up.
    assert {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)} == {new.name}
    gate.set()
    assert receive_status(sock) == 200
    assert sum(len(each.calls) for each in old) == 1


def test_open_requests_still_count_when_a_provider_looks_elsewhere(launch, upstream, file):
    old, new, other_file = upstream(hang), upstream(), file.with_name("other.txt")
    list_in(file, old)
    list_in(other_file, new)
    gateway = launch(listed_in(file), workers=1)
    gateway.begin()
    old.wait_for_calls()
    gateway.reload(listed_in(other_file))
    wait_for_endpoints(gateway, "gpus", new)
    assert gateway.state_of("gpus")["inflight"] == 1
