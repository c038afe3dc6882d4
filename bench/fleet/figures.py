"""What a run on the simulated fleet comes to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, quantiles

P90_LIMIT_SECONDS = 3.0


@dataclass(frozen=True)
class Served:
    """One request. Times are simulated seconds since it arrived."""

    first_token: float
    """When the engine made it. A plain call's client sees it only with the whole answer."""
    whole: float
    prompt_tokens: int
    cached_tokens: int
    engine: int


@dataclass(frozen=True)
class Figures:
    cached_share: float
    first_token_mean: float
    first_token_p90: float
    first_token_p99: float
    whole_mean: float

    @classmethod
    def of(cls, served: Sequence[Served]) -> "Figures":
        first_tokens = [each.first_token for each in served]
        percentiles = quantiles(first_tokens, n=100, method="inclusive")
        return cls(
            sum(each.cached_tokens for each in served) / sum(each.prompt_tokens for each in served),
            fmean(first_tokens),
            percentiles[89],
            percentiles[98],
            fmean(each.whole for each in served),
        )

    def over_best_of(self, others: Sequence["Figures"]) -> tuple[float, float, float]:
        """The mean and p99 first token and the whole request, each over the others' lowest."""
        return (
            self.first_token_mean / min(other.first_token_mean for other in others),
            self.first_token_p99 / min(other.first_token_p99 for other in others),
            self.whole_mean / min(other.whole_mean for other in others),
        )


def highest_rate(run: Callable[[float], Figures], low: float, high: float, runs: int) -> float:
    """The highest rate at which p90 stays under the limit, by bisection; 0 if none tried does."""
    found = 0.0
    for _ in range(runs):
        rate = (low * high) ** 0.5
        if run(rate).first_token_p90 < P90_LIMIT_SECONDS:
            found = low = rate
        else:
            high = rate
    return found
