"""Endpoints that come and go, by file and by DNS."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastproxy.scraper.lookups import LookupFailed, parse_endpoints
from tests.harness.client import refusal, text_of
from tests.harness.dialects import PROVIDERS, ask, fresh, says, whole_of
from tests.harness.fleets import (
    Hosts,
    discovering,
    document,
    endpoints_of,
    list_in,
    on_one_port,
    wait_for_endpoints,
)
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS, replace_file
from tests.harness.money import rows_of
from tests.harness.replies import DONE, FINISH, answer, delta, error, held, stream
from tests.harness.waiting import wait_until

ROUND_ROBIN = {"policy": "round-robin"}
BASE_URL = "http://engines.test:8000/v1"


@pytest.fixture
def listed(launch, tmp_path):
    """`listed(*mocks)` starts a gateway whose provider `gpus` reads `listed.file`."""

    def start(*mocks, model=ROUND_ROBIN, **fields):
        list_in(start.file, *mocks)
        return launch(discovering("gpus", BASE_URL, {"file": str(start.file)}, model, **fields))

    start.file = tmp_path / "engines.txt"
    return start


def served_by(gateway):
    return {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)}


def wait_until_served_by(gateway, *mocks):
    wait_until(lambda: served_by(gateway) == {each.name for each in mocks}, "those endpoints")


@pytest.mark.parametrize("source", ["file", "dns"])
def test_the_fleet_grows_and_shrinks_under_load(launch, upstream, tmp_path, source):
    mocks, hosts, file = on_one_port(upstream, 12), Hosts(tmp_path), tmp_path / "engines.txt"

    def scale_to(some):
        list_in(file, *some)
        hosts.point("engines.test", *some)

    scale_to(mocks[:4])
    discover = {"file": str(file)} if source == "file" else {"dns": True}
    url = f"http://engines.test:{mocks[0].address[1]}/v1"
    gateway = launch(discovering("gpus", url, discover), env=hosts.env)
    stop, numbers = threading.Event(), itertools.count()

    def load():
        while not stop.is_set():
            gateway.chat(prompt=document(next(numbers), 600)).raise_for_status()

    with ThreadPoolExecutor(4) as threads:
        clients = [threads.submit(load) for _ in range(4)]
        try:
            wait_until(lambda: all(each.calls for each in mocks[:4]), "work for four")
            assert not any(each.calls for each in mocks[4:])
            scale_to(mocks)
            wait_until(lambda: all(each.calls for each in mocks), "work for twelve")
            scale_to(mocks[9:])
            wait_for_endpoints(gateway, "gpus", *mocks[9:])
        finally:
            stop.set()
        for client in clients:
            client.result()

    wait_until(lambda: served_by(gateway) <= {each.name for each in mocks[9:]}, "only three")
    assert {each["snapshot_version"] for each in gateway.fleet()["workers"]} == {1}
    assert {call.headers["host"] for each in mocks for call in each.calls} == {url.split("/")[2]}
    assert {row["endpoint_address"] for row in rows_of(gateway)} == {m.authority for m in mocks}


def test_many_endpoints_may_vanish_before_the_list_shows_it(listed, upstream):
    mocks = [upstream() for _ in range(8)]
    gateway = listed(*mocks)
    for each in mocks[1:]:
        each.close()
    assert served_by(gateway) == {mocks[0].name}


def test_an_endpoint_gets_work_only_once_it_passes_a_probe(listed, upstream):
    old, loading = upstream(), upstream()
    loading.pages["/health"] = error(503)
    gateway = listed(old)
    list_in(listed.file, old, loading)
    pending = wait_until(lambda: endpoints_of(gateway, "gpus", "pending"), "the new endpoint")
    assert not pending[loading.authority]["healthy"]
    wait_until(lambda: any(call.path == "/health" for call in loading.gets), "a probe")
    assert served_by(gateway) == {old.name}
    del loading.pages["/health"]
    wait_until_served_by(gateway, old, loading)


def test_a_new_endpoint_is_not_flooded_for_being_empty(listed, upstream, gate):
    old, new = upstream(held(gate)), upstream(held(gate))
    gateway = listed(old, model={"policy": "least-loaded"})
    for _ in range(60):
        gateway.begin()
    old.wait_for_calls(60)
    list_in(listed.file, old, new)
    wait_for_endpoints(gateway, "gpus", old, new)
    state = endpoints_of(gateway, "gpus")[new.authority]
    assert (state["inflight"], state["load"] > 20) == (0, True)
    wait_until(lambda: endpoints_of(gateway, "gpus")[new.authority]["load"] == 0, "a slow start")


def test_an_endpoint_that_leaves_finishes_its_streams(listed, upstream, gate):
    old, new = upstream(stream(delta("a"), gate, delta("b"), FINISH, DONE)), upstream()
    gateway = listed(old)
    with gateway.open_stream() as opened:
        opened.read_until(b'"a"')
        list_in(listed.file, new)
        leaving = wait_until(lambda: endpoints_of(gateway, "gpus", "leaving"), "it to leave")
        assert leaving[old.authority]["inflight"] == gateway.state_of("gpus")["inflight"] == 1
        gate.set()
        assert opened.finish().text == "ab"
    wait_until(lambda: len(gateway.state_of("gpus")["endpoints"]) == 1, "it to be gone")


def test_max_inflight_is_for_each_endpoint_and_the_queue_moves_to_a_new_one(listed, upstream, gate):
    mocks = [upstream(held(gate)) for _ in range(3)]
    gateway = listed(*mocks[:2], max_inflight=2)
    for _ in range(7):
        gateway.begin()
    gateway.wait_for_queue(3)
    list_in(listed.file, *mocks)
    mocks[2].wait_for_calls(2)
    gateway.wait_for_queue(1)
    assert [each.peak for each in mocks] == [2, 2, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"# none\n", "lists no endpoint"),
        (b"a:1\nsk-secret value\n", "line 2 is not a host:port"),
        ("a:1\n".encode("utf-16"), "is not UTF-8"),
        (b"".join(b"a:%d\n" % port for port in range(1, 1027)), "the limit is 1,024"),
    ],
    ids=["missing", "empty", "wrong", "utf-16", "long"],
)
def test_a_failed_look_up_keeps_the_last_list_and_says_so(listed, upstream, content, cause):
    engine = upstream()
    gateway = listed(engine)
    if content is None:
        listed.file.unlink()
    else:
        listed.file.write_bytes(content)
    wait_until(lambda: cause in (gateway.state_of("gpus")["discovery"]["error"] or ""), cause)
    assert served_by(gateway) == {engine.name}
    assert cause in gateway.log
    assert "sk-secret" not in gateway.log
    list_in(listed.file, engine)
    gateway.wait_for("gpus", discovery={"source": "file", "error": None})


def test_with_no_endpoint_yet_the_refusal_says_so(listed, upstream):
    gateway = listed()
    assert "endpoint" in refusal(gateway.chat(), 503)
    list_in(listed.file, upstream())
    wait_until(lambda: gateway.chat().is_success, "an endpoint")


def test_the_list_outlasts_the_scraper_and_a_publish(listed, upstream):
    mocks = [upstream(), upstream()]
    gateway = listed(*mocks)
    listed.file.unlink()
    gateway.kill_child("scraper")
    gateway.publish(
        discovering("gpus", BASE_URL, {"file": str(listed.file)}, ROUND_ROBIN, max_inflight=9)
    )
    wait_until(lambda: gateway.state_of("gpus")["discovery"]["error"], "the new scraper")
    assert served_by(gateway) == {each.name for each in mocks}


def test_a_published_provider_has_its_endpoints_from_the_first_request(serve, upstream, tmp_path):
    engine, file = upstream(), tmp_path / "engines.txt"
    replace_file(file, f"\ufeff# GPUs\r\n\r\n  {engine.authority}  # the first\r\n")
    gateway = serve(discovering(engine.name, BASE_URL, {"file": str(file)}))
    assert text_of(gateway.chat()) == engine.name


def test_one_endpoint_can_be_drained(listed, upstream):
    one, other = upstream(), upstream()
    gateway = listed(one, other)
    drained = gateway.run("drain", "gpus", "--endpoint", one.authority, "--wait")
    assert f"gpus at {one.authority} is drained" in drained.output
    assert served_by(gateway) == {other.name}
    assert endpoints_of(gateway, "gpus")[one.authority]["drained"]
    assert not gateway.state_of("gpus")["drained"]
    assert "no endpoint" in gateway.run("drain", "gpus", "--endpoint", "x:1", status=1).output
    gateway.run("undrain", "gpus", "--endpoint", one.authority)
    assert served_by(gateway) == {one.name, other.name}


def test_one_failing_endpoint_is_ejected_alone(listed, upstream):
    broken, working = upstream(error(500)), upstream()
    gateway = listed(broken, working)
    assert served_by(gateway) == {working.name}
    healthy = {a: each["healthy"] for a, each in endpoints_of(gateway, "gpus").items()}
    assert healthy == {broken.authority: False, working.authority: True}
    page = gateway.admin.get("/metrics").text
    assert f'endpoint_healthy{{endpoint="{broken.authority}",provider="gpus"}} 0' in page
    assert 'provider_healthy{provider="gpus"} 1' in page


def test_tls_checks_the_name_of_base_url(launch, upstream, pki, tmp_path):
    right, wrong = (upstream(answer(n), tls=pki.server(n)) for n in ("engines.test", "other.test"))
    list_in(file := tmp_path / "engines.txt", right, wrong)
    url = "https://engines.test/v1"
    gateway = launch(discovering("gpus", url, {"file": str(file)}, ca_file=pki.ca_file))
    assert served_by(gateway) == {"engines.test"}
    assert list(endpoints_of(gateway, "gpus", "pending")) == [wrong.authority]


def test_a_stored_response_is_found_at_its_endpoint(listed, upstream):
    mocks = [upstream(lambda call: says("ok", id=fresh("resp_"))(call)) for _ in range(3)]
    gateway = listed(*mocks, **PROVIDERS["responses"])
    name = whole_of("responses", ask(gateway, "responses"))["id"]
    for _ in range(6):
        ask(gateway, "responses", previous_response_id=name).raise_for_status()
    assert sorted(len(each.calls) for each in mocks) == [0, 0, 7]


def test_lines_as_people_write_them():
    text = "GPU-1:8000\n gpu-1:8000 \n10.0.0.2\n[::1]:9\t# spare\ngpu_3:08000"
    assert parse_endpoints(text, 80) == {"gpu-1:8000", "10.0.0.2:80", "[::1]:9", "gpu_3:8000"}


@pytest.mark.parametrize(
    "line", ["http://a:1", "a:0", "a:65536", "a:b", "a:1/v1", "a b", "::1", "[x]:1", "a..b", "é:1"]
)
def test_a_wrong_line_is_named(line):
    with pytest.raises(LookupFailed, match="line 2 "):
        parse_endpoints(f"a:1\n{line}", 80)
