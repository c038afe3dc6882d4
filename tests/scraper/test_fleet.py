"""The scraper, health, draining and the admin port."""

import os
import signal

from tests.harness.client import bearer, receive_status, refusal, text_of
from tests.harness.configs import callers, chain, key_of, spilling
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import answer, error, hang, held, respond, vllm_metrics
from tests.harness.waiting import in_parallel, wait_until

BRISK = ("--engine-scrape-interval", 0.1, "--health-interval", 0.1)


def served_by(gateway):
    return {text_of(gateway.chat()) for _ in range(ENOUGH_FOR_BOTH_WORKERS)}


def asked(mock, path):
    return sum(call.path == path for call in mock.gets)


def test_five_failures_eject_a_provider_for_a_while(launch, upstream):
    a, b = upstream(error(400)), upstream()
    gateway = launch(chain(a, b), *BRISK)
    assert {gateway.chat().status_code for _ in range(6)} == {400}
    a.script(*[error(500)] * 4, answer("a"), *[error(500)] * 5, answer("a"))
    assert [text_of(gateway.chat()) for _ in range(9)] == [b.name] * 4 + ["a"] + [b.name] * 4
    assert gateway.state_of(a.name)["healthy"]

    assert text_of(gateway.chat()) == b.name

    assert 0 < gateway.state_of(a.name)["ejected_seconds"] <= 5
    probes = len(a.gets)
    wait_until(lambda: len(a.gets) > probes + 1, "a probe to pass")
    assert text_of(gateway.chat()) == b.name
    assert text_of(gateway.chat(a.name)) == "a"  # Nothing else is left.
    gateway.wait_for(a.name, healthy=True)
    assert served_by(gateway) == {"a"}


def test_a_failing_probe_sends_a_provider_last_and_recovery_finds_its_engine(launch, upstream):
    a, b = upstream(local=True), upstream()
    a.pages = {"/health": error(503), "/metrics": error(503)}
    gateway = launch(chain(a, b), *BRISK)

    gateway.wait_for(a.name, healthy=False, state="detecting")
    assert served_by(gateway) == {b.name}
    assert gateway.dry_run()["chain"] == [b.name, a.name]
    assert gateway.dry_run(live=False)["chain"] == [a.name, b.name]
    assert asked(a, "/metrics") == 1

    a.pages = {"/health": respond({}), "/metrics": vllm_metrics(0)}
    gateway.wait_for(a.name, healthy=True, state="active")
    assert served_by(gateway) == {a.name}


def test_without_the_scraper_own_counts_decide_until_it_is_back(launch, upstream):
    local, cloud = upstream(), upstream()
    local.pages["/metrics"] = vllm_metrics(7)
    gateway = launch(spilling(local, cloud, 2), *BRISK)
    wait_until(lambda: text_of(gateway.chat()) == cloud.name, "requests to spill")

    os.kill(gateway.info["children"]["scraper"], signal.SIGSTOP)
    gateway.wait_for(local.name, state="stale", running=7, load=0)
    assert served_by(gateway) == {local.name}

    local.pages["/metrics"] = vllm_metrics(9)
    gateway.kill_child("scraper")
    gateway.wait_for(local.name, state="active", load=9)
    wait_until(lambda: text_of(gateway.chat()) == cloud.name, "requests to spill again")


def test_a_slow_provider_delays_no_other(launch, upstream):
    slow, quick = upstream(local=True), upstream()
    slow.pages["/metrics"], quick.pages["/metrics"] = hang, vllm_metrics(0)
    launch(chain(slow, quick), *BRISK)
    question = wait_until(lambda: slow.gets, "the first question")[0]
    before = asked(quick, "/metrics")

    wait_until(lambda: asked(quick, "/metrics") >= before + 3, "three more readings")

    assert not question.connection.closed_by_peer.is_set()


