"""Budgets and the ledger of gateways whose clock is wrong for a while."""

import sqlite3
from contextlib import closing

import pytest

from fastproxy.state.clock import observe
from fastproxy.state.sqlite import read_note
from tests.harness.clocks import NOON, SIXTEEN_MONTHS, Clock
from tests.harness.cluster import ENV, needs_redis
from tests.harness.money import as_, bill_of, each_call, priced, rows_of, statuses
from tests.harness.waiting import wait_until

JUMPS = {"ann": 10, "bob": SIXTEEN_MONTHS, "cat": -10, "dan": -SIXTEEN_MONTHS}
BUDGET = {"budget": {"daily_max_usd": 5, "monthly_max_usd": 12}}
EVER = {"from": "2070-01-01", "to": "2090-01-01"}


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path / "clock")


@pytest.fixture
def config(tmp_path, upstream):
    return priced(tmp_path, {upstream(): each_call(1)}, dict.fromkeys(JUMPS, BUDGET))


def admitted(gateway, name, tries=7):
    counts = statuses(gateway.chat(headers=as_(name)) for _ in range(tries))
    assert counts.keys() <= {200, 402}
    return counts[200]


def room_of_each(gateway):
    return {name: admitted(gateway, name) for name in JUMPS}


def wait_for_trimming(gateway, days):
    """Control trims when it starts, just after noting the time."""

    def has_noted_the_time():
        with closing(sqlite3.connect(gateway.data_dir / "ledger.sqlite")) as ledger:
            return abs(read_note(ledger, "clock", [0])[0] - NOON - days * 86_400) < 1000

    wait_until(has_noted_the_time, "control to read the clock")


@pytest.mark.parametrize("restart", ["never", "while wrong", "when corrected"])
def test_a_corrected_clock_leaves_budgets_right(launch, config, clock, restart):
    gateway = launch(config, env=clock.env)

    def restarted():
        gateway.stop()
        return launch(config, env=clock.env, data_dir=gateway.data_dir)

    for name, days in JUMPS.items():
        clock.show(0)
        assert admitted(gateway, name, 2) == 2
        clock.show(days)
        if restart == "while wrong" and abs(days) == SIXTEEN_MONTHS:
            gateway = restarted()
        assert admitted(gateway, name, 1) == len(rows_of(gateway, limit=1)) == 1
    clock.show(0)
    if restart == "when corrected":
        gateway = restarted()

    # The month's budget runs out on the 27th, and April begins on day 7.
    for day, room in ((0, 2), (1, 5), (2, 2), (3, 0), (7, 5)):
        clock.show(day)
        assert room_of_each(gateway) == dict.fromkeys(JUMPS, room), day


def test_a_jump_deletes_nothing_and_a_long_stop_does_in_the_end(launch, config, clock):
    gateway = launch(config, env=clock.env, workers=1)
    assert admitted(gateway, "ann", 3) == 3

    def kept():
        hours = gateway.admin.get("/api/stats/budget-series").json()["series"]
        totals = sum(hour["requests"] for hour in hours), bill_of(gateway, **EVER)["requests"]
        return len(rows_of(gateway)), *totals

    def trim_on(day):
        clock.show(day)
        gateway.kill_child("control")
        wait_for_trimming(gateway, day)

    trim_on(SIXTEEN_MONTHS)
    assert kept() == (3, 3, 3)
    gateway.stop()
    gateway = launch(config, env=clock.env, workers=1, data_dir=gateway.data_dir)
    assert kept() == (3, 3, 3)

    clock.show(-SIXTEEN_MONTHS)
    assert admitted(gateway, "bob", 1) == 1
    trim_on(0)
    assert kept() == (4, 4, 4)

    trim_on(40)
    assert kept() == (4, 4, 4)
    with closing(sqlite3.connect(gateway.data_dir / "ledger.sqlite")) as ledger, ledger:
        for minute in range(0, 24 * 60, 5):  # A day of running, which a test has no time for.
            observe(ledger, NOON + 40 * 86_400 + minute * 60)
    trim_on(41.02)
    wait_until(lambda: kept() == (0, 0, 4), "old rows to go")


@needs_redis
def test_a_cluster_is_right_again_once_a_nodes_clock_is(cluster, launch, config, tmp_path):
    clocks = right, wrong = [Clock(tmp_path / name) for name in ("right", "wrong")]
    steady, jumpy = (
        launch(config, "--cluster", cluster.redis.url, env=ENV | each.env, workers=1)
        for each in clocks
    )

    def left_for(node, name):
        """Lets each call's lease come back, since a dollar is a large part of these budgets."""
        count = 0
        while (status := node.chat(headers=as_(name)).status_code) != 402:
            assert status in (200, 429)
            count += status == 200
            assert count <= 5
        return count

    for name in ("bob", "dan"):
        assert admitted(steady, name, 1) == admitted(jumpy, name, 1) == 1
        wrong.show(JUMPS[name])
        assert admitted(jumpy, name, 1) == 1
        wrong.show(0)
    wrong.show(SIXTEEN_MONTHS)
    jumpy.kill_child("control")  # It trims the cluster's totals when it starts.
    wait_for_trimming(jumpy, SIXTEEN_MONTHS)
    today = {"from": "2080-03-25", "to": "2080-03-25"}
    wait_until(lambda: bill_of(jumpy, **today)["cost_usd"] == 4, "the totals")
    wrong.show(0)

    assert [left_for(jumpy, "bob"), left_for(steady, "bob")] == [2, 0]
    assert [left_for(steady, "dan"), left_for(jumpy, "dan")] == [2, 0]
    for node in (steady, jumpy):
        wait_until(lambda node=node: bill_of(node, **today)["cost_usd"] == 8, "the totals")
    right.show(1)
    wrong.show(1)
    assert left_for(jumpy, "bob") == 5
