"""What a row adds to the bill, model by model."""

from collections.abc import Iterator
from typing import Any

from fastproxy.state.row import Row

Amounts = list[int]
"""In the order of `BILL_AMOUNTS`."""


def other_charges(row: Row) -> Iterator[tuple[str, str, Amounts]]:
    """What moves from the row's own model to those of its other attempts."""
    moved = 0
    for model, provider, *tokens, cost in row.other_charges:
        nanos = cost or 0
        moved += nanos
        yield model, provider, [0, 0, *tokens, 0, 0, nanos, nanos * row.project_pays]
    yield row.model or "", row.provider or "", [*[0] * 8, -moved, -moved * row.project_pays]


def own_amounts(rows: list[Row]) -> Amounts:
    errors = prompt = completion = cached = written = estimated = unpriced = 0
    cost = project_cost = 0
    for row in rows:
        errors += row.result == "rejected"
        prompt += row.prompt_tokens
        completion += row.completion_tokens
        cached += row.cached_tokens
        written += row.cache_write_tokens
        estimated += row.usage_estimated
        nanos = row.cost
        unpriced += nanos is None or row.lacks_a_price
        if nanos:
            cost += nanos
            project_cost += nanos if row.project_pays else 0
    tokens = prompt, completion, cached, written
    return [len(rows), errors, *tokens, estimated, unpriced, cost, project_cost]


def add_amounts(lines: dict[Any, Amounts], key: object, amounts: Amounts) -> None:
    line = lines.get(key)
    if line is None:
        lines[key] = amounts.copy()
    else:
        for place, amount in enumerate(amounts):
            line[place] += amount
