"""Policies inside the simulator: no gateway, no sockets and no delay, so a run takes a second."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from bench import command
from bench.fleet.engine import Engine, Job
from bench.fleet.figures import Figures, Served, highest_rate
from bench.fleet.policies import OURS, POLICIES, Policy
from bench.fleet.traces import Request, at_rate, read_trace
from bench.fleet.traffic import KINDS, LOADS


def simulate(
    requests: Sequence[Request],
    engines: Sequence[Engine],
    policy: Policy,
    before_each: Callable[[float], None] = lambda now: None,
) -> list[Served]:
    """In the order of `requests`. `before_each` may change the engines."""
    served: dict[int, Served] = {}

    def advance(until: float) -> None:
        while (next_one := min(engines, key=lambda engine: engine.due)).due < until:
            next_one.advance(next_one.due)

    def send(number: int, request: Request) -> None:
        first_token = 0.0

        def on_first_token(now: float) -> None:
            nonlocal first_token
            first_token = now - request.seconds
            if request.streams:
                policy.on_first_token(job, now)

        def on_finish(now: float) -> None:
            policy.loads[engine] -= 1
            policy.on_finish(job, engine, now)
            whole = now - request.seconds
            served[number] = Served(first_token, whole, tokens, job.cached_tokens, engine)

        tokens = request.prompt_tokens
        job = Job(request.blocks, tokens, request.output_tokens, on_first_token, on_finish)
        engine = policy.choose(request, job, request.seconds)
        policy.loads[engine] += 1
        engines[engine].submit(job, request.seconds)

    for number, request in enumerate(requests):
        advance(request.seconds)
        before_each(request.seconds)
        send(number, request)
    advance(math.inf)
    return [served[number] for number in range(len(requests))]


def _run(policy: str, requests: Sequence[Request], fleet: Sequence[float], rate: float) -> Figures:
    engines = [Engine(slowdown) for slowdown in fleet]
    return Figures.of(simulate(at_rate(requests, rate), engines, POLICIES[policy](len(fleet))))


def _compare(
    title: str,
    names: list[str],
    run: Callable[[str, float], Figures],
    rate: float,
    finds_rate: bool,
) -> None:
    figures = {name: run(name, rate) for name in names}
    grid = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    grid.add_column()
    for column in ("cached", "first token", "p90", "p99", "whole", *["highest rate"] * finds_rate):
        grid.add_column(column, justify="right")
    for name, each in figures.items():
        times = each.first_token_mean, each.first_token_p90, each.first_token_p99, each.whole_mean
        cells = [f"{each.cached_share:.0%}", *(f"{seconds:.3g} s" for seconds in times)]
        if finds_rate:
            cells.append(f"{highest_rate(partial(run, name), rate / 8, rate * 4, 7):.2f}x")
        grid.add_row(name, *cells)
    if OURS in figures and len(figures) > 1:
        mean, p99, whole = figures.pop(OURS).over_best_of(list(figures.values()))
        grid.add_row("ours / best other", "", f"{mean:.2f}", "", f"{p99:.2f}", f"{whole:.2f}")
    command.results.print(grid, "")


def main(
    trace: Annotated[Path | None, typer.Option(help="In place of the seeded traffic.")] = None,
    rate: Annotated[float, typer.Option(min=0.001, help="Times the trace's own.")] = 3.5,
    traffic: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(KINDS),
    loads: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(LOADS),
    engines: Annotated[int, typer.Option(min=1, max=1024)] = 8,
    requests: Annotated[int, typer.Option(min=2, help="Of the seeded traffic.")] = 3000,
    policies: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(POLICIES),
    seed: int = 1,
    finds_rate: Annotated[
        bool, typer.Option("--highest-rate", help="Find where p90 passes 3 s.")
    ] = False,
) -> None:
    """Compare placement policies inside the simulator."""
    names = command.choose("policy", policies, list(POLICIES))

    def compare(title: str, sent: list[Request], fleet: list[float], at: float) -> None:
        _compare(title, names, lambda name, each: _run(name, sent, fleet, each), at, finds_rate)

    if trace is not None:
        if len(sent := read_trace(trace)) < 2:
            raise command.BenchError(f"{trace} needs at least two requests")
        compare(f"{trace.name} on {engines} engines", sent, [1] * engines, rate)
        return
    for name in command.choose("traffic", traffic, list(KINDS)):
        for load in command.choose("load", loads, list(LOADS)):
            kind = KINDS[name]
            sent = kind.make(engines, LOADS[load], requests, seed)
            compare(f"{kind.description}: {load}, {engines} engines", sent, kind.fleet(engines), 1)


if __name__ == "__main__":
    command.run(main)
