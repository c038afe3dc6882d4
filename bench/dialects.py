"""What a streamed event costs in each dialect, passed through and translated, on one gateway."""

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple

import typer
import uvloop
from rich import box
from rich.table import Table

from bench import chat, command, mock, profiles, streams
from bench.client import ChatClient
from bench.command import BenchError
from bench.compare import two_cores
from bench.contenders import KEY, launch_fastproxy_with, launch_mock
from bench.processes import ProcessTree, Server, serving
from bench.stats import spread

_ROUND_SECONDS = 1


class Way(NamedTuple):
    client: str
    upstream: str

    def __str__(self) -> str:
        return self.client if self.client == self.upstream else f"{self.client} to {self.upstream}"


_BASELINE = Way("chat", "chat")
_WAYS = (
    _BASELINE,
    Way("messages", "messages"),
    Way("responses", "responses"),
    Way("messages", "chat"),
    Way("responses", "chat"),
    Way("chat", "messages"),
    Way("responses", "messages"),
)


def _config(upstream: str) -> dict[str, Any]:
    """For each dialect a model of that name, whose provider speaks no other."""
    return profiles.plain([upstream]) | {
        "providers": {
            name: {"base_url": f"{upstream}/v1", "dialects": [name]} for name in chat.PATHS
        },
        "models": {name: {"backends": [name], "model": mock.MODEL} for name in chat.PATHS},
    }


async def _cpu_us(way: Way, gateway: Server, tree: ProcessTree, count: int) -> float:
    with contextlib.closing(ChatClient(gateway.url, KEY, chat.PATHS[way.client])) as client:
        window = await streams.measure(
            client, count, _ROUND_SECONDS, tree.cpu_seconds, dialect=way.client, model=way.upstream
        )
    return window.cpu_seconds / window.count * 1e6


def _run_rounds(gateway: Server, count: int, rounds: int) -> dict[Way, list[float]]:
    tree, order = ProcessTree(gateway.pid), list(_WAYS)
    costs: dict[Way, list[float]] = {way: [] for way in order}
    for number in range(rounds + 1):
        command.remarks.print(f"round {number} of {rounds}" if number else "warming up")
        for way in order:
            try:
                costs[way].append(uvloop.run(_cpu_us(way, gateway, tree, count)))
            except (BenchError, OSError) as error:
                raise gateway.error(f"{way}: {error}") from None
            tree.wait_until_quiet()
        order.reverse()  # so that a steady drift favours none
    return {way: measured[1:] for way, measured in costs.items()}


def _table(costs: Mapping[Way, list[float]]) -> Table:
    table = Table("client to upstream", box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("CPU µs/event", justify="right")
    table.add_column("over chat, paired (quartiles)", justify="right")
    for way, own in costs.items():
        added = spread([one - base for one, base in zip(own, costs[_BASELINE], strict=True)])
        difference = f"{added.median:+.1f} ({added.low:+.1f} to {added.high:+.1f})"
        table.add_row(str(way), f"{median(own):.1f}", "-" if way == _BASELINE else difference)
    return table


def main(
    count: Annotated[int, typer.Option("--streams", min=1, help="Open at once.")] = 400,
    rounds: Annotated[int, typer.Option(min=1, help="After one to warm up.")] = 9,
    json: Annotated[Path | None, typer.Option(help="Save every round.")] = None,
) -> None:
    """Compare the CPU cost of a streamed event in each dialect and direction with chat's."""
    command.check_writable(json)
    load_core, gateway_core = two_cores()
    os.sched_setaffinity(0, {load_core})  # the mock inherits it
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        upstream = stack.enter_context(serving("mock", launch_mock(), scratch))
        launch = launch_fastproxy_with(_config(upstream.url), scratch)
        gateway = stack.enter_context(serving("fastproxy", launch, scratch, gateway_core))
        costs = _run_rounds(gateway, count, rounds)
    command.results.print(_table(costs))
    command.write_json(json, {str(way): own for way, own in costs.items()})


if __name__ == "__main__":
    command.run(main)
