"""fastproxy before a simulated fleet that changes size, slows down or stalls."""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from bench import chat, command
from bench.command import BenchError
from bench.control import control_of
from bench.fleet import gateways, report, runs
from bench.fleet.figures import Figures, Served
from bench.fleet.server import Fleet, Stalls
from bench.fleet.traces import Request
from bench.fleet.traffic import KINDS, Kind
from bench.processes import Server

_ENGINES = 8
_SIZES = (4, 12, 3)
_SLOWDOWN = 3
_STALLS = Stalls(share=0.02, seconds=10)


@dataclass(frozen=True)
class _Traffic:
    kind: Kind
    load: float
    seconds: float
    speed: float
    seed: int

    def requests(self, engines: int) -> list[Request]:
        size = int(self.kind.heavy_rate * engines * self.load * self.seconds)
        return self.kind.make(engines, self.load, max(size, 30), self.seed)


def _thirds(requests: Sequence[Request], done: runs.Run) -> list[list[Served]]:
    """The answers, by the third of the run in which their requests arrived."""
    thirds: list[list[Served]] = [[], [], []]
    for number, served in done.replayed.served.items():
        thirds[min(int(3 * requests[number].seconds / requests[-1].seconds), 2)].append(served)
    return thirds


def _scaling(traffic: _Traffic) -> None:
    requests = traffic.requests(min(_SIZES))
    versions: list[int] = []
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        file = Path(folder, "engines.txt")

        def list_engines(urls: list[str]) -> None:
            draft = file.with_suffix(".new")
            draft.write_text("".join(f"{url.removeprefix('http://')}\n" for url in urls))
            draft.replace(file)

        def config(urls: list[str]) -> dict[str, Any]:
            list_engines(urls[: _SIZES[0]])
            discover = {"file": str(file), "interval_seconds": 5 / traffic.speed}
            providers = {"gpus": {"base_url": "http://gpus.test/v1", "discover": discover}}
            models = {chat.MODEL: {"backends": ["gpus"]}}
            return {"anonymous": True, "providers": providers, "models": models}

        def version_of(node: Server) -> int:
            with contextlib.closing(control_of(node)) as control:
                workers = control.get("/admin/fleet").json()["workers"]
            return max(int(each["snapshot_version"]) for each in workers)

        async def scale(fleet: Fleet, nodes: list[Server]) -> None:
            for size in _SIZES[1:]:
                await fleet.clock.sleep(requests[-1].seconds / 3)
                list_engines(fleet.urls[-size:])
            await fleet.clock.sleep(requests[-1].seconds / 6)
            versions.append(await asyncio.to_thread(version_of, nodes[0]))

        gateway = replace(gateways.fastproxy(config), engines_seen=None)
        done = runs.run(gateway, requests, [1] * max(_SIZES), speed=traffic.speed, scenario=scale)
    if versions != [1]:
        raise BenchError(f"the snapshot's version should have stayed 1, and is {versions}")
    command.results.print(f"Scaling: {len(requests):,} requests, none failed, no new snapshot")
    for size, served in zip(_SIZES, _thirds(requests, done), strict=True):
        figures, used = Figures.of(served), len({each.engine for each in served})
        command.results.print(
            f"  {size} endpoints listed, {used} used: first token {figures.first_token_mean:.2f} s "
            f"(mean) and {figures.first_token_p99:.2f} s (p99), {figures.cached_share:.0%} cached"
        )
    report.warn_of_doubt(gateways.FASTPROXY, done.outcome)


def _slow_engine(traffic: _Traffic) -> None:
    requests = traffic.requests(_ENGINES)

    async def slow_down(fleet: Fleet, _: list[Server]) -> None:
        for slowdown in (_SLOWDOWN, 1):
            await fleet.clock.sleep(requests[-1].seconds / 3)
            fleet.engines[0].slowdown = slowdown

    healthy, slowed = (
        runs.run(gateways.fastproxy(), requests, [1] * _ENGINES, speed=traffic.speed, scenario=each)
        for each in (None, slow_down)
    )
    command.results.print(f"One engine of {_ENGINES} turns {_SLOWDOWN} times slower, then recovers")
    phases = "before", "while slow", "after"
    for phase, usual, served in zip(
        phases, _thirds(requests, healthy), _thirds(requests, slowed), strict=True
    ):
        p99, usual_p99 = Figures.of(served).first_token_p99, Figures.of(usual).first_token_p99
        share = sum(each.engine == 0 for each in served) / len(served)
        command.results.print(
            f"  {phase}: it serves {share:.1%}; p99 first token {p99:.2f} s, "
            f"{p99 / usual_p99:.2f}x a healthy fleet's"
        )
    report.warn_of_doubt(gateways.FASTPROXY, slowed.outcome)


def _stalls(traffic: _Traffic) -> None:
    requests = traffic.requests(_ENGINES)

    def hedging(urls: list[str]) -> dict[str, Any]:
        config = gateways.plain_config(urls)
        config["models"][chat.MODEL]["hedge"] = {}
        return config

    command.results.print(f"{_STALLS.share:.0%} of first tokens stall for {_STALLS.seconds:g} s")
    healthy_p99 = None
    for name, config, stalls in (
        ("no stalls", gateways.plain_config, Stalls()),
        ("stalls", gateways.plain_config, _STALLS),
        ("stalls, hedged", hedging, _STALLS),
    ):
        gateway = gateways.fastproxy(config)
        done = runs.run(gateway, requests, [1] * _ENGINES, speed=traffic.speed, stalls=stalls)
        p99 = done.outcome.figures.first_token_p99
        healthy_p99 = healthy_p99 or p99
        extra = sum(engine.received for engine in done.fleet.engines) / len(requests) - 1
        command.results.print(
            f"  {name}: p99 first token {p99:.2f} s ({p99 / healthy_p99:.2f}x), "
            f"{extra:.1%} more attempts than requests"
        )
        report.warn_of_doubt(gateways.FASTPROXY, done.outcome)


_SCENARIOS: dict[str, Callable[[_Traffic], None]] = {
    "scaling": _scaling,
    "slow-engine": _slow_engine,
    "stalls": _stalls,
}


def main(
    scenarios: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(_SCENARIOS),
    traffic: Annotated[str, typer.Option(help=f"Some of {', '.join(KINDS)}.")] = "conversations",
    load: Annotated[float, typer.Option(min=0.01, help="A share of the heavy rate.")] = 0.6,
    seconds: Annotated[float, typer.Option(min=1, help="Of each run, simulated.")] = 360,
    speed: Annotated[float, typer.Option(min=0.01, help="Simulated seconds to a real one.")] = 10,
    seed: int = 1,
) -> None:
    """Times are simulated seconds. A request that fails ends the run with an error."""
    chosen = command.choose("scenario", scenarios, list(_SCENARIOS))
    for kind in command.choose("traffic", traffic, list(KINDS)):
        command.results.print(f"{KINDS[kind].description}, at {load:g} of the heavy rate")
        for name in chosen:
            _SCENARIOS[name](_Traffic(KINDS[kind], load, seconds, speed, seed))


if __name__ == "__main__":
    command.run(main)
