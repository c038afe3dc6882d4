"""The people behind one key: their names, budgets, limits and bill."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

from tests.harness.client import bearer
from tests.harness.cluster import needs_redis
from tests.harness.money import FREE, as_, code_of, each_call, priced, rows_of, statuses
from tests.harness.replies import answer, hang, held, respond
from tests.harness.waiting import wait_until

HEADER = "X-OpenWebUI-User-Email"


def ask(gateway, principal, user, **fields):
    return gateway.chat(headers=as_(principal), user=user, **fields)


def usage_of(gateway, principal, user=None):
    return gateway.get("/v1/usage", headers=as_(principal), params={"user": user}).json()


def bill(gateway, by, **query):
    page = gateway.admin.get(
        "/api/stats/usage", params={"group_by": by, **query}
    ).raise_for_status()
    return {line[by]: line["cost_usd"] for line in page.json()["usage"]}


def test_an_end_user_is_named_by_the_header_or_else_by_the_body(charge, upstream):
    mock = upstream()
    gateway, name = charge({mock: FREE}, end_users={"header": HEADER, "required": True})
    long = "x" * 300
    for headers, fields in (
        ({HEADER: "ann@example.com"}, {"user": "bob"}),
        ({HEADER: ""}, {"user": "Jürgen", "safety_identifier": "cat"}),
        ({}, {"user": None, "safety_identifier": "cat", "metadata": {"user_id": "dan"}}),
        ({}, {"metadata": {"user_id": "dan"}}),
        ({}, {"user": 42}),
        ({HEADER: "J%C3%BCrgen"}, {}),
        ({}, {"user": long + "a"}),
        ({}, {"user": long + "b"}),
    ):
        assert gateway.chat(headers=as_(name) | headers, **fields).is_success
    *short, one, other = (row["end_user"] for row in rows_of(gateway, principal=name))
    assert short == ["ann@example.com", "Jürgen", "cat", "dan", "42", "Jürgen"]
    assert one != other
    assert len(one) == 200
    assert HEADER.lower() not in mock.calls[0].headers
    for fields in ({}, {"user": " "}, {"user": ["ann"]}, {"metadata": "ann"}):
        assert code_of(gateway.chat(headers=as_(name), **fields)) == (400, "end_user_required")
    raw = as_(name) | {HEADER: "Jürgen".encode()}
    assert code_of(gateway.chat(headers=raw, user="ann")) == (400, "invalid_header")
    assert gateway.dry_run(principal=name)["denied"]["status"] == 400


def test_a_burst_stays_within_an_end_users_budget_and_the_principals(charge, upstream):
    end_users = {"budget": {"daily_max_usd": 2, "monthly_max_usd": 50}}
    gateway, name = charge(
        {upstream(): each_call(0.25)}, end_users=end_users, budget={"daily_max_usd": 3}
    )
    with ThreadPoolExecutor(24) as pool:
        assert statuses(pool.map(lambda _: ask(gateway, name, "ann"), range(48)))[200] == 8
    refused = ask(gateway, name, "ann")
    assert code_of(refused) == (402, "budget_exhausted")
    assert "the daily budget of the end user `ann`" in refused.text
    assert (
        gateway.dry_run(principal=name, end_user="ann", prompt_tokens=5)["denied"]["status"] == 402
    )
    assert gateway.dry_run(principal=name, end_user="bob", prompt_tokens=5)["denied"] is None

    # Invented names gain nothing past the principal's own budget.
    assert statuses(ask(gateway, name, f"=user{n}") for n in range(9)) == {200: 4, 402: 5}
    own = usage_of(gateway, name, "ann")
    assert (own["spent_today_usd"], own["spent_month_usd"]) == (2, 2)
    assert [(each["kind"], each["remaining_usd"]) for each in own["budgets"]] == [
        ("end_user", 0),
        ("end_user", 48),
        ("principal", 0),
    ]
    assert usage_of(gateway, name)["spent_today_usd"] == 3
    assert "=user" not in gateway.admin.get("/metrics").text

    listed = gateway.admin.get("/api/stats/budgets").json()["budgets"]
    assert [(each["name"], each["used_ratio"]) for each in listed[:2]] == [(name, 1), ("ann", 1)]
    query = {"principal": name, "group_by": "end_user", "limit": 2, "format": "csv"}
    lines = list(
        csv.DictReader(io.StringIO(gateway.admin.get("/api/stats/usage", params=query).text))
    )
    assert [(line["end_user"][:6], line["cost_usd"]) for line in lines] == [
        ("ann", "2.0"),
        ("'=user", "0.25"),
        ("(the r", "0.75"),
    ]
    assert len(rows_of(gateway, principal=name, end_user="ann")) == 49


def test_each_end_user_has_limits_of_their_own(charge, upstream, gate):
    mock = upstream()
    limits = {"requests_per_minute": 5, "tokens_per_minute": 2000, "concurrent": 2}
    gateway, name = charge(
        {mock: FREE}, end_users={"limits": limits}, limits={"requests_per_minute": 12}
    )
    assert code_of(ask(gateway, name, "ann", model="unknown"))[0] == 404
    answers = [ask(gateway, name, "ann") for _ in range(20)]
    assert statuses(answers) == {200: 5, 429: 15}
    assert answers[0].headers["x-ratelimit-remaining-requests"] == "4"
    assert 50 < int(answers[-1].headers["retry-after"]) <= 60

    wordy = [{"role": "user", "content": "the " * 1990}]
    assert [ask(gateway, name, "bob", messages=wordy).status_code for _ in range(2)] == [200, 429]
    assert ask(
        gateway, name, "bob"
    ).is_success  # The estimate has given way to the 18 that were used.

    mock.script(held(gate))
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(ask, gateway, name, "cat") for _ in range(2)]
        wait_until(lambda: mock.active == 2, "both requests")
        assert code_of(ask(gateway, name, "cat")) == (429, "too_many_concurrent_requests")
        gate.set()
    assert all(each.result().is_success for each in waiting)
    # None of the refusals has used up the principal's own rate.
    assert statuses(ask(gateway, name, "dan") for _ in range(4)) == {200: 3, 429: 1}
    assert [each["kind"] for each in usage_of(gateway, name, "dan")["limits"]] == [
        "end_user",
        "principal",
    ]


def test_spend_outlasts_a_restart_and_a_hold_does_not_outlast_its_worker(
    launch, upstream, tmp_path
):
    mock = upstream()
    principals = {"app": {"end_users": {"budget": {"monthly_max_usd": 2}}}}
    config = priced(tmp_path, {mock: each_call(1)}, principals)
    gateway = launch(config, workers=1)
    key = gateway.admin.post("/admin/keys", json={"principal": "app"}).json()
    gateway.chat(headers=bearer(key["key"]), user="ann")
    gateway.chat(headers=as_("app"))
    mock.script(hang, answer("Hi"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ask, gateway, "app", "ann")
        mock.wait_for_calls(3)
        assert code_of(ask(gateway, "app", "ann")) == (429, "budget_held")
        gateway.kill_child("worker-0")
    assert bill(gateway, "key_id") == {key["id"]: 1, None: 1}
    assert ask(gateway, "app", "ann").is_success

    gateway.process.kill()  # The last row is most likely still in the spool.
    gateway.stop()
    gateway = launch(config, workers=1, data_dir=gateway.data_dir)
    assert [ask(gateway, "app", user).status_code for user in ("ann", "bob")] == [402, 200]
    assert usage_of(gateway, "app", "ann")["spent_today_usd"] == 2
    assert bill(gateway, "end_user") == {"ann": 2, "bob": 1, None: 1}


@needs_redis
def test_a_cluster_shares_end_users_and_sends_each_alert_once(cluster, upstream, tmp_path):
    hook = upstream(respond({}))
    end_users = {"budget": {"daily_max_usd": 3}, "limits": {"requests_per_minute": 4}}
    principals = {"app": {"end_users": end_users}, "solo": {"budget": {"daily_max_usd": 2}}}
    paid, free = upstream(), upstream()
    alerts = {"webhook": hook.url, "budget_at": [0.5, 1]}
    nodes = first, second = cluster.form(
        priced(tmp_path, {paid: each_call(1), free: FREE}, principals, alerts=alerts), 2
    )

    def wait_for_spend(usd, user=None):
        spent = (lambda node=node: usage_of(node, "app", user)["spent_today_usd"] for node in nodes)
        for each in spent:
            wait_until(lambda each=each: each() == usd, f"${usd} on every node")

    for number in range(3):
        assert ask(nodes[number % 2], "app", "ann").is_success
        wait_for_spend(number + 1, "ann")
    assert {ask(node, "app", "ann", model=paid.name).status_code for node in nodes} == {402}
    assert statuses(ask(first, "app", "bob", model=free.name) for _ in range(3)) == {200: 3}
    assert ask(first, "app", "bob").is_success
    wait_for_spend(1, "bob")
    assert ask(second, "app", "bob", model=free.name).status_code == 429
    wait_for_spend(4)
    wait_until(lambda: bill(second, "end_user") == {"ann": 3, "bob": 1}, "the whole bill")

    for count, node in enumerate(nodes, 1):
        assert node.chat(headers=as_("solo")).is_success
        hook.wait_for_calls(count)
    wait_until(lambda: all("has run out" in node.log for node in nodes), "both to see it")
    wait_until(
        lambda: all(
            "2000000000 1" in (node.data_dir / "alerts.json").read_text()
            for node in nodes
            if (node.data_dir / "alerts.json").exists()
        ),
        "both to settle it",
    )
    assert [call.json["step"] for call in hook.calls] == [0.5, 1]

    # Redis loses everything, and the nodes tell it again.
    cluster.redis.kill()
    cluster.wait_for("unreachable")
    assert ask(first, "app", "bob2").is_success
    cluster.redis.start()
    wait_for_spend(1, "bob2")
    wait_for_spend(3, "ann")
