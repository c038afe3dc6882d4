import os
import subprocess
import sys

import orjson
import pytest

from bench import report, wrk
from bench.command import BenchError
from bench.contenders import CACHE_AWARE, REFERENCE, contender_named
from bench.processes import ProcessTree
from bench.stats import Spread, paired_ratio, percentile
from bench.workloads import Round


def a_round(cpu_seconds: float = 1, median_us: int = 0) -> Round:
    return Round(1000, 1, cpu_seconds, [30_000_000, 50_000_000], 60_000_000, median_us, median_us)


def wrk_output(requests: int, histogram: dict[int, int], **errors: int) -> str:
    summary = {
        "requests": requests,
        "microseconds": requests * 100,
        "histogram": list(histogram.items()),
        "errors": {"connect": 0, "status": 0, **errors},
    }
    return f"Running 1s test\nRequests/sec: 10000.00\n{orjson.dumps(summary).decode()}\n"


def test_ratios_are_taken_round_by_round() -> None:
    # The ratio of the two medians would be 4.
    assert paired_ratio([20, 80, 90], [10, 20, 90]) == Spread(median=2, low=1.5, high=3)


def test_a_round_lost_in_noise_gives_no_ratio() -> None:
    assert paired_ratio([4, 4, -1], [2, 0, 2]) == Spread(2, 2, 2)
    assert paired_ratio([4], [0]) is None


def test_percentiles_are_values_that_occurred() -> None:
    histogram = {900: 1, 10: 98, 50: 1}
    assert [percentile(histogram, percent) for percent in (0, 50, 99, 100)] == [10, 10, 50, 900]


def test_half_the_cpu_is_twice_the_work() -> None:
    ours = report.summarise({"ours": [a_round(0.05)], REFERENCE: [a_round(0.1)]})["ours"]
    assert ours.cpu_us == pytest.approx(50)
    assert ours.work_per_cpu_ratio == Spread(2, 2, 2)
    assert (ours.largest_rss_mb, ours.tree_pss_mb) == (50, 60)


def test_there_is_a_ratio_to_each_policy_of_the_reference() -> None:
    rounds = {"ours": [a_round(1)], REFERENCE: [a_round(2)], CACHE_AWARE: [a_round(4)]}
    ours = report.summarise(rounds)["ours"]
    assert (ours.work_per_cpu_ratio, ours.cache_aware_ratio) == (Spread(2, 2, 2), Spread(4, 4, 4))


def test_there_is_no_ratio_without_the_reference() -> None:
    assert report.summarise({"ours": [a_round()]})["ours"].work_per_cpu_ratio is None


def test_any_contender_can_be_the_reference() -> None:
    costs = {"ours": (1, 30), "older": (3, 60), REFERENCE: (2, 120), report.DIRECT: (1, 20)}
    ours = report.summarise({name: [a_round(*costs[name])] for name in costs}, "older")["ours"]
    assert ours.work_per_cpu_ratio == Spread(3, 3, 3)
    assert ours.added_median.ratio == Spread(0.25, 0.25, 0.25)


def test_each_profile_is_compared_with_the_same_profile_of_the_reference() -> None:
    costs = {"ours plain": 1, "ours large": 2, "older plain": 2, "older large": 8}
    figures = report.summarise({name: [a_round(costs[name])] for name in costs}, "older")
    assert [each.work_per_cpu_ratio.median for each in figures.values()] == [2, 4, 1, 1]


@pytest.mark.parametrize("name", ["nonesuch", "commit:nonesuch", "commit:", "commit:--all"])
def test_an_unknown_contender_is_refused_by_name(name: str) -> None:
    with pytest.raises(BenchError, match=repr(name.removeprefix("commit:"))):
        contender_named(name)


def test_added_latency_is_over_going_straight_to_the_mock() -> None:
    latencies = {report.DIRECT: 20, "ours": 70, REFERENCE: 120}
    figures = report.summarise({name: [a_round(median_us=us)] for name, us in latencies.items()})
    assert figures["ours"].added_median == report.AddedLatency(50, Spread(0.5, 0.5, 0.5))
    assert report.DIRECT not in figures


def test_wrk_errors_are_read() -> None:
    result = wrk.parse(wrk_output(10_000, {}, status=3))
    assert (result.requests, result.seconds, result.errors) == (10_000, 1, {"status": 3})


def test_the_samples_wrk_invents_are_removed() -> None:
    # At a request every 100 µs, wrk adds 350, 250 and 150 for the one that took 450.
    output = wrk_output(10, {50: 8, 150: 2, 250: 1, 350: 1, 450: 1})
    assert wrk.parse(output).latencies_us == {50: 8, 150: 1, 450: 1}


@pytest.mark.parametrize("output", ["", "unable to connect to 127.0.0.1:1\n", wrk_output(0, {})])
def test_a_wrk_run_without_answers_fails(output: str) -> None:
    with pytest.raises(BenchError):
        wrk.parse(output)


def test_a_process_tree_includes_children_and_notices_their_end() -> None:
    with subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=subprocess.PIPE) as child:
        tree = ProcessTree(os.getpid())
        assert child.pid in tree.pids
        assert tree.cpu_seconds() > 0
        assert 1e6 < tree.proportional_bytes() < 1e10
    with pytest.raises(BenchError):
        tree.cpu_seconds()
