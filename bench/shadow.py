"""What a shadow of all traffic to a backend that hangs costs the callers."""

import contextlib
import socket
import statistics
import tempfile
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from bench import chat, command, openloop
from bench.client import ChatClient
from bench.contenders import KEY, fastproxy_config, launch_fastproxy_with, launch_mock
from bench.control import control_of
from bench.processes import ProcessTree, Server, serving
from bench.stats import percentile

_MODELS = ("plain", "shadowed")


async def _milliseconds(gateway: Server, model: str, rate: float, seconds: float) -> list[float]:
    """The median and the p99."""
    plan, tally = openloop.Plan(model, rate, seconds, 0, 1024, 16, 1000, 10), openloop.Tally()
    with contextlib.closing(ChatClient(gateway.url, KEY)) as client:
        await openloop.run(plan, client, tally)
    if tally.failures:
        raise gateway.error(f"failed requests: {dict(tally.failures)}")
    return [percentile(tally.plain_total, percent) / 1000 for percent in (50, 99)]


def main(
    rate: Annotated[float, typer.Option(min=1, max=10_000, help="Requests a second.")] = 300,
    seconds: Annotated[float, typer.Option(min=0.1, max=60, help="Of each round.")] = 2,
    rounds: Annotated[int, typer.Option(min=1, max=100)] = 20,
) -> None:
    """Time requests with and without such a shadow, in alternating rounds on one worker."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        mock = stack.enter_context(serving("mock", launch_mock(), folder))
        # The kernel accepts its connections, and nobody ever reads them.
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
        config = fastproxy_config(mock.url)
        config["providers"]["silent"] = {
            "base_url": f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        }
        config["models"]["silent"] = {"backends": ["silent"]}
        config["frontend_models"] = {name: {"fallback": [chat.MODEL]} for name in _MODELS}
        config["frontend_models"]["shadowed"]["shadow"] = {"target": "silent", "percent": 100}
        config["roles"] = {name: {"models": ["*"]} for name in config["roles"]}
        gateway = stack.enter_context(
            serving("fastproxy", launch_fastproxy_with(config, folder), folder)
        )

        times: dict[str, list[list[float]]] = {name: [] for name in _MODELS}
        memory = []
        for number in range(rounds):
            for name in _MODELS[:: 1 if number % 2 else -1]:
                times[name].append(uvloop.run(_milliseconds(gateway, name, rate, seconds)))
            memory.append(ProcessTree(gateway.pid).proportional_bytes() >> 20)
        with contextlib.closing(control_of(gateway)) as control:
            dropped = control.get("/api/stats/shadow").json()["dropped"]

    for name, measured in times.items():
        medians, tails = zip(*measured, strict=True)
        command.results.print(
            f"{name}: median {statistics.median(medians):.2f} ms, "
            f"p99 {statistics.median(tails):.2f} ms (worst round {max(tails):.2f})"
        )
    command.results.print(f"shadows dropped: {dropped:,}; PSS after each round, MB: {memory}")


if __name__ == "__main__":
    command.run(main)
