"""Step 4 of `auto`: models in order of expected cost."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Final

from fastproxy.config.prices import NO_THRESHOLD, Extras, Price
from fastproxy.routing.catalog import Model

_ORDERS_KEPT: Final = 256


class CostOrders:
    """Sorts models by expected cost, and caches the results.

    Without fees per request, the order depends only on the ratio of output to input. Each order is
    kept with the range of ratios for which it holds: sorting 50 models takes 7 µs, and finding
    their order 0.5.
    """

    def __init__(self, priced: Sequence[tuple[Model, Price]], unpriced: list[Model]) -> None:
        """Both lists come in tie-breaking order. A model may have several prices."""
        self._owners = [model for model, _ in priced]
        self._rates = [(p.input or 0, p.output or 0, p.per_request) for _, p in priced]
        self._unpriced = unpriced
        self._prices = [price for _, price in priced]
        self.has_extras = any(price.has_extras for price in self._prices)
        thresholds = [-1 if price.set_tier else price.threshold for price in self._prices]
        self.threshold = min(thresholds, default=NO_THRESHOLD)
        """The longest prompt for which `cheapest_first` and `dearest` hold, without extras."""
        self._has_fees = any(price.per_request for _, price in priced)
        self._starts: list[float] = []
        self._ends_and_orders: list[tuple[float, list[Model]]] = []
        self.dearest: tuple[int, ...] | None = None
        """The highest input, output and per-request prices. None if a model has no price."""
        if priced and not unpriced:
            self.dearest = tuple(map(max, zip(*self._rates, strict=True)))

    def cheapest_first(self, prompt_tokens: int, output_tokens: int) -> list[Model]:
        """The models by expected cost, in a new list that the caller may change."""
        if self._has_fees or not prompt_tokens:
            return self._models(self._places(prompt_tokens, output_tokens))
        ratio = output_tokens / prompt_tokens
        after = bisect_right(self._starts, ratio)
        if after:
            end, order = self._ends_and_orders[after - 1]
            if ratio <= end:
                return order.copy()
        places = self._places(prompt_tokens, output_tokens)
        order = self._models(places)
        if len(self._starts) < _ORDERS_KEPT:
            start, end = self._range(places, ratio)
            self._starts.insert(after, start)
            self._ends_and_orders.insert(after, (end, order.copy()))
        return order

    def by_whole_cost(
        self, prompt_tokens: int, output_tokens: int, extras: Extras | None
    ) -> list[Model]:
        costs = [price.cost(prompt_tokens, output_tokens, extras) or 0 for price in self._prices]
        return self._models(sorted(range(len(costs)), key=costs.__getitem__))

    def _places(self, prompt_tokens: int, output_tokens: int) -> list[int]:
        costs = [prompt_tokens * a + output_tokens * b + fee for a, b, fee in self._rates]
        return sorted(range(len(costs)), key=costs.__getitem__)

    def _models(self, places: list[int]) -> list[Model]:
        return [*dict.fromkeys(map(self._owners.__getitem__, places)), *self._unpriced]

    def _range(self, places: list[int], ratio: float) -> tuple[float, float]:
        """The range of ratios around `ratio` in which no two neighbouring models swap places."""
        low, high = -math.inf, math.inf
        for (a, b, _), (next_a, next_b, _) in pairwise(self._rates[at] for at in places):
            if b < next_b:
                low = max(low, (next_a - a) / (b - next_b))
            elif b > next_b:
                high = min(high, (next_a - a) / (b - next_b))
        if low < ratio < high:
            return math.nextafter(low, ratio), math.nextafter(high, ratio)
        return ratio, ratio  # A tie, which is broken differently on either side.
