"""Real gateways before simulated engines, on a trace or on seeded traffic."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from bench import command, install, redis_server, smg
from bench.command import BenchError
from bench.fleet import figures, report, runs
from bench.fleet.gateways import DEFAULTS, Gateway, gateway_named
from bench.fleet.traces import Request, at_rate, read_trace
from bench.fleet.traffic import KINDS, LOADS

_REQUESTS_PER_ENGINE = 300
_MOST_ENGINES = 1024
_LOWEST_MULTIPLE, _HIGHEST_MULTIPLE = 0.4, 2.0


@dataclass(frozen=True)
class _Case:
    title: str
    setting: dict[str, object]
    requests: Sequence[Request]
    slowdowns: Sequence[float]


def _fleet_sizes(listed: str) -> list[int]:
    sizes = [int(size) if size.strip().isdecimal() else 0 for size in listed.split(",")]
    if not all(1 <= size <= _MOST_ENGINES for size in sizes):
        raise BenchError(f"--engines takes numbers from 1 to {_MOST_ENGINES}, such as 2,8,64")
    return sizes


def _trace_cases(path: Path, rate: float, size: int | None, fleets: list[int]) -> list[_Case]:
    requests = at_rate(read_trace(path)[:size], rate)
    if not requests[-1].seconds:
        raise BenchError(f"the requests taken from {path} all arrive at once; take more")
    return [
        _Case(
            f"{path.name} at {rate:g}x its rate",
            {"trace": path.name, "rate": rate},
            requests,
            [1] * engines,
        )
        for engines in fleets
    ]


def _traffic_cases(
    kinds: list[str], loads: list[str], size: int | None, fleets: list[int], seed: int
) -> Iterator[_Case]:
    for name, load, engines in product(kinds, loads, fleets):
        kind = KINDS[name]
        yield _Case(
            f"{kind.description}, {load} load",
            {"traffic": name, "load": load},
            kind.make(engines, LOADS[load], size or _REQUESTS_PER_ENGINE * engines, seed),
            kind.fleet(engines),
        )


def _measure(
    gateway: Gateway, case: _Case, speed: float | None, nodes: int, seed: int
) -> runs.Outcome:
    rate = runs.rate_of(case.requests)
    command.remarks.print(f"{gateway.name}: {len(case.requests)} requests, {rate:.1f} a second")
    nodes = nodes if gateway.is_ours else 1
    done = runs.run(gateway, case.requests, case.slowdowns, speed=speed, nodes=nodes, seed=seed)
    return done.outcome


def _highest_rate(
    measure: Callable[[Gateway, _Case], runs.Outcome], gateway: Gateway, case: _Case, steps: int
) -> float:
    offered = runs.rate_of(case.requests)

    def figures_at(rate: float) -> figures.Figures:
        outcome = measure(gateway, replace(case, requests=at_rate(case.requests, rate / offered)))
        report.warn_of_doubt(gateway.name, outcome)
        if outcome.failures:  # Or refusing requests would be a way to keep up.
            return replace(outcome.figures, first_token_p90=math.inf)
        return outcome.figures

    low, high = offered * _LOWEST_MULTIPLE, offered * _HIGHEST_MULTIPLE
    return figures.highest_rate(figures_at, low, high, steps)


def main(
    trace: Annotated[Path | None, typer.Option(help="A file in Mooncake's form.")] = None,
    rate: Annotated[float, typer.Option(min=0.01, help="Times the trace's own.")] = 3.5,
    traffic: Annotated[
        str | None, typer.Option(help=f"Instead of a trace: all, or some of {', '.join(KINDS)}.")
    ] = None,
    loads: Annotated[str, typer.Option(help="Of the traffic.")] = ",".join(LOADS),
    engines: Annotated[str, typer.Option(help="Fleet sizes, such as 2,8,64.")] = "8",
    requests: Annotated[
        int | None,
        typer.Option(
            min=2, help=f"By default the whole trace, or {_REQUESTS_PER_ENGINE} for each engine."
        ),
    ] = None,
    seed: int = 1,
    contenders: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(DEFAULTS),
    speed: Annotated[
        float | None,
        typer.Option(
            min=0.01,
            help=f"Simulated seconds to a real one. By default {runs.SPEED}, or as many as keep "
            f"to {runs.MOST_REAL_RATE} requests a real second.",
        ),
    ] = None,
    nodes: Annotated[
        int, typer.Option(min=1, max=16, help="Run fastproxy and its commits as a cluster.")
    ] = 1,
    highest_rate: Annotated[
        bool,
        typer.Option(
            help=f"Also search from {_LOWEST_MULTIPLE:g} to {_HIGHEST_MULTIPLE:g} times the rate "
            f"for the highest with a p90 first token under {figures.P90_LIMIT_SECONDS:g} s."
        ),
    ] = False,
    search_runs: Annotated[int, typer.Option(min=1, help="Of that search, for each.")] = 5,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Compare where real gateways place requests on a fleet of simulated engines.

    The gateways' own delays, and fastproxy's timers, stay in real time, so --speed stretches them.
    SMG's timers are scaled to keep their length in simulated time.
    """
    fleets = _fleet_sizes(engines)
    cases: Iterator[_Case]
    if trace and not traffic:
        cases = iter(_trace_cases(trace, rate, requests, fleets))
    elif traffic and not trace:
        kinds = list(KINDS) if traffic == "all" else command.choose("traffic", traffic, list(KINDS))
        chosen_loads = command.choose("load", loads, list(LOADS))
        cases = _traffic_cases(kinds, chosen_loads, requests, fleets, seed)
    else:
        raise BenchError("give either --trace or --traffic")
    if nodes > 1:
        redis_server.check_installed()
    command.check_writable(json)
    named = (gateway_named(name.strip()) for name in contenders.split(","))
    gateways = {gateway.name: gateway for gateway in named}

    measure = partial(_measure, speed=speed, nodes=nodes, seed=seed)
    saved: list[dict[str, Any]] = []
    for case in cases:
        size, offered = len(case.requests), runs.rate_of(case.requests)
        outcomes = {name: measure(gateway, case) for name, gateway in gateways.items()}
        report.show(f"{case.title}: {size:,} requests, {len(case.slowdowns)} engines", outcomes)
        entry = case.setting | {
            "engines": len(case.slowdowns),
            "requests": size,
            "requests_per_second": offered,
            "contenders": outcomes,
            "doubts": {name: each.doubt for name, each in outcomes.items() if each.doubt},
            "over_best_other": report.over_best_other(outcomes),
        }
        if highest_rate:
            entry["highest_rates"] = rates = {
                name: _highest_rate(measure, gateway, case, search_runs)
                for name, gateway in gateways.items()
            }
            report.show_highest_rates(rates, offered)
        saved.append(entry)
        # After every case, so that a failure late in a long run loses little.
        setting = {"seed": seed, "peers": install.REQUIREMENTS, "smg_tuned": smg.TUNED}
        command.write_json(json, {**setting, "cases": saved})


if __name__ == "__main__":
    command.run(main)