def test_a_new_address_starts_detection_again(serve, upstream):
    old, plain, engine = upstream(), upstream(), upstream()
    old.pages["/metrics"], engine.pages["/metrics"] = vllm_metrics(7), vllm_metrics(3)
    engine.pages["/v1/models"] = respond({"data": [{"id": "any", "max_model_len": 4096}]})

    def moved_to(mock):
        return serve(chain(old, providers={old.name: mock.provider}))

    moved_to(old).wait_for(old.name, state="active", load=7)
    moved_to(plain).wait_for(old.name, state="detecting", running=None, load=0)
    wait_until(lambda: asked(plain, "/metrics"), "the new address to be asked")
    gateway = moved_to(engine)
    gateway.wait_for(old.name, state="active", load=3)
    wait_until(lambda: gateway.get("/v1/models/chat").json()["max_model_len"] == 4096, "a window")


def test_drain_waits_for_open_requests_and_outlasts_a_publish_and_a_restart(launch, upstream, gate):
    a, b = upstream(held(gate)), upstream()
    gateway = launch(chain(a, b))
    open_request = gateway.begin()
    a.wait_for_calls()

    def drain():
        output = gateway.run("drain", a.name, "--wait").stdout
        assert gate.is_set()
        assert "Open requests: 0" in output

    def meanwhile():
        gateway.wait_for(a.name, drained=True, inflight=1)
        gateway.reload(chain(a, b, aliases={"other": b.name}))
        assert served_by(gateway) == {b.name}
        assert "drained" in refusal(gateway.chat(a.name), 503)
        gate.set()

    in_parallel(lambda step: step(), [meanwhile, drain])
    assert receive_status(open_request) == 200

    gateway.stop()
    gateway = launch(data_dir=gateway.data_dir)
    assert served_by(gateway) == {b.name}
    gateway.run("undrain", a.name)
    assert served_by(gateway) == {"held"}
    assert "nowhere" in refusal(gateway.admin.post("/admin/providers/nowhere/drain"), 404)


def test_workers_serve_without_the_control_process(launch, upstream):
    a = upstream()
    gateway = launch(chain(a))
    workers = gateway.fleet()["workers"]

    os.kill(gateway.info["children"]["control"], signal.SIGSTOP)
    assert served_by(gateway) == {a.name}
    gateway.kill_child("control")
    assert served_by(gateway) == {a.name}

    assert [each["pid"] for each in gateway.fleet()["workers"]] == [w["pid"] for w in workers]


def test_only_the_admin_token_opens_the_admin_port(serve, upstream, tmp_path):
    a = upstream()
    gateway = serve(chain(a, **callers(tmp_path, ci={})))
    routes = [
        ("GET", "/admin/fleet"),
        ("GET", "/openapi.json"),
        ("POST", "/admin/routing/dry-run"),
        ("POST", f"/admin/providers/{a.name}/drain"),
    ]
    for method, path in routes:
        for headers in ({}, bearer(gateway.admin_token[:-1]), bearer(key_of("ci"))):
            response = gateway.http.request(
                method, gateway.info["admin_url"] + path, headers=headers
            )
            assert "admin token" in refusal(response, 401)

    assert not gateway.state_of(a.name)["drained"]
    assert gateway.chat(headers=bearer(gateway.admin_token)).status_code == 401
    assert (gateway.data_dir / "admin-token").stat().st_mode & 0o077 == 0


def test_a_token_in_the_environment_replaces_the_generated_one(launch, upstream):
    first = launch(chain(upstream()))
    generated, chosen = first.admin_token, "chosen-0123456789abcdef"
    first.stop()

    gateway = launch(data_dir=first.data_dir, env={"FASTPROXY_ADMIN_TOKEN": chosen})

    assert gateway.admin.get("/admin/fleet", headers=bearer(chosen)).status_code == 200
    assert gateway.admin.get("/admin/fleet", headers=bearer(generated)).status_code == 401
    assert gateway.files_holding(chosen) == []
