"""The Stats API, `fastproxy stats` and the access log, over traffic whose totals are known."""

import contextlib
import csv
import io
import json
import sqlite3
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger.database import transaction
from fastproxy.state.ledger.writer import LedgerWriter
from fastproxy.state.row import Row
from tests.harness.client import bearer, refusal, text_of
from tests.harness.configs import chain, key_of
from tests.harness.gateway import Gateway
from tests.harness.money import METERED, as_, each_call, metric, priced, rows_of, statuses
from tests.harness.replies import answer, error
from tests.harness.upstream import Upstream
from tests.harness.waiting import in_parallel, wait_until

PROMPT, ANSWER, COMPLAINT = "a private prompt", "a private answer", "a private complaint"
PROVIDER_KEY = "sk-provider-0123456789"
FORMULA, AWKWARD = '=SUM(1,2)&"x"', 'two\nlines, "quoted" é'
BY_KEY = ("models", "providers", "projects", "principals", "tags")
ROUTES = (*BY_KEY, "requests", "usage", "overview", "policy", "latency", "quality", "budget-series")
NANOS = 5 * 81_000 + 2 * 250_000_000


def noon_zone():
    """A time zone where it is about noon, so that no day or month ends during the tests."""
    return f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Nine requests. An answer is 11 tokens in and 7 out: $0.000081 from small, $0.25 from large.

    ada, of the project docs: three plain and two streamed from small.
    bob: one from large after broken failed, one pinned to large, one failure, one unknown name.
    """
    folder = tmp_path_factory.mktemp("stats")
    with contextlib.ExitStack() as cleanup:
        mocks = {}
        for name in ("small", "large", "broken"):
            reply = error(500, COMPLAINT) if name == "broken" else answer(ANSWER)
            mock = Upstream(reply, api_key_env="PROVIDER_KEY")
            mocks[name] = cleanup.enter_context(contextlib.closing(mock))
        config = priced(
            folder,
            {},
            {"ada": {"project": "docs"}, "bob": {}},
            providers={f"{name}-host": mock.provider for name, mock in mocks.items()},
            models={
                name: {"backends": [f"{name}-host"], **price}
                for name, price in zip(mocks, (METERED, each_call(0.25), METERED), strict=True)
            },
            frontend_models={
                "chat": {
                    "rules": [{"stream": True, "targets": ["small"], "tag": "live"}],
                    "fallback": ["small"],
                },
                "sturdy": {"fallback": ["broken", "large"]},
            },
            projects={"docs": {}},
            budgets={"daily_max_usd": 10, "timezone": noon_zone()},
        )
        gateway = Gateway(folder, config, "--access-log", env={"PROVIDER_KEY": PROVIDER_KEY})
        cleanup.callback(gateway.check_log)
        cleanup.callback(gateway.stop)
        gateway.wait_until_ready()

        def ask(name, asked, stream=False, **extra):
            headers = as_(name) | {f"x-fastproxy-{k}": quote(v) for k, v in extra.items()}
            return gateway.chat(asked, prompt=PROMPT, stream=stream, headers=headers)

        gateway.replies = [
            *(ask("ada", "chat", stream) for stream in (False, False, False, True, True)),
            ask("bob", "sturdy", session=FORMULA, tool=AWKWARD),
            ask("bob", "chat", model="large"),
            ask("bob", "broken"),
            ask("bob", "@unknown"),
        ]
        assert [each.status_code for each in gateway.replies] == [200] * 7 + [500, 404]
        yield gateway


def stats(gateway, route, **query):
    response = gateway.admin.get(f"/api/stats/{route}", params=query)
    assert response.status_code == 200, response.text
    return records(response.text) if query.get("format") == "csv" else response.json()


def records(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def pick(lines, *names):
    return [tuple(line[name] for name in names) for line in lines]


def test_each_request_has_its_row(gateway):
    rows = rows_of(gateway)
    assert [row["id"] for row in rows] == [r.headers["x-request-id"] for r in gateway.replies]
    assert pick(rows[2:], "principal", "project", "model", "tag", "result", "real_cost_usd") == [
        ("ada", "docs", "small", None, "allowed", 0.000081),
        *[("ada", "docs", "small", "live", "allowed", 0.000081)] * 2,
        ("bob", None, "large", None, "fallback", 0.25),
        ("bob", None, "large", None, "forced", 0.25),
        ("bob", None, "broken", None, "rejected", 0),
        ("bob", None, None, None, "rejected", 0),
    ]
    assert pick(rows[5]["attempt_trail"], "provider", "status") == [
        ("broken-host", 500),
        ("large-host", 200),
    ]
    assert [n for n, row in enumerate(rows) if row["ttft_ms"]] == [3, 4]

    for filters, expected in (
        ({"principal": "bob", "result": "rejected"}, rows[7:]),
        ({"project": "docs", "tag": ""}, rows[:3]),
        ({"id": rows[1]["id"]}, rows[1:2]),
        ({"status": 404}, rows[8:]),
        ({"route": "rule:0"}, rows[3:5]),
        ({"session": FORMULA, "tool": AWKWARD}, rows[5:6]),
        ({"from": rows[2]["time"], "to": rows[6]["time"]}, rows[2:6]),
        ({"limit": 2, "to": rows[7]["time"]}, rows[5:7]),
        ({"model": "small", "principal": "bob"}, []),
    ):
        assert rows_of(gateway, **filters) == expected, filters


def test_the_headline_figures(gateway):
    overview = stats(gateway, "overview")
    assert overview.pop("p95_latency_ms") > 0
    assert overview == {
        "total_requests": 9,
        "requests_per_minute": 9,
        "cache_hit_rate": 0,
        "error_count": 2,
        "cost_today": 0.500405,
        "cost_month": 0.500405,
        "budget_pressure": pytest.approx(0.0500405),
    }
    assert stats(gateway, "overview", principal="ada")["cost_today"] == 0.000405

    policy = stats(gateway, "policy")
    errors = [row["error"] for row in rows_of(gateway, result="rejected")]
    assert dict(pick(policy.pop("top_rejection_reasons"), "reason", "count")) == dict.fromkeys(
        errors, 1
    )
    labels = {"allowed": 5, "fallback": 1, "forced": 1, "rejected": 2, "cached": 0, "degraded": 0}
    assert policy == labels

    series = stats(gateway, "budget-series")
    assert series["daily_max_usd"] == 10
    assert sum(hour["requests"] for hour in series["series"]) == 9
    assert series["series"][-1]["cumulative_cost_usd"] == 0.500405


def test_figures_by_each_key(gateway):
    def by(key, **query):
        lines = stats(gateway, f"{key}s", **query)[f"{key}s"]
        return pick(lines, key, "requests", "errors", "failed_attempts", "cost_usd")

    ada, bob = (5, 0, 0, 0.000405), (4, 2, 2, 0.5)
    assert by("principal") == [("bob", *bob), ("ada", *ada)]
    assert by("project") == [(None, *bob), ("docs", *ada)]
    assert by("tag") == [(None, 7, 2, 2, 0.500243), ("live", 2, 0, 0, 0.000162)]
    assert by("model")[:2] == [("large", 2, 0, 0, 0.5), ("small", *ada)]
    assert set(by("model")[2:]) == {("broken", 1, 1, 2, 0), (None, 1, 1, 0, 0)}
    assert by("provider", project="docs") == [("small-host", *ada)]
    assert by("model", principal="nobody") == []
    [large] = stats(gateway, "models", model="large")["models"]
    assert pick([large], "fallback_rate", "prompt_tokens", "completion_tokens") == [(0.5, 22, 14)]


def test_latency_and_quality(gateway):
    latency = stats(gateway, "latency")
    slowest = max(row["latency_ms"] for row in rows_of(gateway, status=200))
    assert latency["overall"]["p99_latency_ms"] == pytest.approx(slowest, rel=0.26)
    timed = {
        line["model"]: (bool(line["p50_latency_ms"]), bool(line["p50_ttft_ms"]))
        for line in latency["models"]
    }
    assert timed == {"small": (True, True), "large": (True, False), "broken": (False, False)}

    quality = stats(gateway, "quality")
    assert quality["stop_reasons"] == {"stop": 7}
    clusters = set(pick(quality["error_clusters"], "model", "status", "count"))
    assert clusters == {("broken", 500, 1), (None, 404, 1)}
    assert pick(quality["failed_attempts"], "model", "count") == [("broken", 2)]


def test_the_bill_by_api_and_by_command(gateway):
    bill = stats(gateway, "usage", group_by="principal,tag")
    assert pick(bill["usage"], "principal", "tag", "requests", "prompt_tokens", "cost_nanos") == [
        ("ada", None, 3, 33, 243_000),
        ("ada", "live", 2, 22, 162_000),
        ("bob", None, 4, 22, 500_000_000),
    ]
    assert bill["total"]["cost_nanos"] == NANOS
    exported = stats(gateway, "usage", group_by="principal,tag", format="csv")
    assert [line["cost_usd"] for line in exported] == ["0.000243", "0.000162", "0.5"]

    assert json.loads(gateway.run("stats", "--by", "principal,tag", "--json").stdout) == bill
    assert records(gateway.run("stats", "--by", "principal,tag", "--csv").stdout) == exported
    table = [line.split() for line in gateway.run("stats").stdout.splitlines()]
    assert table[2] == ["large", "2", "0", "22", "14", "0.500000"]
    assert table[-1] == ["total", "9", "2", "77", "49", "0.500405"]
    assert "did you mean" in gateway.run("stats", "--by", "modle", status=1).stderr.lower()


def test_a_callers_text_stays_text_in_csv(gateway):
    exported = stats(gateway, "requests", format="csv")[::-1]
    assert pick(exported, "id", "time") == pick(rows_of(gateway), "id", "time")
    assert pick(exported[5:6], "session", "tool") == [(f"'{FORMULA}", AWKWARD)]
    assert exported[8]["requested_model"] == "'@unknown"
    assert exported[0]["real_cost_usd"] == "0.000081"


def test_a_bad_parameter_is_named(gateway):
    anywhere = ("from=yesterday", "to=2030-13-01", "from=1h&to=2h", "modle=a", "tag=a&tag=b")
    rows_only = ("limit=0", "limit=x", "limit=10001", "status=ok", "result=fine", "format=xml")
    for route, query in (
        *((route, query) for route in ROUTES for query in anywhere),
        *(("requests", query) for query in rows_only),
        ("usage", "group_by=session"),
        ("models", "format=csv"),
    ):
        response, field = gateway.admin.get(f"/api/stats/{route}?{query}"), query.partition("=")[0]
        assert field.replace("_", " ") in refusal(response, 400)
        assert response.json()["error"]["param"] == field
    for route in ROUTES:
        refusal(gateway.admin.get(f"/api/stats/{route}", headers=as_("ada")), 401)
        stats(gateway, route, **{"from": "0001-01-01", "to": "9999-12-31"})


def test_the_access_log_holds_the_rows_and_nothing_holds_a_secret(gateway):
    def logged():
        return [json.loads(line) for line in gateway.log.split("\n")[:-1] if line.startswith("{")]

    wait_until(lambda: len(logged()) >= 9, "the access log")
    assert logged() == rows_of(gateway)
    assert any(name.startswith("ledger") for name in gateway.files_holding(FORMULA))
    for secret in (PROMPT, ANSWER, COMPLAINT, PROVIDER_KEY, key_of("ada"), key_of("bob")):
        assert gateway.files_holding(secret) == []


def test_a_flood_without_a_key_is_counted_and_leaves_no_rows(gateway):
    def spooled():
        return sum(each.stat().st_size for each in DataDir(gateway.data_dir).spool.iterdir())

    before = spooled(), gateway.log
    replies = in_parallel(
        lambda n: gateway.chat(headers=bearer(f"sk-{n}") if n % 2 else {}), range(300)
    )
    assert statuses(replies) == {401: 300}
    wait_until(lambda: metric(gateway, "unauthenticated_total") == 300, "the count")
    assert len(rows_of(gateway)) == metric(gateway, "requests_total") == 9
    assert (spooled(), gateway.log) == before


def test_ranges_over_earlier_days_and_an_export_of_many_pages(launch, upstream, tmp_path):
    # In Tokyo, 14:00 UTC is the day's last hour and 15:00 the next day's first.
    day = datetime.now(UTC).date() - timedelta(days=5)
    after, midnight = day + timedelta(days=1), datetime.fromisoformat(f"{day}T15:00Z").timestamp()

    def past(number, when, date):
        fields = (1, "/v1/chat/completions", "ada", None, None, 200, "allowed", None, 5.0)
        return Row(f"req_{number:04x}", when, date.toordinal(), *fields, cost=1000)

    folder = DataDir(tmp_path / "data")
    folder.create()
    writer = LedgerWriter(folder.ledger, folder.spool)
    with contextlib.closing(writer.connection), transaction(writer.connection):
        writer.add([past(n, midnight - 60, day) for n in range(6000)])
        writer.add([past(6000 + n, midnight + n, after) for n in range(3)])
    config = chain(upstream(), budgets={"timezone": "Asia/Tokyo"})
    gateway = launch(config, data_dir=folder.path, workers=1)
    text_of(gateway.chat())

    for query, expected in (
        ({}, 6004),
        ({"from": "24h"}, 1),
        ({"from": day, "to": day}, 6000),
        ({"from": after, "to": "2d"}, 3),
        ({"from": int(midnight)}, 4),
        ({"from": f"{after}T00:00:00"}, 4),
        ({"from": f"{day}T10:00:00-04:00", "to": f"{day}T16:00:00+01:00"}, 6000),
    ):
        assert stats(gateway, "overview", **query)["total_requests"] == expected, query
        assert len(rows_of(gateway, **query, limit=7)) == min(expected, 7), query
    bill = stats(gateway, "usage", **{"from": day, "to": after})
    assert pick(bill["usage"], "day", "cost_nanos") == [(f"{day}", 6_000_000), (f"{after}", 3000)]
    hours = stats(gateway, "budget-series", to="2d")["series"]
    assert pick(hours, "hour", "cumulative_cost_usd") == [
        (f"{day}T14:00:00Z", 0.006),
        (f"{day}T15:00:00Z", 0.006003),
    ]
    exported = stats(gateway, "requests", format="csv", to="2d")
    assert [line["id"] for line in exported] == [f"req_{n:04x}" for n in reversed(range(6003))]

    gateway.stop()
    assert (
        json.loads(
            gateway.run("stats", "--by", "day", "--from", day, "--to", after, "--json").stdout
        )
        == bill
    )


def test_an_unreadable_ledger_is_an_error_and_not_an_empty_export(launch, upstream):
    gateway = launch(chain(upstream()), workers=1)
    text_of(gateway.chat())
    assert len(rows_of(gateway)) == 1
    with contextlib.closing(sqlite3.connect(DataDir(gateway.data_dir).ledger)) as ledger:
        ledger.execute("PRAGMA user_version = 99")

    for route in ("requests?format=csv", "usage?format=csv", "overview"):
        assert "upgrade fastproxy" in refusal(gateway.admin.get(f"/api/stats/{route}"), 503)
