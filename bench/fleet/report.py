"""The table of one case: a row for each contender."""

from collections.abc import Mapping

from rich import box
from rich.table import Table

from bench import command
from bench.fleet.figures import P90_LIMIT_SECONDS
from bench.fleet.gateways import FASTPROXY
from bench.fleet.runs import Outcome

_COLUMNS = (
    *("cached", "first token\nmean", "p90", "p99", "whole\nrequest", "failed"),
    *("outside\nengines, ms", "client lag\nmean/p99 ms", "engine lag\nmean/p99 ms"),
)
_MOST_REASONS = 3


def over_best_other(outcomes: Mapping[str, Outcome]) -> dict[str, float] | None:
    others = [outcome.figures for name, outcome in outcomes.items() if name != FASTPROXY]
    if FASTPROXY not in outcomes or not others:
        return None
    ratios = outcomes[FASTPROXY].figures.over_best_of(others)
    return dict(zip(("first_token_mean", "first_token_p99", "whole_mean"), ratios, strict=True))


def show(title: str, outcomes: Mapping[str, Outcome]) -> None:
    speed = next(iter(outcomes.values())).speed
    command.results.print(f"{title}\nSimulated seconds, {speed:.3g} to a real one", soft_wrap=True)
    command.results.print(_table(outcomes))
    if ratios := over_best_other(outcomes):
        line = "first token {:.2f}x (mean) and {:.2f}x (p99), whole request {:.2f}x"
        command.results.print(f"{FASTPROXY} over the best other: {line.format(*ratios.values())}")
    for name, outcome in outcomes.items():
        for reason, times in list(outcome.failures.items())[:_MOST_REASONS]:
            command.results.print(f"{name} failed {times}, left out of its figures: {reason}")
        warn_of_doubt(name, outcome)
    command.results.print()


def warn_of_doubt(name: str, outcome: Outcome) -> None:
    if outcome.doubt:
        advice = "don't trust its figures; lower --speed, or free the machine"
        command.remarks.print(f"warning: with {name}, {outcome.doubt}: {advice}", style="yellow")


def show_highest_rates(rates: Mapping[str, float], offered: float) -> None:
    command.results.print(f"The highest rate with a p90 first token under {P90_LIMIT_SECONDS:g} s")
    for name, rate in rates.items():
        found = f"{rate:.1f} requests a second, {rate / offered:.2f}x the rate above"
        command.results.print(f"  {name}: {found if rate else 'none of those tried'}")
    command.results.print()


def _table(outcomes: Mapping[str, Outcome]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    grid.add_column(overflow="fold")
    for column in _COLUMNS:
        grid.add_column(column, justify="right", no_wrap=True)
    for name, outcome in outcomes.items():
        figures = outcome.figures
        first_tokens = figures.first_token_mean, figures.first_token_p90, figures.first_token_p99
        lags = outcome.client_lag, outcome.engine_lag
        grid.add_row(
            name + (f", {outcome.nodes} nodes" if outcome.nodes > 1 else ""),
            f"{figures.cached_share:.1%}",
            *(f"{seconds:.3f}" for seconds in first_tokens),
            f"{figures.whole_mean:.2f}",
            str(sum(outcome.failures.values())),
            f"{outcome.transit_mean * 1000:.0f}",
            *(f"{lag.mean * 1000:.0f} / {lag.p99 * 1000:.0f}" for lag in lags),
        )
    return grid
