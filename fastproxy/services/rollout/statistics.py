"""Whether a candidate is clearly worse than the stable side. It reads no clock and no store.

Each measure is a ratio of sums over groups of conversations, so that long conversations do not pass
for much evidence (the delta method, as in Deng, Knoblich and Lu, "Applying the Delta Method in
Metric Analytics", 2018). The candidate's variance is taken about the limit and not about its own
mean, so that a few outliers widen it as much as they move it.

The threshold is Robbins' normal mixture boundary, one-sided, which holds however often one looks
(Waudby-Smith and others, "Time-uniform central limit theory and asymptotic confidence sequences",
2024).
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastproxy.config.prices import NANOS_PER_USD

Sides = NDArray[np.float64]
"""By side, group and measure, a count and a sum. See `state/sides.py`."""

FALSE_ALARMS = 0.005
"""For each measure and step, if the candidate is exactly at its limit."""
_MIXTURE_SCALE = 0.1
"""The boundary is then tightest at about a hundred requests."""


class Limits(NamedTuple):
    min_requests: int
    max_error_increase: float
    max_ttft_ratio: float
    max_cost_ratio: float


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["worse", "undecided", "sound"]
    reason: str


def judge(sides: Sides, limits: Limits) -> Judgement:
    """`sound` means within every limit. Beyond one, but perhaps by chance, is `undecided`."""
    # Each limit as a factor and a term on the stable side's mean.
    bounds = (
        (1, limits.max_error_increase),
        (1, math.log(limits.max_ttft_ratio)),
        (limits.max_cost_ratio, 0),
    )
    requests = sides[:, :, 0, 0].sum(axis=1)
    if requests.min() < limits.min_requests:
        have = f"the candidate has {requests[1]:.0f} and the stable side {requests[0]:.0f}"
        return Judgement("undecided", f"waiting for {limits.min_requests} requests a side; {have}")
    doubt = None
    for measure, (factor, term) in enumerate(bounds):
        stable, candidate = sides[0, :, measure], sides[1, :, measure]
        count = candidate[:, 0].sum()
        if not (count and stable[:, 0].any()):
            continue
        mean, variance = _mean_and_variance(stable)
        excess = candidate[:, 1] - candidate[:, 0] * (factor * mean + term)
        if excess.sum() <= 0:
            continue
        spread = math.sqrt(excess @ excess + (count * factor) ** 2 * variance)
        if excess.sum() > _boundary(count) * spread:
            return Judgement("worse", _in_words(measure, sides, limits))
        doubt = doubt or _in_words(measure, sides, limits)
    if doubt:
        return Judgement("undecided", f"waiting, since this may be chance: {doubt}")
    return Judgement("sound", f"within every limit over {requests[1]:,.0f} requests")


def figures_of(side: Sides) -> dict[str, float | None]:
    """One side's figures. Time to first token is a geometric mean."""
    (requests, failures), (timed, log_ttft), (priced, nanos) = side.sum(axis=0).tolist()
    return {
        "requests": round(requests),
        "failures": round(failures),
        "failure_rate": round(failures / requests, 6) if requests else None,
        "ttft_ms": round(math.exp(log_ttft / timed), 2) if timed else None,
        "cost_per_request_usd": round(nanos / priced) / NANOS_PER_USD if priced else None,
    }


def _mean_and_variance(groups: Sides) -> tuple[float, float]:
    """The variance is that of the mean."""
    counts, sums = groups.T
    mean = sums.sum() / counts.sum()
    residuals, used = sums - counts * mean, np.count_nonzero(counts)
    return mean, residuals @ residuals / counts.sum() ** 2 * used / max(used - 1, 1)


def _boundary(count: float) -> float:
    """In standard errors."""
    mixed = count * _MIXTURE_SCALE
    return math.sqrt(2 * (1 + 1 / mixed) * math.log(1 + math.sqrt(mixed + 1) / (2 * FALSE_ALARMS)))


def _in_words(measure: int, sides: Sides, limits: Limits) -> str:
    name, form, field, limit = (
        ("failures", "{:.1%}", "failure_rate", f"{limits.max_error_increase * 100:g} points more"),
        ("time to first token", "{:,.0f} ms", "ttft_ms", f"{limits.max_ttft_ratio:g} times"),
        ("cost a request", "${:.6f}", "cost_per_request_usd", f"{limits.max_cost_ratio:g} times"),
    )[measure]
    stable, candidate = map(figures_of, sides)
    return (
        f"{name}: {form.format(candidate[field])} against {form.format(stable[field])}, over "
        f"{candidate['requests']:,} and {stable['requests']:,} requests; the limit is {limit}"
    )
