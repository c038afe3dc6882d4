"""The last few minutes in fine steps, from raw rows, since the ledger's totals are hourly."""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from fastproxy.services.times import timestamp
from fastproxy.services.usage.reports import usd
from fastproxy.state.counters import RESULTS
from fastproxy.state.ledger.blocks import newest_rows
from fastproxy.state.row import Row

MOST_ROWS = 20_000
"""The most rows read for one report, since a dashboard polls and control has other work."""
_STEPS = 60


def recent(
    ledger: sqlite3.Connection, filters: dict[str, str], minutes: int, now: float
) -> dict[str, Any]:
    """The series starts no earlier than the oldest row that was read or that the ledger has."""
    step = minutes * 60 // _STEPS
    last = int(now // step)
    first = last - _STEPS + 1
    rows = list(islice(newest_rows(ledger, filters, first * step, now), MOST_ROWS + 1))
    is_truncated = len(rows) > MOST_ROWS
    del rows[MOST_ROWS:]
    if rows and (is_truncated or next(newest_rows(ledger, filters, 0, first * step), None) is None):
        first = int(rows[-1].time // step)

    by_step: dict[int, list[Row]] = defaultdict(list)
    by_model: dict[str | None, list[Row]] = defaultdict(list)
    moved = Counter[str | None]()  # A failed attempt's cost belongs to its own model.
    for row in rows:
        by_step[int(row.time // step)].append(row)
        by_model[row.model].append(row)
        for model, *_, cost in row.other_charges:
            moved[row.model] -= cost or 0
            moved[model] += cost or 0
            by_model.setdefault(model, [])
    results = Counter(row.result for row in rows)
    return {
        "step_seconds": step,
        "truncated": is_truncated,
        "total": _summary(rows),
        "results": {result: results[result] for result in RESULTS},
        "models": [
            {"model": model} | _summary(group, moved[model]) for model, group in by_model.items()
        ],
        "series": [
            {"time": timestamp(number * step)} | _summary(by_step[number])
            for number in range(first, last + 1)
        ],
    }


def _summary(rows: Sequence[Row], other_nanos: int = 0) -> dict[str, Any]:
    latencies = sorted(row.latency_ms for row in rows if row.result != "rejected")
    cache_hits = sum(1 for row in rows if row.cache)
    return {
        "requests": len(rows),
        "errors": len(rows) - len(latencies),
        "failed_attempts": sum(len(row.failed_attempts) for row in rows),
        "cache_hit_rate": round(cache_hits / len(rows), 6) if rows else 0.0,
        "cost_usd": usd(sum(row.cost or 0 for row in rows) + other_nanos),
        "unpriced_requests": sum(row.cost is None or row.lacks_a_price for row in rows),
        "p50_latency_ms": _percentile(latencies, 0.5),
        "p95_latency_ms": _percentile(latencies, 0.95),
    }


def _percentile(ascending: Sequence[float], quantile: float) -> float | None:
    return round(ascending[math.ceil(len(ascending) * quantile) - 1], 2) if ascending else None
