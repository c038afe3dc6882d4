"""What a row adds to the bill, model by model."""

from collections.abc import Iterator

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


def own_amounts(row: Row) -> Amounts:
    cost = row.cost or 0
    return [
        *(1, row.result == "rejected", row.prompt_tokens, row.completion_tokens),
        *(
            row.cached_tokens,
            row.cache_write_tokens,
            row.usage_estimated,
            row.cost is None or row.lacks_a_price,
        ),
        *(cost, cost * row.project_pays),
    ]
