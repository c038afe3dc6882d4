"""The answers of the Stats API, from the ledger's totals."""

import sqlite3
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from fastproxy.services.times import timestamp
from fastproxy.services.usage.reports import usd
from fastproxy.state.counters import RESULTS
from fastproxy.state.ledger.sums import read_tallies
from fastproxy.state.ledger.tallies import (
    LATENCY,
    TTFT,
    Tally,
    add_up,
    counts_of,
    percentiles,
    read_bill,
)

_TOP = 20
_PERCENTILES = (50, 95, 99)


@dataclass(frozen=True)
class Selection:
    """The time range and filters of a query."""

    start: int
    end: int
    """`start` and `end` are whole hours."""
    filters: dict[str, str]

    def tallies(self, ledger: sqlite3.Connection, by: str | None) -> dict[Any, Tally]:
        return read_tallies(ledger, by, self.filters, self.start, self.end)

    def total(self, ledger: sqlite3.Connection) -> Tally:
        return self.tallies(ledger, None).get("", {})


def overview(
    ledger: sqlite3.Connection, selection: Selection, periods: tuple[int, int]
) -> dict[str, Any]:
    tally, filters = selection.total(ledger), selection.filters
    requests = tally.get("requests", 0)
    today, month = periods
    costs = {
        line["day"]: line["cost"] for line in read_bill(ledger, ["day"], filters, month, today)
    }
    return {
        "total_requests": requests,
        "cache_hit_rate": _ratio(tally.get("cache:hit", 0), requests),
        "error_count": tally.get("errors", 0),
        "p95_latency_ms": percentiles(tally, LATENCY, [0.95])[0],
        "cost_today": usd(costs.get(today, 0)),
        "cost_month": usd(sum(costs.values())),
    }


def policy(ledger: sqlite3.Connection, selection: Selection) -> dict[str, Any]:
    tally = selection.total(ledger)
    reasons = Counter[str]()
    for cluster, count in counts_of(tally, "error").items():
        reasons[cluster.partition(" ")[2]] += count
    return {result: tally.get(f"result:{result}", 0) for result in RESULTS} | {
        "top_rejection_reasons": [{"reason": r, "count": n} for r, n in reasons.most_common(_TOP)]
    }


def breakdown(ledger: sqlite3.Connection, selection: Selection, by: str) -> list[dict[str, Any]]:
    """A summary for each value of `by`, most expensive first."""
    lines = [
        {by: key or None} | _summary(tally) for key, tally in selection.tallies(ledger, by).items()
    ]
    return sorted(lines, key=lambda line: (-line["cost_usd"], -line["requests"]))


def latency(ledger: sqlite3.Connection, selection: Selection) -> dict[str, Any]:
    total: Tally = {}
    answer = {}
    for by in ("model", "provider"):
        tallies = selection.tallies(ledger, by)
        answer[f"{by}s"] = [
            {by: key} | _timings(tally) for key, tally in sorted(tallies.items()) if key
        ]
    for tally in tallies.values():
        add_up(total, tally)
    return {"overall": _timings(total), **answer}


def quality(ledger: sqlite3.Connection, selection: Selection) -> dict[str, Any]:
    total: Tally = {}
    clusters: list[dict[str, Any]] = []
    failures: list[dict[str, Any]] = []
    for model, tally in selection.tallies(ledger, "model").items():
        add_up(total, tally)
        for cluster, count in counts_of(tally, "error").items():
            status, _, error = cluster.partition(" ")
            clusters.append(
                {"model": model or None, "status": int(status), "error": error, "count": count}
            )
        failures += [
            {"model": model, "error": e, "count": n} for e, n in counts_of(tally, "failure").items()
        ]
    return {
        "stop_reasons": counts_of(total, "stop"),
        "error_clusters": sorted(clusters, key=lambda line: -line["count"])[:_TOP],
        "failed_attempts": sorted(failures, key=lambda line: -line["count"])[:_TOP],
        "estimated_usage_rate": _ratio(
            total.get("estimated_requests", 0), total.get("requests", 0)
        ),
    }


def hourly(ledger: sqlite3.Connection, selection: Selection) -> list[dict[str, Any]]:
    """Traffic and spend by the hour. Hours without a request are left out."""
    hours = sorted(selection.tallies(ledger, "hour").items())
    running_costs = accumulate(tally.get("cost", 0) for _, tally in hours)
    return [
        {
            "hour": timestamp(hour),
            "requests": tally.get("requests", 0),
            "errors": tally.get("errors", 0),
            "cost_usd": usd(tally.get("cost", 0)),
            "cumulative_cost_usd": usd(running_cost),
            "p50_latency_ms": percentiles(tally, LATENCY, [0.5])[0],
            "p95_latency_ms": percentiles(tally, LATENCY, [0.95])[0],
        }
        for (hour, tally), running_cost in zip(hours, running_costs, strict=True)
    ]


def _summary(tally: Tally) -> dict[str, Any]:
    requests = tally.get("requests", 0)
    amounts = ("errors", "failed_attempts", "prompt_tokens", "completion_tokens", "cached_tokens")
    return {
        **_timings(tally),
        **{name: tally.get(name, 0) for name in amounts},
        "cost_usd": usd(tally.get("cost", 0)),
        "unpriced_requests": tally.get("unpriced_requests", 0),
        "error_rate": _ratio(tally.get("errors", 0), requests),
        "fallback_rate": _ratio(tally.get("result:fallback", 0), requests),
        "cache_hit_rate": _ratio(tally.get("cache:hit", 0), requests),
    }


def _timings(tally: Tally) -> dict[str, Any]:
    timings: dict[str, Any] = {"requests": tally.get("requests", 0)}
    for name, histogram in (("latency", LATENCY), ("ttft", TTFT)):
        values = percentiles(tally, histogram, [rank / 100 for rank in _PERCENTILES])
        timings |= {
            f"p{rank}_{name}_ms": value for rank, value in zip(_PERCENTILES, values, strict=True)
        }
    return timings


def _ratio(part: int, whole: int) -> float:
    return round(part / whole, 6) if whole else 0.0
