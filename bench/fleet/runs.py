"""One run: fresh engines, a fresh gateway, and the requests sent through it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import uvloop

from bench.fleet.figures import Figures
from bench.fleet.gateways import Gateway, serving_gateway
from bench.fleet.replay import Replayed, replay
from bench.fleet.server import NO_STALLS, Fleet, Stalls, serving_fleet
from bench.fleet.traces import Request
from bench.processes import Server

SPEED = 10
MOST_REAL_RATE = 250
"""Requests a real second that two cores carry, with the gateway, without running late."""

_MOST_LAG_SHARE = 0.05
_MOST_TRANSIT_SHARE = 0.25

Scenario = Callable[[Fleet, list[Server]], Awaitable[object]]


@dataclass(frozen=True)
class Lag:
    """How late something ran, in simulated seconds."""

    mean: float
    p99: float

    @classmethod
    def of(cls, lags: Sequence[float]) -> "Lag":
        return cls(fmean(lags), sorted(lags)[len(lags) * 99 // 100])


@dataclass(frozen=True)
class Outcome:
    figures: Figures
    """Of the requests that were served."""
    failures: dict[str, int]
    """Counts, by reason."""
    speed: float
    nodes: int
    client_lag: Lag
    engine_lag: Lag
    transit_mean: float
    """The first token's time outside the engine. It is real time, so speed magnifies it."""

    @property
    def doubt(self) -> str | None:
        """Why the figures can't be trusted, if they can't."""
        first_token = self.figures.first_token_mean
        for who, lag in (("the client", self.client_lag), ("the engines", self.engine_lag)):
            if lag.mean > _MOST_LAG_SHARE * first_token:
                return f"{who} ran late by {lag.mean / first_token:.0%} of the mean first token"
        if (share := self.transit_mean / first_token) > _MOST_TRANSIT_SHARE:
            return f"{share:.0%} of the mean first token passed outside the engines"
        return None


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    replayed: Replayed
    fleet: Fleet


def rate_of(requests: Sequence[Request]) -> float:
    """Requests a simulated second."""
    return len(requests) / requests[-1].seconds


def speed_for(requests: Sequence[Request]) -> float:
    return min(SPEED, MOST_REAL_RATE / rate_of(requests))


def run(
    gateway: Gateway,
    requests: Sequence[Request],
    slowdowns: Sequence[float],
    *,
    speed: float | None = None,
    nodes: int = 1,
    seed: int = 1,
    stalls: Stalls = NO_STALLS,
    scenario: Scenario | None = None,
    may_fail: bool = False,
) -> Run:
    """`scenario` begins with the load, and is cancelled if it outlasts it.

    A request that fastproxy fails is an error, unless `may_fail`. A peer's is only counted.
    """

    pace = speed or speed_for(requests)

    async def measure() -> Run:
        async with (
            serving_fleet(slowdowns, pace, stalls, hides_kv_usage=gateway.hides_kv_usage) as fleet,
            serving_gateway(
                gateway, fleet.urls, nodes, gateway.simulation_options(pace)
            ) as servers,
        ):
            replaying = replay(requests, [server.url for server in servers], fleet.clock, seed)
            replayed = await _beside(replaying, scenario(fleet, servers) if scenario else None)
            reasons = Counter(replayed.failures.values())
            is_fatal = (gateway.is_ours and not may_fail) or len(replayed.served) < 2
            if reasons and is_fatal:
                [(reason, times)] = reasons.most_common(1)
                count = f"{reasons.total()} of {len(requests)} requests failed"
                raise servers[0].error(f"{count}, {times} of them with {reason}")
        outcome = Outcome(
            Figures.of(list(replayed.served.values())),
            dict(reasons.most_common()),
            fleet.clock.speed,
            nodes,
            Lag.of(replayed.lags),
            Lag.of([lag for engine in fleet.engines for lag in engine.lags]),
            fmean(replayed.transits),
        )
        return Run(outcome, replayed, fleet)

    return uvloop.run(measure())


async def _beside(replaying: Awaitable[Replayed], scenario: Awaitable[object] | None) -> Replayed:
    if scenario is None:
        return await replaying
    load, script = asyncio.ensure_future(replaying), asyncio.ensure_future(scenario)
    try:
        await asyncio.wait([load, script], return_when=asyncio.FIRST_COMPLETED)
        if script.done():
            script.result()
        return await load
    finally:
        load.cancel()
        script.cancel()
