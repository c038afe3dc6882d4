"""Shadow requests beside their originals, pair by pair."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from statistics import fmean, median
from typing import Any, NamedTuple

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.services.usage.recent import MOST_ROWS
from fastproxy.state.ledger.blocks import newest_rows
from fastproxy.state.row import SHADOW, Row


class _Outcome(NamedTuple):
    has_failed: bool
    latency_ms: float
    ttft_ms: float | None
    prompt_tokens: int
    completion_tokens: int
    cost: int | None


def compare_shadows(
    ledger: sqlite3.Connection, filters: dict[str, str], start: float, end: float
) -> dict[str, Any]:
    rows = list(islice(newest_rows(ledger, filters | {"route": SHADOW}, start, end), MOST_ROWS + 1))
    groups = defaultdict(list)
    for row in rows[:MOST_ROWS]:
        if row.original is not None and row.error != "shadow_dropped":
            pair = _Outcome(*row.original[2:]), _outcome_of(row)
            groups[row.requested_model, row.original[1], row.model].append(pair)
    return {
        "truncated": len(rows) > MOST_ROWS,
        "shadows": [
            {"requested_model": asked, "model": model, "target": target} | _compared(pairs)
            for (asked, model, target), pairs in groups.items()
        ],
    }


def _outcome_of(row: Row) -> _Outcome:
    tokens = row.prompt_tokens, row.completion_tokens
    return _Outcome(row.error is not None, row.latency_ms, row.ttft_ms, *tokens, row.cost)


def _compared(pairs: Sequence[tuple[_Outcome, _Outcome]]) -> dict[str, Any]:
    """All but failures are over the pairs in which both answered, so that like meets like."""
    answered = [pair for pair in pairs if not (pair[0].has_failed or pair[1].has_failed)]
    answer: dict[str, Any] = {"pairs": len(pairs), "both_answered": len(answered)}
    for side, name in enumerate(("primary", "shadow")):
        failures = sum(pair[side].has_failed for pair in pairs)
        outcomes = [pair[side] for pair in answered]
        cost = _over(fmean, [each.cost for each in outcomes])
        answer[name] = {
            "failures": failures,
            "failure_rate": round(failures / len(pairs), 6),
            "p50_latency_ms": _over(median, [each.latency_ms for each in outcomes]),
            "p50_ttft_ms": _over(median, [each.ttft_ms for each in outcomes]),
            "prompt_tokens": _over(fmean, [each.prompt_tokens for each in outcomes]),
            "completion_tokens": _over(fmean, [each.completion_tokens for each in outcomes]),
            "cost_per_request_usd": cost and round(cost) / NANOS_PER_USD,
        }
    ratios = [shadow.latency_ms / primary.latency_ms for primary, shadow in answered]
    return answer | {"p50_latency_ratio": _over(median, ratios)}


def _over(average: Any, values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(average(known), 3) if known else None
