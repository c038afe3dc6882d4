"""Three nodes and a real Redis acting as one gateway."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.client import bearer, refusal, text_of
from tests.harness.cluster import ENV, Redis, needs_redis
from tests.harness.configs import chain
from tests.harness.gateway import replace_file, run
from tests.harness.money import FREE, METERED, as_, bill_of, each_call, priced, rows_of, statuses
from tests.harness.replies import answer, error, respond
from tests.harness.waiting import wait_until

pytestmark = needs_redis


def spread(nodes, count, principal, at_once=6):
    """Each sender keeps a connection to one node."""

    def send(number):
        with nodes[number % len(nodes)].client(headers=as_(principal)) as client:
            body = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}]}
            return [client.post("/v1/chat/completions", json=body) for _ in range(count // at_once)]

    with ThreadPoolExecutor(at_once) as pool:
        return list(itertools.chain(*pool.map(send, range(at_once))))


def test_a_change_at_any_node_is_live_on_all_when_the_call_returns(cluster, upstream, tmp_path):
    a, b = upstream(), upstream()
    config = priced(tmp_path, {a: {}, b: {}}, {"app": {}})
    nodes = first, second, third = cluster.form(config)
    key = json.loads(second.run("keys", "create", "app", "--json").stdout)

    def answers():
        return {text_of(node.chat(headers=bearer(key["key"]))) for node in nodes}

    assert answers() == {a.name}
    third.publish(config | {"frontend_models": {"chat": {"fallback": [b.name, a.name]}}})
    assert answers() == {b.name}
    first.admin.post(f"/admin/providers/{b.name}/drain").raise_for_status()
    assert answers() == {a.name}
    second.admin.delete(f"/admin/providers/{b.name}/drain").raise_for_status()
    assert answers() == {b.name}
    first.admin.post("/admin/snapshots/previous/rollback").raise_for_status()
    assert answers() == {a.name}
    third.admin.delete(f"/admin/keys/{key['id']}").raise_for_status()
    assert {node.chat(headers=bearer(key["key"])).status_code for node in nodes} == {401}

    def write(number):
        return nodes[number % 3].admin.put(f"/admin/aliases/a{number}", json=a.name).json()

    with ThreadPoolExecutor(9) as pool:
        assert sorted(each["version"] for each in pool.map(write, range(9))) == [*range(4, 13)]
    assert all(len(node.admin.get("/admin/aliases").json()) == 9 for node in nodes)
    fleet = second.fleet()
    assert [worker["snapshot_version"] for worker in fleet["workers"]] == [12] * 4
    assert {worker["node"] for worker in fleet["workers"]} == {n["id"] for n in fleet["nodes"]}

    late = cluster.start(chain(upstream())).wait_until_ready()
    assert "only seeds an empty one" in late.log
    assert text_of(late.chat(headers=as_("app"))) == a.name


def test_limits_and_totals_are_the_whole_clusters(cluster, upstream, tmp_path):
    rate = {"limits": {"requests_per_minute": 600}}
    principals = {"even": rate, "lopsided": rate, "payer": {"budget": {"daily_max_usd": 3}}}
    nodes = cluster.form(priced(tmp_path, {upstream(): each_call(0.01)}, principals))
    for principal, called in (("even", nodes), ("lopsided", nodes[1:2])):
        counts = statuses(spread(called, 780, principal))
        assert counts.keys() == {200, 429}
        assert 570 <= counts[200] <= 630

    counts = statuses(spread(nodes, 420, "payer"))
    assert 290 <= counts[200] <= 300 * 1.02 + 6
    for node in nodes:
        wait_until(lambda n=node: n.chat(headers=as_("payer")).status_code == 402, "a 402")

    rows = [row for node in nodes for row in rows_of(node)]
    paid = sum(row["status"] == 200 for row in rows)
    for node in nodes:
        wait_until(lambda n=node: bill_of(n)["requests"] == len(rows), "the others' totals")
        assert bill_of(node)["cost_nanos"] == paid * 10**7

    def overview():
        return nodes[2].admin.get("/api/stats/overview").json()

    wait_until(lambda: overview()["total_requests"] == len(rows), "the others' tallies")
    assert nodes[0].admin.get("/api/stats/policy").json()["allowed"] == paid


def test_waiting_for_a_lease_does_not_repeat_a_failed_attempt(cluster, upstream, tmp_path):
    broken, dear = upstream(error(500)), upstream()
    prices, payer = {broken: FREE, dear: each_call(0.3)}, {"budget": {"daily_max_usd": 1}}
    (node,) = cluster.form(priced(tmp_path, prices, {"payer": payer}, retry={"max_retries": 0}), 1)
    assert text_of(node.chat(headers=as_("payer"))) == dear.name
    assert len(broken.calls) == 1


def test_a_conversation_may_go_on_at_any_node(cluster, upstream, tmp_path):
    stored = respond({"id": "resp_1", "object": "response", "status": "completed", "output": []})
    a, b = upstream(), upstream()
    keeper = upstream(error(500), stored, dialects=["responses"])
    other = upstream(stored, dialects=["responses"])
    config = priced(tmp_path, {a: {}, b: {}, keeper: {}, other: {}}, {"app": {}, "stranger": {}})
    config["pools"] = {"either": {"policy": "round-robin", "members": [a.name, b.name]}}
    config["models"]["affine"] = {"backends": [a.name, b.name]}
    config["frontend_models"]["agent"] = {"fallback": [keeper.name, other.name]}
    nodes = cluster.form(config)

    session = as_("app") | {"x-fastproxy-session": "one"}
    assert len({text_of(node.chat("either", headers=session)) for node in nodes * 3}) == 1
    for prompt in "abcdef":
        served = {text_of(n.chat("affine", prompt=prompt, headers=as_("app"))) for n in nodes}
        assert len(served) == 1

    def respond_at(node, who, **fields):
        body = {"model": "agent", "input": "Hello", **fields}
        return node.post("/v1/responses", json=body, headers=as_(who))

    assert respond_at(nodes[0], "app").json()["id"] == "resp_1"
    respond_at(nodes[1], "app", previous_response_id="resp_1").raise_for_status()
    assert (len(keeper.calls), len(other.calls)) == (1, 2)
    refusal(respond_at(nodes[2], "stranger", previous_response_id="resp_1"), 404)


def test_a_gateway_seeds_a_cluster_with_its_keys_and_its_bill(cluster, launch, upstream, tmp_path):
    alone = launch(priced(tmp_path, {upstream(answer("kept")): METERED}, {"app": {}}))
    key = alone.admin.post("/admin/keys", json={"principal": "app"}).json()["key"]
    text_of(alone.chat(headers=bearer(key)))
    alone.stop()
    seeder = cluster.start(data_dir=alone.data_dir).wait_until_ready()
    seeder.process.terminate()
    seeder.process.wait()
    assert "is not running" in alone.run("keys", "create", "app", status=1).output

    joined = cluster.start().wait_until_ready()
    assert text_of(joined.chat(headers=bearer(key))) == "kept"
    assert bill_of(joined)["requests"] == 2

    another = launch(chain(upstream()))
    another.stop()
    flags = ("--cluster", cluster.redis.url, "--port", 0, "--data-dir", another.data_dir)
    assert "another cluster" in run("serve", *flags, env=ENV, status=1).output


def test_rediss_is_verified(cluster, pki, upstream, tmp_path):
    plain = Redis(tmp_path)
    plain.kill()
    files = ("--tls-cert-file", pki.cert_file, "--tls-key-file", pki.key_file)
    secured = Redis(tmp_path, "--tls-port", str(plain.port), *files, "--tls-auth-clients", "no")
    try:
        url, config = plain.url.replace("redis:", "rediss:"), chain(upstream())
        doubting = cluster.start(config, url=url).wait_until_ready()
        assert doubting.get("/readyz").status_code == 503
        assert doubting.fleet()["cluster"]["state"] == "unreachable"
        trusting = cluster.start(config, url=f"{url}?ssl_ca_certs={pki.ca_file}")
        assert trusting.wait_until_ready().chat().status_code == 200
    finally:
        secured.kill()


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (("--cluster", "redis://127.0.0.1:9"), {}, "FASTPROXY_ADMIN_TOKEN"),
        (("--cluster", "localhost:6379"), ENV, "redis://"),
        (("--cluster", "redis://127.0.0.1:9", "--demo"), ENV, "--demo"),
    ],
)
def test_a_wrong_start_names_its_cause(tmp_path, flags, env, cause):
    file = () if "--demo" in flags else ("-c", replace_file(tmp_path / "c", {"anonymous": True}))
    options = ("--port", 0, "--data-dir", tmp_path / "data", *file)
    assert cause in run("serve", *flags, *options, env=env, status=1).output
