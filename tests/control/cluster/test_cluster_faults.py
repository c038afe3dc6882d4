"""A cluster that loses Redis, Redis's contents, or nodes."""

import contextlib
import os
import signal
import threading
from collections import Counter

import httpx

from tests.harness.client import bearer, refusal
from tests.harness.cluster import needs_redis
from tests.harness.configs import chain
from tests.harness.money import FREE, as_, bill_of, each_call, metric, priced, rows_of, statuses
from tests.harness.waiting import wait_until

pytestmark = needs_redis

GENEROUS = {"limits": {"requests_per_minute": 10**5}, "budget": {"monthly_max_usd": 1000}}


class Load:
    """Requests without a pause to the nodes in `up`, as a load balancer would send them."""

    def __init__(self, nodes):
        self.up = list(nodes)
        self.outcomes = Counter()
        self._turn = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send)
        self._thread.start()

    def _send(self):
        while not self._stop.wait(0.005):
            with self._turn:
                for node in self.up:
                    try:
                        self.outcomes[node.chat(headers=as_("busy")).status_code] += 1
                    except httpx.HTTPError as error:
                        self.outcomes[repr(error)] += 1

    def send_to(self, nodes):
        """Returns once each node has been sent a few requests."""
        with self._turn:
            self.up, enough = list(nodes), self.outcomes.total() + 5 * len(nodes)
        wait_until(lambda: self.outcomes.total() >= enough, "more requests")

    def close(self):
        self._stop.set()
        self._thread.join()


def test_no_fault_fails_a_request_or_counts_one_twice(cluster, upstream, tmp_path):
    config = priced(tmp_path, {upstream(): each_call(0.001)}, {"busy": GENEROUS})
    nodes, redis = cluster.form(config), cluster.redis
    with contextlib.closing(Load(nodes)) as load:
        load.send_to(nodes)
        redis.client.save()
        redis.kill()
        cluster.wait_for("unreachable")
        load.send_to(nodes)
        write = nodes[0].admin.put("/admin/roles/new", json={})
        assert "nothing was changed" in refusal(write, 503)
        redis.start()
        cluster.wait_for("joined")

        redis.process.send_signal(signal.SIGSTOP)
        cluster.wait_for("unreachable")
        load.send_to(nodes)
        redis.process.send_signal(signal.SIGCONT)

        redis.client.config_set("maxmemory", 1)
        wait_until(lambda: "memory" in (nodes[0].fleet()["cluster"]["trouble"] or ""), "a warning")
        load.send_to(nodes)
        redis.client.config_set("maxmemory", 0)

        redis.client.flushall()
        cluster.wait_for("lost")
        load.send_to(nodes)
        nodes[1].publish(config, "--force")
        cluster.wait_for("joined")

        nodes[0].kill_child("control")
        load.send_to(nodes[:2])
        os.killpg(nodes[2].process.pid, signal.SIGKILL)
        for index in (2, 0, 1):
            load.send_to(nodes[:index] + nodes[index + 1 :])
            cluster.restart(index)
            load.send_to(nodes)
    assert load.outcomes.keys() == {200}
    served = load.outcomes[200]
    assert sum(len(rows_of(node)) for node in nodes) == served
    for node in nodes:
        wait_until(lambda n=node: bill_of(n)["requests"] == served, "every node's totals")
        assert bill_of(node)["cost_nanos"] == served * 10**6


def test_without_redis_each_node_takes_its_share_even_after_a_restart(cluster, upstream, tmp_path):
    principals = {"paced": {"limits": {"requests_per_minute": 30}}, "payer": {}}
    budgets = {"daily_max_usd": 0.4}
    config = priced(tmp_path, {upstream(): each_call(0.01)}, principals, budgets=budgets)
    free = upstream()
    config["providers"] |= chain(free)["providers"]
    config["models"]["free"] = chain(free)["models"][free.name] | FREE
    nodes = cluster.form(config)

    def admitted(node, principal, count=20):
        model = "free" if principal == "paced" else "chat"
        return statuses(node.chat(model, headers=as_(principal)) for _ in range(count))[200]

    assert admitted(nodes[0], "payer", 10) == 10
    wait_until(lambda: metric(nodes[1], "budget_used_ratio") == 0.25, "news of the spend")
    wait_until(lambda: all(metric(n, "cluster_nodes") == 3 for n in nodes), "the nodes' count")
    cluster.redis.kill()
    cluster.wait_for("unreachable")
    cluster.restart(1)
    assert admitted(nodes[1], "paced") == admitted(nodes[2], "paced") == 10
    assert admitted(nodes[1], "payer") == 10
    assert "its share" in refusal(nodes[1].chat(headers=as_("payer")), 429)


def test_a_forced_publish_restores_keys_and_spend_and_no_revoked_key(cluster, upstream, tmp_path):
    budgets = {"daily_max_usd": 0.3}
    config = priced(tmp_path, {upstream(): each_call(0.01)}, {"payer": {}}, budgets=budgets)
    nodes = first, stale, doomed = cluster.form(config)

    def mint():
        return first.admin.post("/admin/keys", json={"principal": "payer"}).json()

    def status(node, key):
        return node.get("/v1/models", headers=bearer(key["key"])).status_code

    revoked = mint()
    for node in (first, doomed):
        assert statuses(node.chat(headers=as_("payer")) for _ in range(10)) == {200: 10}
    for node in (doomed, stale):
        node.process.terminate()
        node.process.wait()
    later = mint()
    first.admin.delete(f"/admin/keys/{revoked['id']}").raise_for_status()
    wait_until(lambda: bill_of(first)["requests"] == 20, "the stopped node's totals")
    wait_until(lambda: metric(first, "budget_used_ratio") > 0.66, "the stopped node's spend")
    cluster.redis.client.flushall()

    del nodes[2]
    stale = cluster.restart(1)
    cluster.wait_for("lost")
    assert "publish --force" in stale.log
    assert "publish --force" in stale.publish(config, status=1).output
    newcomer = cluster.start({"anonymous": True}).wait_until_ready()
    assert newcomer.get("/readyz").status_code == 503

    stale.publish(config | {"queue": {"max_waiting": 7}}, "--force")
    nodes.append(newcomer)
    cluster.wait_for("joined")
    for node in nodes:
        wait_until(lambda n=node: (status(n, later), status(n, revoked)) == (200, 401), "keys")
        assert node.admin.get("/admin/snapshots/current").json()["config"]["queue"]
    wait_until(lambda: bill_of(newcomer)["cost_nanos"] == 2 * 10**8, "the restored totals")
    assert statuses(newcomer.chat(headers=as_("payer")) for _ in range(15)) == {200: 10, 402: 5}
