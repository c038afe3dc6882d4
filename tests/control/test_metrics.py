"""`/metrics`: Prometheus accepts it, and its figures are those of all workers."""

import json
import re
import subprocess

import pytest

from tests.harness.client import text_of
from tests.harness.configs import chain
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS as MANY
from tests.harness.money import METERED
from tests.harness.replies import error, held, vllm_metrics
from tests.harness.waiting import WAIT_SECONDS, wait_until

AWKWARD = 'a "b" \\n {c="é"},\\'
_LABEL = r'(\w+)="((?:[^"\\]|\\.)*)"'


class Page:
    """One scrape, without a token. `page(name, **labels)` sums the samples that have those."""

    def __init__(self, gateway):
        response = gateway.admin.get("/metrics", headers={"authorization": ""}).raise_for_status()
        self.text, self.samples = response.text, []
        for line in self.text.splitlines():
            if line and not line.startswith("#"):
                sample = re.fullmatch(rf"fastproxy_(\w+)(\{{(?:{_LABEL},?)*\}})? (\S+)", line)
                assert sample, line
                pairs = re.findall(_LABEL, sample[2] or "")
                labels = {name: json.loads(f'"{value}"') for name, value in pairs}
                self.samples.append((sample[1], labels, float(sample[5])))

    def __call__(self, name, **wanted):
        found = [
            v for n, labels, v in self.samples if n == name and wanted.items() <= labels.items()
        ]
        return sum(found) if found else None


@pytest.fixture
def busy(launch, upstream, gate):
    """A gateway with a sample in every family, with its failing upstream and its engine.

    A model with an awkward name answered twenty requests, half of them streams, some after a
    failure. One was refused, one is open at the engine, and one is queued for it.
    """
    broken, good = upstream(error(500)), upstream()
    engine = upstream(held(gate), max_inflight=1)
    engine.pages["/metrics"] = vllm_metrics(running=0)
    config = chain(broken, good, engine, budgets={"monthly_max_usd": 1})
    config["models"][AWKWARD] = config["models"].pop(good.name)
    for model in config["models"].values():
        model |= METERED
    config["frontend_models"] = {"chat": {"fallback": [broken.name, AWKWARD]}}
    gateway = launch(config)
    for number in range(MANY):
        text_of(gateway.chat(stream=bool(number % 2)))
    assert gateway.chat("unknown").status_code == 404
    gateway.begin(model=engine.name)
    engine.wait_for_calls()
    gateway.begin(model=engine.name)
    gateway.wait_for_queue(1)
    engine.pages["/metrics"] = vllm_metrics(running=3, waiting=2)
    gateway.wait_for(engine.name, running=3)
    return gateway, broken, engine


def test_every_family_has_the_figures_of_all_workers(busy):
    gateway, broken, engine = busy
    page, model = Page(gateway), {"model": AWKWARD}

    assert page("requests_total", **model) == MANY
    assert page("requests_total", result="fallback") == len(broken.calls)
    assert page("requests_total", result="rejected", model="") == 1
    assert page("requests_total") == MANY + 1
    assert [page("responses_total", status=code) for code in ("200", "404")] == [MANY, 1]
    assert page("tokens_total", kind="prompt", **model) == 11 * MANY
    assert page("tokens_total", kind="completion", **model) == 7 * MANY
    assert page("cost_usd_total", **model) == pytest.approx(0.000081 * MANY)
    assert page("budget_used_ratio") == pytest.approx(0.000081 * MANY)
    assert page("failed_attempts_total", model=broken.name) == len(broken.calls) > 0
    assert page("retries_total") == len(broken.calls)
    for name, count in (("request_duration", MANY), ("time_to_first_token", MANY / 2)):
        assert page(f"{name}_seconds_count", **model) == count
        assert page(f"{name}_seconds_bucket", le="+Inf", **model) == count
    rows = gateway.admin.get("/api/stats/requests?status=200").json()["requests"]
    seconds = sum(row["latency_ms"] for row in rows) / 1000
    assert page("request_duration_seconds_sum") == pytest.approx(seconds, abs=0.0001)

    assert (page("open_requests"), page("queued_requests")) == (2, 1)
    of_engine = ("provider_inflight", "provider_healthy", "engine_running", "engine_waiting")
    assert [page(name, provider=engine.name) for name in of_engine] == [1, 1, 3, 2]
    assert page("provider_load", provider=engine.name) >= 4
    assert [page("snapshot_version", worker=worker) for worker in "01"] == [1, 1]
    assert 0 <= page("ledger_lag_seconds") < WAIT_SECONDS
    for name in ("cache_requests", "unauthenticated", "ledger_write_failures", "ledger_rows_lost"):
        assert page(f"{name}_total") == 0

    gateway.hang_up()
    wait_until(lambda: Page(gateway)("open_requests") == 0, "the clients to be missed")
    gateway.kill_child("worker-0")
    assert Page(gateway)("requests_total", **model) == MANY


@pytest.mark.needs("promtool")
def test_promtool_finds_nothing_wrong(busy, launch):
    for gateway in (busy[0], launch(workers=1)):
        result = subprocess.run(
            ["promtool", "check", "metrics"],
            input=Page(gateway).text,
            capture_output=True,
            text=True,
            timeout=WAIT_SECONDS,
            check=False,
        )
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
