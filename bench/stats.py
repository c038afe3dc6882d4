"""Percentiles, and ratios of measurements taken side by side."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Spread:
    """A median, and the quartiles between which half of the rounds fell."""

    median: float
    low: float
    high: float


def spread(values: Sequence[float]) -> Spread:
    if len(values) == 1:
        return Spread(values[0], values[0], values[0])
    low, median, high = statistics.quantiles(values, n=4, method="inclusive")
    return Spread(median, low, high)


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Spread | None:
    """Divide round by round, so that a slow minute on the machine cancels out.

    Noise can push an added latency to zero or below, and such a round gives no ratio.
    """
    pairs = zip(numerators, denominators, strict=True)
    ratios = [above / below for above, below in pairs if above > 0 and below > 0]
    return spread(ratios) if ratios else None


def percentile(histogram: Mapping[int, int], percent: float) -> int:
    """The nearest-rank percentile of values given as {value: how often}."""
    rank = max(1, math.ceil(sum(histogram.values()) * percent / 100))
    for value in sorted(histogram):
        rank -= histogram[value]
        if rank <= 0:
            return value
    raise ValueError("an empty histogram has no percentiles")
